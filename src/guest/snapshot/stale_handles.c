#include "guest/snapshot/stale_handles.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/memory.h"
#include "guest/exec/daemons.h"
#include "guest/exec/session.h"
#include "os/fd.h"

#define POLL_MS 2
/* How long to wait for an interpreter that does not answer, as when a timer's callback is busy. */
#define TIMEOUT_MS 10000
#define MAX_CLOSED_NAMED 8

static struct {
    int from_child;
    struct open_files replaced;

    struct buffer owners; /* whom to kill: uint64_t values from daemons_owner_of */
    struct buffer killed; /* of pid_t */
    json_t *stopped, *closed;
    size_t stopped_count; /* `stopped` lists only the first few */
    struct buffer ended;  /* the languages whose interpreters were killed */

    struct progress {
        pid_t dying;    /* an interpreter that was killed, and is not yet reaped */
        pid_t notified; /* the interpreter that was given the list */
    } progress[LANGUAGE_COUNT];
    struct timer poll;
    uint64_t deadline_ms;
    void (*done)(json_t *outcome);
} stale = { .from_child = -1 };

int stale_handles_open_list(void)
{
    closep(&stale.from_child);
    return stale.from_child = memfd_create("replaced", MFD_CLOEXEC);
}

static bool uses_replaced_files(pid_t pid)
{
    for (size_t i = 0; i < stale.replaced.count; i++)
        if (stale.replaced.items[i].pid == pid)
            return true;
    return false;
}

/* Step 1: kill the users of replaced files. */

static bool is_marked(uint64_t owner)
{
    const uint64_t *owners = (const void *)stale.owners.data;
    for (size_t i = 0; i < stale.owners.length / sizeof *owners; i++)
        if (owners[i] == owner)
            return true;
    return false;
}

static void mark_for_kill(uint64_t owner)
{
    if (!is_marked(owner))
        buffer_append(&stale.owners, &owner, sizeof owner);
}

/* Stopping the job interrupts its interpreter too. Otherwise a shell would run its next command. */
static void stop_job(uint64_t owner)
{
    struct job *job = job_find_by_tag(owner);
    if (job && job->interpreter && job->state != JOB_CLEANING_UP) {
        job->outcome.by_restore = true;
        job_stop(job, OUTCOME_KILLED);
    }
}

static void list_as_killed(pid_t pid, uint64_t owner)
{
    daemons_append_process(stale.stopped, pid, owner);
    stale.stopped_count++;
    buffer_append(&stale.killed, &pid, sizeof pid);
}

static void list_if_marked(pid_t pid, void *ctx)
{
    struct procfs_stat status;
    uint64_t owner = daemons_owner_of(pid);
    if (!is_marked(owner) || daemons_is_interpreter(pid) || !procfs_stat(pid, &status) ||
        status.state == 'Z')
        return;
    if (daemons_is_new_standby(pid)) /* the user did not start it, and the driver makes another */
        buffer_append(&stale.killed, &pid, sizeof pid);
    else
        list_as_killed(pid, owner);
}

/* Lists every victim before signalling any, since a parent's death can change its children's
 * owner. */
static void kill_marked(void)
{
    procfs_for_each_descendant(list_if_marked, NULL);
    const uint64_t *owners = (const void *)stale.owners.data;
    for (size_t i = 0; i < stale.owners.length / sizeof *owners; i++)
        stop_job(owners[i]);
    const pid_t *pids = (const void *)stale.killed.data;
    for (size_t i = 0; i < stale.killed.length / sizeof *pids; i++)
        kill(pids[i], SIGKILL);
}

static void mark_users(void)
{
    pid_t last = 0;
    for (size_t i = 0; i < stale.replaced.count; i++) {
        const struct open_file *use = &stale.replaced.items[i];
        if (use->pid == last || daemons_is_interpreter(use->pid))
            continue;
        uint64_t owner = daemons_owner_of(use->pid);
        if (use->kind == OPEN_UNKNOWN && tag_is_ours(owner) && !daemons_job_of_tag(owner))
            continue; /* the guest agent's own children are not dumpable */
        mark_for_kill(owner);
        last = use->pid;
    }
}

static void list_interpreter_as_killed(struct interpreter *interpreter)
{
    pid_t pid = interpreter->process.pid;
    struct progress *progress = &stale.progress[interpreter->language - languages];
    if (!progress->dying)
        append_to_list(&stale.ended, interpreter->language->name);
    progress->dying = pid;
    list_as_killed(pid, tag_of(pid));
}

/* An interpreter that is running a cell would not read the list, so it is killed. Its standby takes
 * over, and gets a list instead. */
static void mark_if_busy(struct interpreter *interpreter)
{
    pid_t pid = interpreter->process.pid;
    if (interpreter_has_cell(interpreter) && uses_replaced_files(pid)) {
        mark_for_kill(daemons_owner_of(pid));
        list_interpreter_as_killed(interpreter);
    }
}

void stale_handles_kill_users(const struct interpreter *discarded)
{
    open_files_read(stale.from_child, &stale.replaced);
    closep(&stale.from_child);
    stale.stopped = stale.stopped ?: json_array();
    stale.closed = stale.closed ?: json_object();

    mark_users();
    for (size_t i = 0; i < LANGUAGE_COUNT; i++) {
        struct interpreter *interpreter = session_interpreter(&languages[i]);
        if (interpreter && interpreter != discarded)
            mark_if_busy(interpreter);
    }
    if (stale.owners.length > 0)
        kill_marked();
}

void stale_handles_add_checkpoint(pid_t pid, const struct open_files *mappings)
{
    /* The driver reopens the copy's descriptors itself, as in any rollback. */
    for (size_t i = 0; i < stale.replaced.count; i++)
        if (stale.replaced.items[i].pid == pid)
            stale.replaced.items[i].pid = 0;
    for (size_t i = 0; i < mappings->count; i++) {
        struct open_file mapping = mappings->items[i];
        mapping.pid = pid;
        open_files_add(&stale.replaced, &mapping);
    }
}

/* Step 2: have idle interpreters update their handles. */

/* Tracks the files to report as closed. A file's mapping is listed after its descriptor, and if the
 * mapping is renewed, the file still works. */
static void record_action(const struct open_file *use, const char *action)
{
    json_auto_t *path = json_from_bytes(use->path, strnlen(use->path, 200));
    bool is_closed =
        streq(action, "close") || (streq(action, "unmap") && use->kind == OPEN_SHARED_MAPPING);
    if (streq(action, "remap"))
        json_object_del(stale.closed, json_string_value(path));
    else if (is_closed && json_object_size(stale.closed) < MAX_CLOSED_NAMED)
        json_object_set_new(stale.closed, json_string_value(path), json_true());
}

/* Only a descriptor that writes at the end of its file can continue in the restored one. Any other
 * offset would mean nothing there, and what a reader has buffered is from the old file. */
static const char *action_for_descriptor(const struct open_file *use,
                                         const struct language *language)
{
    struct stat now;
    int flags;
    off_t offset;
    if (language->only_closes_files)
        return "close";
    if (!S_ISREG(use->mode) || stat(use->path, &now) < 0 || !S_ISREG(now.st_mode) ||
        !open_file_position(use, &flags, &offset) || (flags & O_ACCMODE) != O_WRONLY)
        return "close";
    if (flags & O_APPEND)
        return "append";
    bool can_seek = !streq(language->name, "javascript");
    return offset == use->size && can_seek ? "end" : "close";
}

static const char *action_for_mapping(const struct open_file *use)
{
    struct stat now;
    off_t needed = use->is_deleted ? (off_t)(use->offset + use->end - use->start) : use->size;
    bool fits = stat(use->path, &now) == 0 && S_ISREG(now.st_mode) && now.st_size >= needed;
    return fits && use->kind == OPEN_SHARED_MAPPING ? "remap" : "unmap";
}

static void append_handle(const struct open_file *use, const struct language *language,
                          struct buffer *list)
{
    bool is_descriptor = use->kind == OPEN_DESCRIPTOR;
    const char *action =
        is_descriptor ? action_for_descriptor(use, language) : action_for_mapping(use);
    if (is_descriptor)
        buffer_printf(list, "%s %d", action, use->fd);
    else
        buffer_printf(list, "%s %" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%d", action, use->start,
                      use->end - use->start, use->offset, use->is_writable);
    buffer_printf(list, " %s%c", use->path, '\0');
    record_action(use, action);
}

static char *list_name(const struct interpreter *interpreter)
{
    return xasprintf("restored.%s", interpreter->language->name);
}

/* Returns false if the interpreter has no stale handle, or the list cannot be written. */
static bool send_list(struct interpreter *interpreter)
{
    auto_buffer struct buffer list = { 0 };
    for (size_t i = 0; i < stale.replaced.count; i++) {
        const struct open_file *use = &stale.replaced.items[i];
        if (use->pid == interpreter->process.pid && open_file_is_stale(use))
            append_handle(use, interpreter->language, &list);
    }
    auto_free char *name = list_name(interpreter);
    if (list.length == 0 || language_install(interpreter->language) < 0 ||
        guest_write_file(guest.runtime, name, list.data, list.length) < 0)
        return false;
    interpreter_send(interpreter, "restored\n");
    return true;
}

/* The driver empties the file when it is done. */
static bool is_list_pending(const struct interpreter *interpreter)
{
    auto_free char *name = list_name(interpreter), *path = xasprintf("%s/%s", guest.runtime, name);
    struct stat status;
    return stat(path, &status) == 0 && status.st_size > 0;
}

/* Step 3: check the result. */

/* Private mappings do not count: a loaded library stays as it is, like an imported module. */
static bool has_stale_handle(pid_t pid)
{
    for (size_t i = 0; i < stale.replaced.count; i++) {
        const struct open_file *use = &stale.replaced.items[i];
        if (use->pid == pid && use->kind != OPEN_PRIVATE_MAPPING &&
            (use->kind == OPEN_UNKNOWN || open_file_is_stale(use)))
            return true;
    }
    return false;
}

/* A standby with stale handles would bring the old files back at the next crash. The driver makes a
 * new one. */
static void drop_stale_standby(struct interpreter *interpreter)
{
    if (interpreter->standby.process.pid <= 0 ||
        !uses_replaced_files(interpreter->standby.process.pid))
        return;
    standby_kill(&interpreter->standby);
    interpreter_send(interpreter, "unsaved\n");
}

/* Returns whether the language's interpreter is ready for the next call. */
static bool update(const struct language *language, bool is_overdue)
{
    struct progress *progress = &stale.progress[language - languages];
    struct interpreter *interpreter = session_interpreter(language);
    if (!interpreter)
        return true;
    pid_t pid = interpreter->process.pid;
    if (!is_overdue && (pid == progress->dying || interpreter_is_rolling_back(interpreter)))
        return false;

    /* An interpreter that has started a queued cell would not read the list. */
    if (pid != progress->notified && !interpreter_has_cell(interpreter)) {
        progress->notified = pid;
        if (send_list(interpreter))
            return false;
    }
    if (pid == progress->notified && !is_overdue && is_list_pending(interpreter))
        return false;
    drop_stale_standby(interpreter);
    if (pid != progress->dying && has_stale_handle(pid)) {
        list_interpreter_as_killed(interpreter);
        stop_job(tag_of(pid));
        interpreter_kill(interpreter); /* a standby would have the same handle */
    }
    return pid != progress->dying;
}

/* The killed processes' ports and locks are free only once they have ended. A zombie of another
 * parent counts as ended, because that parent may never reap it. */
static bool have_killed_processes_ended(void)
{
    const pid_t *pids = (const void *)stale.killed.data;
    for (size_t i = 0; i < stale.killed.length / sizeof *pids; i++) {
        struct procfs_stat status;
        if (procfs_stat(pids[i], &status) &&
            (status.state != 'Z' || status.threads > 1 || status.parent == getpid()))
            return false;
    }
    return true;
}

static void have_interpreters_reap(void)
{
    for (size_t i = 0; i < LANGUAGE_COUNT && stale.killed.length > 0; i++)
        if (session_interpreter(&languages[i]))
            interpreter_send(session_interpreter(&languages[i]), "reap\n");
}

static void finish(void)
{
    auto_buffer struct buffer closed = { 0 };
    const char *path;
    json_t *unused;
    json_object_foreach (stale.closed, path, unused)
        append_to_list(&closed, path);
    json_t *outcome = json_pack("{s:o, s:I, s:s, s:s}", "stopped", stale.stopped, "stopped_count",
                                (json_int_t)stale.stopped_count, "closed", buffer_text(&closed),
                                "ended", buffer_text(&stale.ended));

    json_decref(stale.closed);
    stale.stopped = stale.closed = NULL;
    stale.stopped_count = 0;
    open_files_clear(&stale.replaced);
    buffer_clear(&stale.owners);
    buffer_clear(&stale.killed);
    buffer_clear(&stale.ended);
    memset(stale.progress, 0, sizeof stale.progress);
    stale.done(outcome);
}

static void on_poll(struct timer *timer)
{
    bool is_overdue = monotonic_ms() >= stale.deadline_ms, is_ready = true;
    for (size_t i = 0; i < LANGUAGE_COUNT && stale.replaced.count > 0; i++)
        is_ready &= update(&languages[i], is_overdue);
    if (!is_overdue && !(is_ready && have_killed_processes_ended())) {
        timer_start(timer, POLL_MS, on_poll);
        return;
    }
    have_interpreters_reap();
    finish();
}

void stale_handles_update_interpreters(void (*done)(json_t *outcome))
{
    stale.done = done;
    stale.deadline_ms = monotonic_ms() + TIMEOUT_MS;
    timer_start(&stale.poll, 0, on_poll);
}
