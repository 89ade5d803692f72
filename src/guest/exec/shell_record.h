/* Keeps bash's directory, variables and functions across a stop of the sandbox.
 *
 * The record has the shell's saved state from before its first cell and from after its latest, so
 * that the next shell can repeat just the differences (drivers/bash/merge.sh). Whatever the code
 * left alone, such as the proxy's address, then comes from the server that runs the sandbox now. */
#pragma once

#include "base/text.h"

/* The path of the record that an earlier run of the sandbox left. NULL if there is none, or if this
 * run has replaced it. The caller frees it. */
char *shell_record_earlier(void);

/* Takes the file that the current shell saved after a cell. The record is written a moment later,
 * so that a burst of cells does not pay for it. */
void shell_record_update(int saved_state);

/* Makes these win over what the record has. Each is NAME=VALUE and a NUL. */
void shell_record_override(const struct buffer *variables);

void shell_record_discard(void);
void shell_record_flush(void);
