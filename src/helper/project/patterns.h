/* Patterns as in gitignore(5). libgit2's own matcher is not used: it loses a file that one
 * .gitignore ignores and another below it brings back with "!". */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"

/* A zeroed struct matches nothing. */
struct patterns {
    struct buffer list;
    bool ignores_case;
};

/* Adds the lines of a file. Later ones take precedence. */
void patterns_add(struct patterns *patterns, const char *text);
void patterns_clear(struct patterns *patterns);

enum match {
    MATCH_NONE,
    MATCH_POSITIVE,
    MATCH_NEGATED,
};

/* `path` is relative to the directory of the patterns. The directories above it are not tested. */
enum match patterns_match(const struct patterns *patterns, const char *path, bool is_directory);
