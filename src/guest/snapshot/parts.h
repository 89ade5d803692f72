/* Sends a file to the helper in parts, each after its length, so that a report can follow it. */
#pragma once

#include <stdio.h>

#define SAVE_INTERRUPTED "Saving was interrupted. Try again."

/* Closing the stream sends the empty last part, and leaves `fd` open. A process can open only one.
 */
FILE *parts_open(int fd);
