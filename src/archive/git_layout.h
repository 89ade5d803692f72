/* What git takes for a repository: anything named .git, and any directory that has a HEAD beside
 * either `commondir`, or both `objects` and `refs`.
 *
 * Only names count. Git also looks at what HEAD holds, but libgit2 does not. Names are compared as
 * the most lenient file system would, since a directory can be moved to one later. */
#pragma once

#include <stdbool.h>

bool git_is_dot_git(const char *name);

/* Whether an entry of this name is one of the four above. */
bool git_is_layout_name(const char *name, bool is_directory);

/* Whether git would take this directory for a repository's own, as it is. */
bool git_is_repository(int dir);

/* Whether the directory has the layout once it has this entry, and the entry is part of it. */
bool git_completes_layout(int dir, const char *name, bool is_directory);
