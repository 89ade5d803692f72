/* Finds changes that would throw away the user's work.
 *
 * The sandbox gets the user's uncommitted work along with the rest. After `git stash -u` or
 * `git checkout .` there, that work is gone, which to a three-way merge is a change like any other.
 * But the host has the only copy of it.
 *
 * Git takes back a whole file at a time, so a file counts as discarded if none of the user's edits
 * to it are left. If the sandbox has then written something else in their place, that looks just
 * like a rewrite of them, which is ordinary work. A rewrite keeps many of the user's words, though,
 * and leaves no trace in the sandbox's repository. Lines that have moved to another file are
 * not lost either. */
#pragma once

#include "helper/project/project.h"

/* Marks each such change, and adds it to the project's conflicts. */
void discard_find(struct project *project, const struct buffer *changes);
