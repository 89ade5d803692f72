#include "guest/drivers/python/native/system.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <string.h>
#include <time.h>

struct short_text text_with_number(const char *before, long number, const char *after)
{
    char digits[24] = "";
    char *first = digits + sizeof digits - 1;
    do
        *--first = (char)('0' + number % 10);
    while (number /= 10);

    struct short_text result;
    stpcpy(stpcpy(stpcpy(result.text, before), first), after);
    return result;
}

/* Not strtoul, which recent headers rename to a symbol that older libcs lack. */
uint64_t parse_unsigned(const char **cursor, unsigned base)
{
    static const char digits[] = "0123456789abcdef";
    const char *next = *cursor + strspn(*cursor, " \t");
    if (strncmp(next, "0x", 2) == 0)
        next += 2;
    uint64_t value = 0;
    for (const char *digit; (digit = memchr(digits, *next, base)); next++)
        value = value * base + (uint64_t)(digit - digits);
    *cursor = next;
    return value;
}

bool parse_field(const char **cursor, const char *label, unsigned base, uint64_t *value)
{
    const char *found = strstr(*cursor, label);
    if (!found)
        return false;
    *cursor = found + strlen(label);
    *value = parse_unsigned(cursor, base);
    return true;
}

bool read_text(const char *path, char *text, size_t size)
{
    long fd = sys(openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    long count = fd;
    size_t length = 0;
    while (fd >= 0 && (count = sys(read, fd, text + length, size - 1 - length)) > 0)
        length += (size_t)count;
    sys(close, fd);
    text[length] = '\0';
    return count == 0 && length < size - 1;
}

int for_each_number(const char *path, int (*visit)(int number, int directory, void *ctx), void *ctx)
{
    int directory = (int)sys(openat, AT_FDCWD, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0)
        return directory;

    _Alignas(struct dirent64) char entries[2048] = "";
    int result = 0;
    long length = 0;
    while (result == 0 && (length = sys(getdents64, directory, entries, sizeof entries)) > 0) {
        for (long at = 0; result == 0 && at < length;) {
            const struct dirent64 *entry = (const void *)(entries + at);
            const char *end = entry->d_name;
            int number = (int)parse_unsigned(&end, 10);
            if (*end == '\0')
                result = visit(number, directory, ctx);
            at += entry->d_reclen;
        }
    }
    sys(close, directory);
    return length < 0 ? (int)length : result;
}

int64_t now_ms(void)
{
    struct timespec now = { 0 };
    sys(clock_gettime, CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void sleep_ms(long ms)
{
    _Atomic int never = 0;
    futex_wait(&never, 0, ms);
}

void futex_wait(_Atomic int *word, int value, long timeout_ms)
{
    struct timespec timeout = { timeout_ms / 1000, timeout_ms % 1000 * 1000000 };
    sys(futex, word, FUTEX_WAIT_PRIVATE, value, timeout_ms < 0 ? NULL : &timeout);
}

void futex_wake(_Atomic int *word)
{
    sys(futex, word, FUTEX_WAKE_PRIVATE, INT_MAX);
}
