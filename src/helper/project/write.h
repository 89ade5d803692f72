/* Carries out a merge's edits, and then advances the baseline.
 *
 * On the host this is all or nothing. First the old and new versions go in the log, and a journal
 * names them. If the journal is still there at the next action, the helper was killed, and
 * write_recover rolls the files back, or finishes if all were written. Once the baseline has
 * advanced, the journal becomes the record for an undo. */
#pragma once

#include "base/text.h"
#include "helper/project/merge.h"

/* The record of one apply, whose members are offsets of tables in the log. */
struct journal {
    char id[ID_SIZE];
    uint64_t before, after;      /* the host's files that it wrote */
    uint64_t old_head, new_head; /* the baseline */
    uint64_t undone;             /* the table of the apply that this takes back, or 0 */
    const char *branch, *commit; /* instead of all that, for an apply to a branch */
};

/* Returns 1, or 0 if there is none. `name` is PROJECT_JOURNAL or PROJECT_UNDO. */
int journal_read(struct project *project, const char *name, struct journal *out);
int journal_write(struct project *project, const char *name, const struct journal *journal);

/* Fails with the project's conflicts, if it has any. */
int write_check_conflicts(struct project *project);

/* Keeps other sandboxes from applying to the project until this process exits. */
void write_lock_host(struct project *project);

/* `files`, of struct file, amend the baseline. */
int write_to_host(struct project *project, const struct buffer *edits, const struct buffer *files,
                  uint64_t undone);
int write_to_sandbox(struct project *project, const struct buffer *edits,
                     const struct buffer *files);

int write_recover(struct project *project);
