/* Strings, names and paths. */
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

/* Whether `path` is `folder` or lies below it. Both are absolute and resolved. */
bool path_is_within(const char *path, const char *directory);

/* The part before the last slash: "/" at the top and "." with no slash. The caller frees it. */
char *path_parent(const char *path);

/* An absolute path without "." and repeated slashes. ".." stays: after a link, only the kernel
 * knows where it leads. The caller frees it, and that of the next function. */
char *path_tidy(const char *path);

/* As realpath, but the end of the absolute path need not exist. */
char *path_resolve(const char *path);

size_t count_newlines(const char *bytes, size_t length);

/* Appends the bytes with each CRLF as LF. */
void append_with_lf(struct buffer *into, const char *bytes, size_t length);

/* Appends `item`, after ", " unless it is the first. */
void append_to_list(struct buffer *list, const char *item);

/* The caller frees it. */
char *percent_decode(const char *text, size_t length);

void append_percent_encoded(struct buffer *into, const char *text);

/* As "2026-01-31T14:00:00.123Z". The caller frees it. */
char *time_format(uint64_t wall_ms);

/* Reads a whole string, spaces around it aside, as a finite decimal number. */
bool parse_number(const char *text, double *out);

/* Finds the name that a mistyped one was meant to be: set `typed`, then offer each candidate. */
struct did_you_mean {
    const char *typed;
    const char *best;
    size_t distance;
};
void did_you_mean_offer(struct did_you_mean *search, const char *candidate);

/* A prefix of up to three characters, then ten random ones. */
#define ID_SIZE 14
void id_generate(char id[static ID_SIZE], const char *prefix);
bool id_is_valid(const char *text, const char *prefix);

/* 150 random bits, as letters and digits. */
#define SECRET_SIZE 31
void secret_generate(char secret[static SECRET_SIZE]);

/* In the largest unit that it fills, rounded down: "7 days", "1 hour". */
char *duration_format(uint64_t seconds);
