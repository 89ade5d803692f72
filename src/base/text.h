/* Helpers for strings, paths and random identifiers. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/buffer.h"

static inline bool streq(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

static inline bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Whether `path` is `directory` or lies below it. Both must be absolute and resolved. */
bool path_is_within(const char *path, const char *directory);

/* Returns `path` as seen from `directory`, unless it is absolute. The caller frees the result. */
char *path_join(const char *directory, const char *path);

/* Like dirname: the part before the last slash, "/" at the top, or "." if there is no slash. The
 * caller frees the result. */
char *path_parent(const char *path);

/* Removes "." and repeated slashes from an absolute path. ".." is kept, because its meaning depends
 * on symlinks. The caller frees the result. */
char *path_normalize(const char *path);

/* Like realpath for an absolute path whose last components need not exist. The caller frees the
 * result. */
char *path_resolve(const char *path);

/* Returns a copy without leading and trailing whitespace. The caller frees it. */
char *trim_whitespace(const char *text);

size_t count_newlines(const char *bytes, size_t length);

/* Appends the bytes, converting CRLF to LF. */
void append_with_lf(struct buffer *into, const char *bytes, size_t length);

/* Append text so that a terminal only displays it: as in less, a control character becomes "^[" and
 * a byte that is not text "<9B>". So do the characters that reorder a line. The first function
 * keeps tabs and newlines. */
void append_printable(struct buffer *into, const char *bytes, size_t length);
void append_printable_line(struct buffer *into, const char *text);

/* Appends a word to a command line, quoted for a shell. */
void append_shell_word(struct buffer *into, const char *word);

/* Appends `item` to a comma-separated list. */
void append_to_list(struct buffer *list, const char *item);

/* Decodes %XX escapes. The caller frees the result. */
char *percent_decode(const char *text, size_t length);

void append_percent_encoded(struct buffer *into, const char *text);

/* Formats a time as "2026-01-31T14:00:00.123Z". The caller frees the result. */
char *time_format(uint64_t wall_ms);

/* Parses a finite decimal number. Only whitespace may surround it. */
bool parse_number(const char *text, double *out);

/* Finds the closest match for a mistyped name. Set `typed`, offer each candidate, then read
 * `best`, which is NULL if none is near. */
struct did_you_mean {
    const char *typed;
    const char *best;
    size_t distance;
};
void did_you_mean_offer(struct did_you_mean *search, const char *candidate);

/* Returns the question after a space, or "" if `best` is NULL. The caller frees it. */
char *did_you_mean_sentence(const char *best, const char *quote);

/* An id is a prefix of up to three characters, followed by ten random ones. */
#define ID_SIZE 14
void id_generate(char id[static ID_SIZE], const char *prefix);
bool id_is_valid(const char *text, const char *prefix);

/* A secret is 150 random bits, written as letters and digits. */
#define SECRET_SIZE 31
void secret_generate(char secret[static SECRET_SIZE]);

/* Formats a duration in its largest unit, rounded down: "7 days", "1 hour". The caller frees the
 * result. */
char *duration_format(uint64_t seconds);
