/* The terminal on stdin, for a program in a sandbox that should get every key, even Ctrl-C. */
#pragma once

#include <stdbool.h>
#include <sys/ioctl.h>

/* Returns false if stdin is no terminal. */
bool raw_mode_enter(void);

/* Does nothing unless the terminal is in raw mode. */
void raw_mode_leave(void);

/* All zeroes if it is unknown. */
struct winsize terminal_size(void);
