#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

void error_set(struct error *err, enum error_code code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(err->message, sizeof err->message, format, args);
    va_end(args);
    err->code = code;
}

const char *error_code_name(enum error_code code)
{
    static const char *const names[] = {
        [ERR_INVALID_ARGUMENT] = "invalid_argument",
        [ERR_NOT_FOUND] = "not_found",
        [ERR_EXPIRED] = "expired",
        [ERR_DENIED] = "denied",
        [ERR_LIMIT] = "limit",
        [ERR_UNAVAILABLE] = "unavailable",
        [ERR_INTERNAL] = "internal",
        [ERR_CONFLICT] = "conflict",
    };
    return names[code];
}

enum error_code error_code_for_errno(int number)
{
    switch (number) {
    case ENOENT:
        return ERR_NOT_FOUND;
    case EACCES:
    case EPERM:
    case EROFS:
        return ERR_DENIED;
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
    case EMFILE:
    case ENFILE:
    case ENOMEM:
    case EAGAIN:
        return ERR_LIMIT;
    case EEXIST:
    case EISDIR:
    case ENOTDIR:
    case ELOOP:
    case ENAMETOOLONG:
        return ERR_INVALID_ARGUMENT;
    default:
        return ERR_UNAVAILABLE;
    }
}

/* Returns the length in bytes of the control character, line separator or bidirectional override at
 * `at`, or 0 if there is none. */
static size_t control_length(const unsigned char *at)
{
    if (at[0] < ' ' || at[0] == 0x7f)
        return 1;
    if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0)
        return 2;
    bool overrides = at[0] == 0xe2 && at[1] == 0x80 && at[2] >= 0xa8 && at[2] <= 0xae;
    bool isolates = at[0] == 0xe2 && at[1] == 0x81 && at[2] >= 0xa6 && at[2] <= 0xa9;
    return overrides || isolates ? 3 : 0;
}

void strip_controls(char *text)
{
    for (char *at = text; *at; at++)
        memset(at, *at == '\n' ? ' ' : '?', control_length((unsigned char *)at));
}

static void (*log_filter)(const void *ctx, char *line, size_t size);
static const void *log_filter_ctx;

void log_set_filter(void (*filter)(const void *ctx, char *line, size_t size), const void *ctx)
{
    log_filter = filter;
    log_filter_ctx = ctx;
}

static void write_as_text(const char *line)
{
    fprintf(stderr, "sandpit: %s\n", line);
}

static void (*log_writer)(const char *line) = write_as_text;

void log_set_writer(void (*writer)(const char *line))
{
    log_writer = writer;
}

/* Control characters are stripped because parts of a line may come from a sandbox. */
void log_line(const char *format, ...)
{
    char line[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    if (log_filter)
        log_filter(log_filter_ctx, line, sizeof line);
    strip_controls(line);
    log_writer(line);
}

const struct error error_cancelled = { ERR_UNAVAILABLE, "Cancelled by the client." };
