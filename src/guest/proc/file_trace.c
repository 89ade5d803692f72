#include "guest/proc/file_trace.h"

#include <limits.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

#define SYSCALL_STOP (SIGTRAP | 0x80)

static const struct call {
    uint64_t number;
    bool has_directory; /* a descriptor comes before the path */
    bool has_open_flags;
} calls[] = {
    { SYS_openat, true, true },      { SYS_newfstatat, true, false },
    { SYS_statx, true, false },      { SYS_faccessat, true, false },
    { SYS_faccessat2, true, false }, { SYS_readlinkat, true, false },
    { SYS_mkdirat, true, false },
#ifdef SYS_open
    { SYS_open, false, true },       { SYS_stat, false, false },
    { SYS_lstat, false, false },     { SYS_access, false, false },
    { SYS_readlink, false, false },  { SYS_mkdir, false, false },
#endif
};

/* A read that crosses into an unmapped page is cut short only between two parts. */
static bool read_path(pid_t pid, uintptr_t address, char path[static PATH_MAX])
{
    size_t first = PATH_MAX - address % PATH_MAX;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the address is in another process */
    char *start = (char *)address;
    struct iovec remote[] = { { start, first }, { start + first, PATH_MAX - first } };
    ssize_t length = process_vm_readv(pid, &(struct iovec){ path, PATH_MAX }, 1, remote, 2, 0);
    return length > 0 && *path && memchr(path, '\0', (size_t)length);
}

static char *make_absolute(pid_t pid, int directory, const char *path)
{
    if (*path == '/')
        return xstrdup(path);
    auto_free char *link = directory == AT_FDCWD ? xasprintf("/proc/%d/cwd", pid)
                                                 : xasprintf("/proc/%d/fd/%d", pid, directory);
    auto_free char *base = realpath(link, NULL);
    return base ? xasprintf("%s/%s", base, path) : NULL;
}

static void report_call(pid_t pid, file_trace_cb *accessed)
{
    struct __ptrace_syscall_info info = { 0 };
    if (ptrace(PTRACE_GET_SYSCALL_INFO, pid, sizeof info, &info) < 0 ||
        info.op != PTRACE_SYSCALL_INFO_ENTRY)
        return;
    for (const struct call *call = calls; call < calls + ARRAY_LEN(calls); call++) {
        const uint64_t *from_path = info.entry.args + call->has_directory;
        char given[PATH_MAX];
        if (call->number != info.entry.nr || !read_path(pid, from_path[0], given))
            continue;
        auto_free char *path =
            make_absolute(pid, call->has_directory ? (int)info.entry.args[0] : AT_FDCWD, given);
        if (path)
            accessed(path, call->has_open_flags && from_path[1] & O_DIRECTORY);
    }
}

void file_trace_continue(pid_t pid, int wait_status, file_trace_cb *accessed)
{
    long number = WSTOPSIG(wait_status);
    if (number == SYSCALL_STOP)
        report_call(pid, accessed);
    else if (number == SIGTRAP) /* it has executed its program */
        ptrace(PTRACE_SETOPTIONS, pid, 0L, (long)PTRACE_O_TRACESYSGOOD);
    ptrace(PTRACE_SYSCALL, pid, 0L, number == SYSCALL_STOP || number == SIGTRAP ? 0 : number);
}
