/* The first and the last request in a sandbox's life: `setup` and `shutdown`. */
#pragma once

/* Kills every process, and records that as the outcome of their jobs. */
void setup_shut_down(void);
