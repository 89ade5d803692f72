#include "guest/exec/daemons.h"

#include <stdio.h>

#include "base/memory.h"
#include "guest/core/request.h"
#include "guest/exec/session.h"
#include "os/fd.h"

#define PRUNE_EVERY 1024
#define MAX_ANCESTORS 256
/* These limits keep a list within one reply, even if every byte has to be escaped. */
#define MAX_LISTED 40
#define MAX_LIST_BYTES (32 * KIB)
/* The server shows much less, but needs the rest to recognise a secret that its cut would split. */
#define MAX_COMMAND KIB

struct known_job {
    uint64_t tag;
    char id[ID_SIZE];
    bool is_alive; /* while pruning */
};

static struct {
    struct known_job *items;
    size_t count, capacity;
} known;

static struct known_job *find_by_tag(uint64_t tag)
{
    for (size_t i = 0; i < known.count; i++)
        if (known.items[i].tag == tag)
            return &known.items[i];
    return NULL;
}

static void mark_alive(pid_t pid, void *ctx)
{
    struct known_job *job = find_by_tag(tag_of(pid));
    if (job)
        job->is_alive = true;
}

static void forget_jobs_without_processes(void)
{
    size_t kept = 0;
    procfs_for_each(mark_alive, NULL);
    for (size_t i = 0; i < known.count; i++) {
        struct known_job job = known.items[i];
        if (job.is_alive || job_find_by_tag(job.tag)) {
            job.is_alive = false;
            known.items[kept++] = job;
        }
    }
    known.count = kept;
}

void daemons_note_job(const char *id, uint64_t tag)
{
    if (known.count == known.capacity) {
        if (known.count > 0)
            forget_jobs_without_processes();
        known.capacity = known.count + PRUNE_EVERY;
        known.items = xrealloc(known.items, known.capacity * sizeof *known.items);
    }
    struct known_job *job = &known.items[known.count++];
    *job = (struct known_job){ .tag = tag };
    snprintf(job->id, sizeof job->id, "%s", id);
}

uint64_t daemons_tag_of_job(const char *id)
{
    for (size_t i = 0; i < known.count; i++)
        if (streq(known.items[i].id, id))
            return known.items[i].tag;
    return 0;
}

const char *daemons_job_of_tag(uint64_t tag)
{
    const struct known_job *job = find_by_tag(tag);
    return job ? job->id : NULL;
}

bool daemons_is_interpreter(pid_t pid)
{
    for (size_t i = 0; i < LANGUAGE_SLOTS; i++) {
        const struct interpreter *interpreter = session_interpreter(language_in_slot(i));
        if (interpreter && interpreter->process.pid == pid)
            return true;
    }
    return standby_has_pid(pid);
}

uint64_t daemons_owner_of(pid_t pid)
{
    for (int i = 0; i < MAX_ANCESTORS; i++) {
        uint64_t tag = tag_of(pid);
        if (tag_is_ours(tag))
            return tag;
        struct procfs_stat status;
        if (!procfs_stat(pid, &status) || status.parent <= 1 || status.parent == getpid() ||
            daemons_is_interpreter(status.parent))
            break;
        pid = status.parent;
    }
    return (uint64_t)pid;
}

static json_t *command_of(pid_t pid)
{
    char text[MAX_COMMAND];
    auto_free char *path = xasprintf("/proc/%d/cmdline", pid);
    auto_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = read(fd, text, sizeof text);
    for (ssize_t i = 0; i < length; i++)
        text[i] = text[i] ?: ' ';
    while (length > 0 && text[length - 1] == ' ')
        length--;
    return json_from_bytes(text, (size_t)MAX(length, 0));
}

void daemons_append_process(json_t *list, pid_t pid, uint64_t owner)
{
    if (json_array_size(list) < MAX_LISTED &&
        json_dumpb(list, NULL, 0, JSON_COMPACT) < MAX_LIST_BYTES)
        json_array_append_new(list, json_pack("{s:i, s:o, s:s*}", "pid", pid, "command",
                                              command_of(pid), "job", daemons_job_of_tag(owner)));
}

bool daemons_is_new_standby(pid_t pid)
{
    if (tag_is_ours(daemons_owner_of(pid)))
        return false;
    json_auto_t *command = command_of(pid);
    return strstr(json_string_value(command), guest.runtime);
}

struct scan {
    json_t *daemons;
    size_t count;
    bool is_quiescent; /* nothing can start a process before the next request */
};

static void count_process(pid_t pid, void *ctx)
{
    struct scan *scan = ctx;
    struct procfs_stat status;
    if (!procfs_stat(pid, &status) || status.state == 'Z')
        return;
    scan->is_quiescent &= status.threads == 1 && (session_is_resting(pid) || standby_has_pid(pid));
    if (child_is_tracked(pid))
        return;

    uint64_t owner = daemons_owner_of(pid);
    /* The browser has a tag, but no job. */
    bool is_internal =
        tag_is_ours(owner) ? !daemons_job_of_tag(owner) : daemons_is_new_standby(pid);
    bool is_worker = status.parent != getpid() && !child_is_tracked(status.parent) &&
                     daemons_owner_of(status.parent) == owner;
    if (is_internal || is_worker || job_find_by_tag(owner) || procfs_is_dying(pid))
        return;
    scan->count++;
    daemons_append_process(scan->daemons, pid, owner);
}

int op_daemons(struct request *request, struct error *err)
{
    struct scan scan = { .daemons = json_array(), .is_quiescent = !job_any() };
    procfs_for_each_descendant(count_process, &scan);
    request_reply(request,
                  json_pack("{s:o, s:I, s:b}", "daemons", scan.daemons, "count",
                            (json_int_t)scan.count, "final", scan.is_quiescent),
                  NULL);
    return 0;
}
