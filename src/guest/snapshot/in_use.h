/* Decides what a restore does with the files that processes are using.
 *
 * A file that the snapshot has unchanged stays where it is, so its users notice nothing. Any other
 * is replaced, and guest/snapshot/stale_handles.h then deals with its users.
 *
 * A file that is open for both reading and writing is probably part of a database, whose other
 * files matter as much. It counts as unchanged only if all of its top-level directory is, and only
 * if no process has it open that way together with a file that is replaced. A server's data
 * directory must be unchanged as a whole too. */
#pragma once

#include "guest/proc/open_files.h"
#include "guest/snapshot/restore_commit.h"

/* Call this in the restore's child, once the sandbox is frozen and the snapshot unpacked. Marks the
 * files to keep in `commit`, and appends each use of a replaced file to `replaced`. */
void in_use_decide(struct restore_commit *commit, struct open_files *replaced);
