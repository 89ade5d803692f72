/* System calls and /proc, without libc. A parked thread may hold any of libc's locks, so of libc
 * this library uses only string functions. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>

#define EXPORTED __attribute__((visibility("default")))

/* Takes up to six arguments. Returns the result, or a negative error number; errno is untouched. */
#define sys(name, ...) SYS_PADDED(SYS_##name, ##__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)
#define SYS_PADDED(number, a, b, c, d, e, f, ...) \
    cpu_syscall(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
long cpu_syscall(long number, long a, long b, long c, long d, long e, long f);

/* The size of the kernel's signal set, which is smaller than libc's. */
#define SIGNAL_SET_SIZE sizeof(uint64_t)

static inline void *to_pointer(uintptr_t address)
{
    return (void *)address; /* NOLINT(performance-no-int-to-ptr) */
}

static inline bool has_prefix(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static inline _Noreturn void quit(int status)
{
    for (;;)
        sys(exit_group, status);
}

struct short_text {
    char text[80];
};

/* Concatenates, for example, "/proc/self/task/", 7 and "/syscall". The result must fit. */
struct short_text text_with_number(const char *before, long number, const char *after);

/* Reads a number in base 10 or 16 after any blanks and "0x", and moves `*cursor` past it. */
uint64_t parse_unsigned(const char **cursor, unsigned base);

/* Reads the number after the next `label`, and moves `*cursor` past it. False if there is none. */
bool parse_field(const char **cursor, const char *label, unsigned base, uint64_t *value);

/* Reads a whole file as a string. False if that fails, or the file does not fit. */
bool read_text(const char *path, char *text, size_t size);

/* Visits each number in a directory of /proc until `visit` returns other than 0. Returns that
 * result, or a negative error number. `directory` is the descriptor of the listing itself. */
int for_each_number(const char *path, int (*visit)(int number, int directory, void *ctx),
                    void *ctx);

int64_t now_ms(void);
void sleep_ms(long ms);

/* Sleeps while `*word` is `value`, and may return early. A negative timeout means none. */
void futex_wait(_Atomic int *word, int value, long timeout_ms);
void futex_wake(_Atomic int *word);
