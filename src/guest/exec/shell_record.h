/* Keeps bash's directory, variables and functions across a stop, and in snapshots.
 *
 * The record has the shell's saved state from before its first cell and from after its latest, so
 * that the next shell can repeat just the differences (drivers/bash/merge.sh). Whatever the code
 * left alone, such as the proxy's address, then comes from the server that runs the sandbox now.
 *
 * A snapshot stores the directory `checkpoint` among the logs, which gets a record with only the
 * differences (shell_changes.h). A restore makes that the record. The running shell then rewinds to
 * it before its next cell, and so keeps its job table and descriptors. If it cannot, a new shell
 * follows the record, as after a stop. */
#pragma once

#include "base/text.h"

/* The path of the record that an earlier run of the sandbox left. NULL if there is none, or if this
 * run has replaced it. The caller frees it. */
char *shell_record_earlier(void);

/* Whether that record is for the running shell to rewind to, instead of for a new one. */
bool shell_record_rewinds(void);

/* Takes the file that the current shell saved after a cell. The record is written a moment later,
 * so that a burst of cells does not pay for it. */
void shell_record_update(int saved_state);

/* Makes these win over what the record has. Each is NAME=VALUE and a NUL. */
void shell_record_override(const struct buffer *variables);

/* Puts the state after the latest finished cell in the checkpoint directory, which it creates. The
 * shell must not be saving (session_is_saving). Returns -1 with errno. */
int shell_record_checkpoint(void);

enum shell_restore {
    SHELL_NOT_IN_SNAPSHOT, /* the snapshot is from a release that did not store bash's state */
    SHELL_KEPT,            /* the shell has the snapshot's state already, or will rewind to it */
    SHELL_OUTDATED,        /* the caller must start the next cell in a new shell */
};

/* Takes the state from the restored checkpoint directory. `has_idle_shell` says that a shell is
 * running whose state has not changed since shell_record_update. */
enum shell_restore shell_record_restore(bool has_idle_shell);

void shell_record_discard(void);
void shell_record_flush(void);
