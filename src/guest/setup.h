/* The first and the last thing that the server asks of a sandbox: `setup` and `wind_up`. */
#pragma once

/* Ends every process, and records that for their jobs. */
void setup_shut_down(void);
