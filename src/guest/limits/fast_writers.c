#include "guest/limits/fast_writers.h"

#include <signal.h>

#include "base/buffer.h"
#include "base/memory.h"
#include "guest/proc/freezer.h"
#include "guest/proc/procfs.h"

#define MIN_WRITTEN (256 * KIB)

struct writer {
    pid_t pid;
    uint64_t written;
};

struct census {
    bytes_written_fn *written_by;
    struct buffer writers;
    uint64_t total;
};

static struct buffer marked; /* of struct writer */
static struct buffer paused; /* of pid_t */

/* Lists what the process has written since the mark. */
static void count_writer(pid_t pid, void *ctx)
{
    struct census *census = ctx;
    const struct writer *before = (const void *)marked.data;
    struct writer writer = { pid, census->written_by(pid) };
    for (size_t i = 0; i < marked.length / sizeof *before; i++)
        if (before[i].pid == pid)
            writer.written -= MIN(before[i].written, writer.written);
    census->total += writer.written;
    buffer_append(&census->writers, &writer, sizeof writer);
}

void fast_writers_mark(bytes_written_fn *written_by)
{
    struct census census = { .written_by = written_by };
    buffer_clear(&marked);
    procfs_for_each_descendant(count_writer, &census);
    marked = census.writers;
}

/* A shell would take its terminal away from a job that stops. */
static bool can_pause(pid_t pid)
{
    struct procfs_stat status;
    return procfs_stat(pid, &status) && status.state != 'T' && !status.has_terminal;
}

bool fast_writers_pause(bytes_written_fn *written_by, uint64_t room)
{
    struct census census = { .written_by = written_by };
    procfs_for_each_descendant(count_writer, &census);
    auto_buffer struct buffer list = census.writers;
    const struct writer *writers = (const void *)list.data;
    for (size_t i = 0; census.total > room && i < list.length / sizeof *writers; i++)
        if (writers[i].written >= MIN_WRITTEN && can_pause(writers[i].pid) &&
            kill(writers[i].pid, SIGSTOP) == 0)
            buffer_append(&paused, &writers[i].pid, sizeof(pid_t));
    return census.total > room;
}

void fast_writers_resume(void)
{
    if (freezer_is_frozen())
        return;
    const pid_t *pids = (const void *)paused.data;
    for (size_t i = 0; i < paused.length / sizeof *pids; i++)
        kill(pids[i], SIGCONT);
    buffer_clear(&paused);
}
