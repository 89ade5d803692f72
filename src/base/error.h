/* An error is a value: set where the cause is known, passed up, shown at the top. */
#pragma once

#include <stddef.h>

/* These numbers cross the wire. */
enum error_code {
    ERR_INVALID_ARGUMENT = 1,
    ERR_NOT_FOUND,
    ERR_EXPIRED,
    ERR_DENIED,
    ERR_LIMIT,
    ERR_UNAVAILABLE,
    ERR_INTERNAL,
    ERR_CONFLICT,
};

struct error {
    enum error_code code;
    char message[1024]; /* the cause, then the remedy */
};

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

PRINTF_LIKE(3) void error_set(struct error *err, enum error_code code, const char *format, ...);

/* Yields -1, so that failing is one statement. A macro, so that analysers see that too. */
#define fail(err, code, ...) (error_set(err, code, __VA_ARGS__), error_status())

static inline int error_status(void)
{
    return -1;
}

const char *error_code_name(enum error_code code);

/* The code that best describes a failed file operation. */
enum error_code error_code_for_errno(int number);

/* Replaces newlines, and whatever else a terminal would obey. */
void strip_controls(char *text);

/* One line on stderr, for the operator. */
PRINTF_LIKE(1) void log_line(const char *format, ...);

/* From now on, each line passes through this first, on any thread. It may be NULL. */
void log_set_filter(void (*filter)(const void *ctx, char *line, size_t size), const void *ctx);

/* From now on, this writes each line, on any thread. */
void log_set_writer(void (*writer)(const char *line));
