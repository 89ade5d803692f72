#include "guest/checkpoint/saved_variables.h"

#include <signal.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/clock.h"
#include "guest/checkpoint/python_image.h"
#include "guest/core/stream.h"
#include "guest/exec/session.h"
#include "guest/limits/disk.h"
#include "guest/limits/memory.h"
#include "guest/limits/watchdog.h"
#include "guest/proc/freezer.h"
#include "os/fd.h"

#define POLL_MS 20
#define TOO_SLOW "Python did not save them in time"

static enum {
    UNTOUCHED, /* nothing has needed Python yet */
    RESTORING,
    SETTLED,
} state;
static bool is_disabled, is_saving;

bool saved_variables_exist(void)
{
    char reason[MAX_IMAGE_REASON];
    return state == UNTOUCHED && guest.standby &&
           python_image_find(guest.logs, reason) == IMAGE_MEMORY;
}

void saved_variables_discard(void)
{
    static int logs = -1;
    char reason[MAX_IMAGE_REASON];
    if (state == SETTLED)
        return;
    state = SETTLED;
    logs = open(guest.logs, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    flock(logs, LOCK_SH | LOCK_NB);
    if (python_image_find(guest.logs, reason) == IMAGE_NOTHING)
        return;
    python_image_keep_only(guest.logs, IMAGE_NOTHING, NULL);
    fsync(logs); /* or a power cut could bring the image back after later cells */
}

bool saved_variables_evict(void)
{
    if (!saved_variables_exist())
        return false;
    python_image_keep_only(guest.logs, IMAGE_REASON, "the sandbox's files needed their disk space");
    return true;
}

/* Restoring */

static void on_restored(const char *losses, const char *reason)
{
    struct state_notice notice = { .variables = losses ? VARIABLES_RESUMED : VARIABLES_LOST,
                                   .is_after_stop = true };
    snprintf(notice.summary, sizeof notice.summary, "%s", losses ?: reason);
    session_set_state_notice(python_language(), &notice);
    saved_variables_discard();
}

static void begin_restore(void)
{
    char reason[MAX_IMAGE_REASON];
    enum image_file found = guest.standby ? python_image_find(guest.logs, reason) : IMAGE_NOTHING;
    state = RESTORING;
    if (found == IMAGE_MEMORY)
        python_image_restore(&(struct image_restore){ guest.logs, .done = on_restored });
    else if (found == IMAGE_REASON)
        on_restored(NULL, reason);
    else
        saved_variables_discard();
}

static bool runs_in_session(const struct request *request)
{
    const json_t *args = request->args;
    bool is_cell =
        !json_get_flag(args, "stream") || streq(json_get_string(args, "context", "none"), "");
    return (streq(request->op->name, "run") || streq(request->op->name, "end_context")) &&
           streq(json_get_string(args, "language", ""), python_language()->name) &&
           !json_get_flag(args, "background") && is_cell;
}

bool saved_variables_delay(const struct request *request)
{
    if (state == UNTOUCHED && runs_in_session(request) && json_get_flag(request->args, "reset"))
        saved_variables_discard();
    if (state == UNTOUCHED && (runs_in_session(request) || streq(request->op->name, "checkpoint")))
        begin_restore();
    return state == RESTORING;
}

/* Saving */

void saved_variables_disable(void)
{
    is_disabled = true;
    python_image_keep_only(guest.logs, IMAGE_NOTHING, NULL);
}

static void kill_unless_spared(pid_t pid, void *spared)
{
    if (pid != *(pid_t *)spared)
        kill(pid, SIGKILL);
}

static void on_saved(const char *reason)
{
    is_saving = false;
}

/* How long the process has waited for a CPU, or 0 if the kernel does not say. */
static uint64_t queued_ms(pid_t pid)
{
    auto_buffer struct buffer text = { 0 };
    const char *field =
        procfs_read(pid, "schedstat", &text) ? strchr(buffer_text(&text), ' ') : NULL;
    return field ? strtoull(field, NULL, 10) / 1000000 : 0;
}

/* The event loop has ended, and the jobs must not see their processes die. So this serves only the
 * interpreter, and the limits that its threads could exceed. */
static void await_image(struct interpreter *interpreter)
{
    pid_t pid = interpreter->process.pid;
    uint64_t deadline = monotonic_ms() + SAVE_VARIABLES_MS, queued_before = queued_ms(pid);
    while (is_saving && !procfs_is_dying(pid) && interpreter_poll(interpreter, POLL_MS)) {
        uint64_t now = monotonic_ms();
        if (now > deadline && now - deadline > MIN(queued_ms(pid) - queued_before, STOP_QUEUED_MS))
            break;
        memory_check();
        disk_check();
    }
    if (is_saving)
        python_image_give_up(TOO_SLOW);
}

void saved_variables_save(void)
{
    struct interpreter *interpreter = python_in_use();
    bool is_wanted = !is_disabled && guest.standby && state == SETTLED && interpreter;
    is_disabled = true;
    if (!is_wanted)
        return;
    if (interpreter_has_cell(interpreter)) {
        python_image_keep_only(guest.logs, IMAGE_REASON, "a cell was running when it stopped");
        return;
    }
    if (session_has_unreported_death(python_language())) { /* its standby may lack the last cell */
        python_image_keep_only(guest.logs, IMAGE_REASON, "the interpreter had died before it");
        return;
    }
    /* This remains if we are killed before the end. */
    python_image_keep_only(guest.logs, IMAGE_REASON, TOO_SLOW);
    stream_send_event(json_pack("{s:s}", "event", "saving_variables"));
    stream_flush();

    procfs_for_each_descendant(kill_unless_spared, &interpreter->process.pid);
    watchdog_resume_idle();
    freezer_set(false);
    is_saving = true;
    python_image_write(interpreter,
                       &(struct image_request){ .directory = guest.logs,
                                                .purpose = IMAGE_FOR_STOP,
                                                .timeout_ms = SAVE_VARIABLES_MS + STOP_QUEUED_MS,
                                                .done = on_saved });
    await_image(interpreter);
}
