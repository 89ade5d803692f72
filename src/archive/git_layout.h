/* Recognises what git treats as a repository: anything named .git, and any directory that has
 * HEAD together with either `commondir`, or both `objects` and `refs`.
 *
 * Only names count. Git also checks HEAD's contents, but libgit2 does not. Names are compared as
 * the most lenient file system would, since a directory can be moved to one later. */
#pragma once

#include <stdbool.h>

bool git_is_dot_git(const char *name);

/* Whether the name is HEAD, commondir, objects or refs, in any spelling. */
bool git_is_layout_name(const char *name, bool is_directory);

/* Whether git would treat this directory as a git directory. */
bool git_is_repository(int dir);

/* Whether the entry is one of those four, and the directory is a git directory once it has the
 * entry. */
bool git_completes_layout(int dir, const char *name, bool is_directory);
