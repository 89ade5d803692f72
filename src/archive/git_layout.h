/* Recognises what git treats as a repository: anything named .git, and any directory that has
 * HEAD together with either `commondir`, or both `objects` and `refs`.
 *
 * Only names count. Git also checks HEAD's contents, but libgit2 does not. Names are compared as
 * the most lenient file system would, since a directory can be moved to one later. */
#pragma once

#include <stdbool.h>

bool git_is_dot_git(const char *name);

/* A bit for HEAD, commondir, objects or refs, in any spelling, and 0 for another name. Then the
 * bits of a directory's entries, and whether a set of bits makes a git directory. */
unsigned git_layout_part(const char *name, bool is_directory);
unsigned git_layout_parts(int dir);
bool git_layout_is_complete(unsigned found);

/* Whether git would treat this directory as a git directory. */
bool git_is_repository(int dir);

/* Whether the entry is one of those four, and the directory is a git directory once it has the
 * entry. */
bool git_completes_layout(int dir, const char *name, bool is_directory);

/* Whether a symlink stays within a tree, and out of its .git. `depth` is 1 for a link at the top.
 */
bool git_link_stays_inside(const char *target, unsigned depth);
