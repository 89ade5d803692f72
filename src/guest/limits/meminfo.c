#include "guest/limits/meminfo.h"

#include <inttypes.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "base/memory.h"
#include "guest/core/config.h"
#include "os/fd.h"
#include "wire/protocol.h"

static int file = -1;
static struct {
    uint64_t total, free, shared;
} shown;

struct sysinfo meminfo_of_host(void)
{
    struct sysinfo host = { 0 };
    syscall(SYS_sysinfo, &host, (unsigned long)MEMINFO_HOST_TOKEN);
    return host;
}

static int compare_equal(const void *a, const void *b)
{
    return 0;
}

/* Before glibc 2.39, the first qsort of over 1 KiB calls sysinfo(), and keeps the result. That must
 * happen before the filter is installed. */
static void prepare_qsort(void)
{
    char items[2][KIB] = { 0 };
    qsort(items, ARRAY_LEN(items), sizeof items[0], compare_equal);
}

void meminfo_open(void)
{
    file = open(GUEST_MEMINFO, O_WRONLY | O_NOFOLLOW | O_CLOEXEC);
    if (file < 0)
        return;
    unlink(GUEST_MEMINFO); /* code then has only the read-only mount */
    prepare_qsort();
}

bool meminfo_is_open(void)
{
    return file >= 0;
}

/* The text always has the same length, so a reader never finds the file empty or cut short. */
static void write_file(uint64_t anonymous)
{
    const struct {
        const char *name;
        uint64_t bytes;
    } fields[] = {
        { "MemTotal:", shown.total },
        { "MemFree:", shown.free },
        { "MemAvailable:", shown.free },
        { "Buffers:", 0 },
        { "Cached:", shown.shared },
        { "SwapCached:", 0 },
        { "Active:", anonymous },
        { "Inactive:", shown.shared },
        { "SwapTotal:", 0 },
        { "SwapFree:", 0 },
        { "Dirty:", 0 },
        { "Writeback:", 0 },
        { "AnonPages:", anonymous },
        { "Mapped:", 0 },
        { "Shmem:", shown.shared },
        { "Slab:", 0 },
        { "SReclaimable:", 0 },
        { "SUnreclaim:", 0 },
        { "CommitLimit:", shown.total },
        { "Committed_AS:", anonymous + shown.shared },
    };
    auto_buffer struct buffer text = { 0 };
    for (size_t i = 0; i < ARRAY_LEN(fields); i++)
        buffer_printf(&text, "%-14s%12" PRIu64 " kB\n", fields[i].name, fields[i].bytes / KIB);
    if (lseek(file, 0, SEEK_SET) == 0)
        write_all(file, text.data, text.length);
}

void meminfo_update(uint64_t anonymous, uint64_t shared)
{
    if (file < 0)
        return;
    struct sysinfo host = meminfo_of_host();
    shown.total = MIN((uint64_t)host.totalram * host.mem_unit, guest.limits.memory ?: UINT64_MAX);
    shown.shared = MIN(shared, shown.total);
    anonymous = MIN(anonymous, shown.total - shown.shared); /* forks count shared pages twice */
    shown.free = shown.total - shown.shared - anonymous;
    write_file(anonymous);
}

bool meminfo_answer(const struct seccomp_notif *call)
{
    struct sysinfo host = meminfo_of_host(), answer;
    memset(&answer, 0, sizeof answer); /* the padding is copied too */
    answer.uptime = host.uptime;
    memcpy(answer.loads, host.loads, sizeof answer.loads);
    answer.procs = host.procs;
    answer.totalram = shown.total;
    answer.freeram = shown.free;
    answer.sharedram = shown.shared;
    answer.mem_unit = 1;

    struct iovec local = { &answer, sizeof answer };
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the address is in another process */
    struct iovec remote = { (void *)(uintptr_t)call->data.args[0], sizeof answer };
    ssize_t written = process_vm_writev((pid_t)call->pid, &local, 1, &remote, 1, 0);
    return written == sizeof answer;
}
