/* The guest's side of a copy, a clone or an image read. The other side is the server's helper. */
#pragma once

/* The entry point of `sandpit-agent copy ARGS`. A copy runs in a process of its own, so that disk
 * I/O does not block the event loop. The tunnel is on stdin and stdout. */
_Noreturn void copy_main(const char *text);

/* Before a stop: gives each copy into the sandbox a moment to remove its unfinished files. */
void copy_abandon_all(void);
