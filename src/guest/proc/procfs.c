#include "guest/proc/procfs.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "os/fd.h"

#define MAX_ANCESTORS 4096

static pid_t ignored;

void procfs_ignore(pid_t pid)
{
    ignored = pid;
}

void procfs_for_each(void (*visit)(pid_t pid, void *ctx), void *ctx)
{
    pid_t self = getpid();
    auto_dir DIR *listing = opendir("/proc");
    for (struct dirent *entry; listing && (entry = readdir(listing));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid > 0 && pid != self && pid != ignored)
            visit(pid, ctx);
    }
}

bool procfs_read(pid_t pid, const char *name, struct buffer *into)
{
    char path[48];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return read_file_at(AT_FDCWD, path, 16 * KIB, into) == 0;
}

uint64_t procfs_field(const struct buffer *text, const char *name)
{
    const char *found = strstr(buffer_text(text), name);
    return found ? strtoull(found + strlen(name), NULL, 10) : 0;
}

bool procfs_stat(pid_t pid, struct procfs_stat *status)
{
    /* "PID (NAME) STATE PARENT ...", where the name may hold anything. */
    auto_buffer struct buffer stat = { 0 };
    char *at = procfs_read(pid, "stat", &stat) ? strrchr(buffer_text(&stat), ')') : NULL;
    if (!at || strlen(at) < 5)
        return false;
    char state = at[2];
    uint64_t fields[25]; /* numbered as in proc(5) */
    at += 3;
    for (size_t i = 4; i < ARRAY_LEN(fields); i++)
        fields[i] = strtoull(at, &at, 10);
    *status = (struct procfs_stat){ .state = state,
                                    .parent = (pid_t)fields[4],
                                    .has_terminal = fields[7],
                                    .faults = fields[10],
                                    .threads = fields[20],
                                    .pages = fields[24],
                                    .ticks = fields[14] + fields[15] + fields[16] + fields[17] };
    return true;
}

struct visitor {
    void (*visit)(pid_t pid, void *ctx);
    void *ctx;
};

static void visit_if_descendant(pid_t pid, void *ctx)
{
    const struct visitor *visitor = ctx;
    pid_t ancestor = pid, self = getpid();
    struct procfs_stat status;
    for (int i = 0; i < MAX_ANCESTORS && ancestor > 1 && ancestor != self; i++)
        ancestor = procfs_stat(ancestor, &status) ? status.parent : 0;
    if (ancestor == self)
        visitor->visit(pid, visitor->ctx);
}

/* Only for pid 1 does every visible process belong to the sandbox. */
void procfs_for_each_descendant(void (*visit)(pid_t pid, void *ctx), void *ctx)
{
    if (getpid() == 1)
        procfs_for_each(visit, ctx);
    else
        procfs_for_each(visit_if_descendant, &(struct visitor){ visit, ctx });
}

/* gVisor has no RssAnon, so all resident memory counts there. */
uint64_t procfs_anonymous_kib(const struct buffer *status)
{
    return procfs_field(status,
                        strstr(buffer_text(status), "\nRssAnon:") ? "\nRssAnon:" : "\nVmRSS:");
}

bool procfs_is_dying(pid_t pid)
{
    static const char pending[] = "\nShdPnd:";
    auto_buffer struct buffer status = { 0 };
    procfs_read(pid, "status", &status);
    const char *signals = strstr(buffer_text(&status), pending);
    return procfs_field(&status, "\nVmRSS:") == 0 ||
           (signals && strtoull(signals + strlen(pending), NULL, 16) & 1U << (SIGKILL - 1));
}

struct broadcast {
    int number;
    uint64_t pid_sum;
};

static void send_signal(pid_t pid, void *ctx)
{
    struct broadcast *broadcast = ctx;
    if (kill(pid, broadcast->number) == 0)
        broadcast->pid_sum += (uint64_t)pid;
}

uint64_t procfs_signal_each(int number)
{
    struct broadcast broadcast = { .number = number };
    procfs_for_each_descendant(send_signal, &broadcast);
    return broadcast.pid_sum;
}

uint64_t procfs_signal_all(int number)
{
    if (getpid() != 1)
        return procfs_signal_each(number);
    kill(-1, number);
    return 0;
}
