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
#include "guest/tree/node.h"

/* Call this in the restore's child, once the sandbox is frozen. Sets `must_stay` and `must_replace`
 * in `current`, and appends each use of a replaced file to `replaced`. */
void in_use_decide(struct node *current, struct node *wanted, struct open_files *replaced);

/* For a sandbox without processes: only marks the mount points, and the directories above them. */
void in_use_keep_mount_points(struct node *current);
