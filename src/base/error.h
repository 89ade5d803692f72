/* Error values, and the operator's log. An error is set where its cause is known, passed up by
 * callers, and shown only at the top. */
#pragma once

#include <stddef.h>

/* These numbers are part of the wire protocol. */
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

/* Sets the error and evaluates to -1, for `return fail(...)`. This is a macro so that static
 * analysers can see the -1. */
#define fail(err, code, ...) (error_set(err, code, __VA_ARGS__), error_status())

static inline int error_status(void)
{
    return -1;
}

const char *error_code_name(enum error_code code);

/* The code that best describes a failed file operation. */
enum error_code error_code_for_errno(int number);

/* Replaces newlines with spaces, and other characters that a terminal would interpret with '?'. */
void strip_controls(char *text);

/* Writes one line to the operator's log, which is stderr by default. */
PRINTF_LIKE(1) void log_line(const char *format, ...);

/* Installs a filter that may rewrite each line before it is logged, or removes it if NULL. The
 * filter can be called from any thread. */
void log_set_filter(void (*filter)(const void *ctx, char *line, size_t size), const void *ctx);

/* Replaces the function that writes log lines. The writer can be called from any thread. */
void log_set_writer(void (*writer)(const char *line));

extern const struct error error_cancelled;
