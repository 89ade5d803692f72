/* A checkpoint is the state of Python that belongs to a snapshot. With it, a restore rolls back the
 * variables along with the files.
 *
 * Theory of operation
 *
 * Every snapshot stores the directory `checkpoint` of the logs, which holds a memory image
 * (python_image.h). The latest snapshot also has a copy, which sleeps like a standby
 * (proc/standby.h). That is quicker to roll back to, and works where images do not. The copy
 * outlives its original, so the checkpoint keeps its own references to the control socket and the
 * output pipes, which the two share. One request at a time works on the checkpoint.
 *
 * `checkpoint` discards the old copy, has the driver write the image, and then sends `keep`, on
 * which the driver forks and answers `kept PID`. If Python is busy, standbys are off, or no image
 * can be written, the reply says what the snapshot is `without`. If no cell has run, the checkpoint
 * is blank, and rolling back to it just ends the interpreter.
 *
 * `rollback` arrives after the files have been restored, while the sandbox is still frozen:
 *
 *   1. The processes that use replaced files are killed (snapshot/stale_handles.h).
 *   2. If the snapshot has a copy or an image, the current interpreter is killed, and that takes
 *      its place through an ordinary rollback (exec/interpreter.h). This must begin before the
 *      thaw, or the old interpreter could read lines that are meant for the copy.
 *   3. The sandbox thaws. A copy first forks a new copy, so the snapshot can be restored again.
 *   4. Once Python has resumed or failed, the interpreters update their stale handles, and the
 *      reply says what became of the variables.
 *
 * A cancelled request does not stop these steps. It only gets no reply. */
#include "guest/checkpoint/checkpoint.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>

#include "base/text.h"
#include "guest/checkpoint/python_image.h"
#include "guest/checkpoint/saved_variables.h"
#include "guest/exec/session.h"
#include "guest/exec/shell_record.h"
#include "guest/proc/freezer.h"
#include "guest/snapshot/snapshot.h"
#include "guest/snapshot/stale_handles.h"

#define IMAGE_TIMEOUT_MS 30000
#define MARGIN_MS 2000 /* lets the driver report its own timeout */
#define COPY_TIMEOUT_MS 20000
#define RESTORE_TIMEOUT_MS 25000 /* longer than a rollback may take */

static void on_lost(struct standby *standby);

static struct {
    char snapshot[ID_SIZE];          /* the snapshot's id; empty if there is no checkpoint */
    bool blank;                      /* no cell had run, so there was nothing to copy */
    char no_image[MAX_IMAGE_REASON]; /* why the snapshot has none; empty if it has one */
    bool is_for_fork; /* the save under way needs only an image, and leaves the copy alone */
    struct standby copy;
    struct checkpoint_handles handles;
    struct open_files mappings; /* the copy's, read while /proc still has their paths */

    struct request *request; /* the `checkpoint` or `rollback` that awaits a reply */
    json_t *restore_result;  /* what became of the variables, until the reply is complete */
    bool is_saving, is_restoring;
    struct timer timeout;
} checkpoint = { .copy.lost = on_lost, .handles.control = -1 };

static const char *own_directory(void)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/checkpoint", guest.logs);
    return path;
}

static void discard(void)
{
    standby_kill(&checkpoint.copy);
    checkpoint_handles_clear(&checkpoint.handles);
    open_files_clear(&checkpoint.mappings);
    *checkpoint.snapshot = '\0';
}

static void on_lost(struct standby *standby)
{
    discard();
}

static void answer(json_t *reply)
{
    struct request *request = checkpoint.request;
    checkpoint.request = NULL;
    checkpoint.is_saving = false;
    timer_stop(&checkpoint.timeout);
    if (request)
        request_reply(request, reply, NULL);
    else
        json_decref(reply);
}

static void answer_without(const char *why)
{
    if (!checkpoint.is_for_fork)
        discard();
    answer(json_pack("{s:s}", "without", why));
}

static void answer_saved(bool has_copy)
{
    if (*checkpoint.no_image && !has_copy)
        answer(json_pack("{s:s}", "without", "failed"));
    else if (*checkpoint.no_image)
        answer(json_pack("{s:s, s:o}", "without", "image", "reason",
                         json_from_text(checkpoint.no_image)));
    else
        answer(json_pack("{s:o*}", "temporary", python_find_temporary_mapping()));
}

static void answer_without_copy(void)
{
    discard();
    answer_saved(false);
}

static void on_cancelled(void *unused)
{
    checkpoint.request = NULL;
}

static int claim(struct request *request, struct error *err)
{
    if (checkpoint.request || checkpoint.restore_result || timer_is_running(&checkpoint.timeout))
        return fail(err, ERR_UNAVAILABLE, "Another snapshot is under way. Try again.");
    checkpoint.request = request;
    request->cancelled = on_cancelled;
    return 0;
}

static void on_checkpointed(struct interpreter *interpreter, pid_t pid)
{
    if (!checkpoint.is_saving && !interpreter->rollback.from_checkpoint)
        return;
    if (!standby_adopt(&checkpoint.copy, pid)) {
        if (checkpoint.is_saving)
            answer_without_copy();
        return;
    }
    checkpoint_handles_clear(&checkpoint.handles);
    checkpoint.handles = checkpoint_handles_take(interpreter);
    if (!checkpoint.is_saving)
        return;
    open_files_find_mappings(pid, &checkpoint.mappings);
    answer_saved(true);
}

static void on_copy_timeout(struct timer *timer)
{
    answer_without_copy();
}

static void on_imaged(const char *reason)
{
    struct interpreter *interpreter = python_in_use();
    snprintf(checkpoint.no_image, sizeof checkpoint.no_image, "%s", reason ?: "");
    if (checkpoint.is_for_fork) {
        answer(json_object()); /* each child reports the reason, if there is one */
        return;
    }
    if (!interpreter || interpreter->process.pid == 0 || !timer_is_running(&checkpoint.timeout)) {
        answer_without_copy();
        return;
    }
    checkpoint.is_saving = true;
    timer_start(&checkpoint.timeout, COPY_TIMEOUT_MS, on_copy_timeout);
    interpreter->checkpointed = on_checkpointed;
    interpreter_send(interpreter, "keep\n");
}

static void on_image_timeout(struct timer *timer)
{
    python_image_give_up("Python did not save them in time");
}

int op_checkpoint(struct request *request, struct error *err)
{
    if (shell_record_checkpoint() < 0)
        return fail(
            err, error_code_for_errno(errno),
            "Cannot store bash's state in %s: %m. Free some disk space, or remove that path.",
            own_directory());
    if (claim(request, err) < 0)
        return -1;
    struct interpreter *interpreter = python_in_use();
    checkpoint.is_for_fork = json_get_flag(request->args, "for_fork");
    if (!checkpoint.is_for_fork) {
        discard();
        strncat(checkpoint.snapshot, json_get_string(request->args, "snapshot", ""), ID_SIZE - 1);
        checkpoint.blank = !interpreter;
    }

    if (!guest.standby) {
        python_image_keep_only(own_directory(), IMAGE_REASON,
                               "--no-standby kept them off the disk");
        answer_without("off");
    } else if (session_is_busy(python_language())) {
        python_image_keep_only(own_directory(), IMAGE_REASON, "a cell was running at the save");
        answer_without("busy");
    } else if (!interpreter) {
        python_image_keep_only(own_directory(), IMAGE_BLANK, "");
        answer(json_pack("{s:b}", "blank", true));
    } else {
        timer_start(&checkpoint.timeout, IMAGE_TIMEOUT_MS + MARGIN_MS, on_image_timeout);
        python_image_write(interpreter,
                           &(struct image_request){ own_directory(), IMAGE_FOR_SNAPSHOT,
                                                    IMAGE_TIMEOUT_MS, on_imaged });
    }
    return 0;
}

bool checkpoint_evict_image(void)
{
    char reason[MAX_IMAGE_REASON];
    bool is_in_use =
        timer_is_running(&checkpoint.timeout) || freezer_is_frozen() || snapshot_busy_directory();
    if (is_in_use || python_image_find(own_directory(), reason) != IMAGE_MEMORY)
        return saved_variables_evict();
    python_image_keep_only(own_directory(), IMAGE_REASON, "they do not fit within the disk limit");
    return true;
}

static void set_reason(const char *reason)
{
    json_set_flag(checkpoint.restore_result, "variables", !reason);
    if (reason)
        json_object_set_new(checkpoint.restore_result, "reason", json_from_text(reason));
}

static void on_updated(json_t *outcome)
{
    /* Killing Python for a stale handle changes what became of its variables. */
    if (strstr(json_get_string(outcome, "ended", ""), python_language()->name)) {
        json_set_string(checkpoint.restore_result, "state",
                        session_interpreter(python_language()) ? "earlier" : "lost");
        if (json_get_flag(checkpoint.restore_result, "variables"))
            set_reason("Python was using a file that the restore replaced");
    }
    json_object_update_new(outcome, checkpoint.restore_result);
    checkpoint.restore_result = NULL;
    answer(outcome);
}

static void on_restored(const char *losses, const char *reason)
{
    if (!checkpoint.is_restoring)
        return;
    checkpoint.is_restoring = false;
    timer_stop(&checkpoint.timeout);
    json_set_string(checkpoint.restore_result, "state", losses ? "rolled_back" : "lost");
    json_set_string(checkpoint.restore_result, "losses", losses ?: "");
    set_reason(losses ? NULL : reason);
    stale_handles_update_interpreters(on_updated);
}

static void on_copy_restored(const char *losses)
{
    on_restored(losses, "the restored interpreter died");
}

/* A queued cell with `reset` can discard the copy, and the session then never reports back. */
static void on_restore_timeout(struct timer *timer)
{
    on_copy_restored(NULL);
}

static void wake_copy(void)
{
    stale_handles_add_checkpoint(checkpoint.copy.process.pid, &checkpoint.mappings);
    struct interpreter *interpreter =
        interpreter_from_checkpoint(&checkpoint.handles, &checkpoint.copy);
    interpreter->checkpointed = on_checkpointed;
    session_restore(python_language(), interpreter, on_copy_restored);
}

static enum image_file find_image(const char *snapshot, const char *directory,
                                  char reason[static MAX_IMAGE_REASON])
{
    bool is_restored = !streq(snapshot, "-");
    stpcpy(reason, guest.standby ? "the snapshot has none" : "the server has --no-standby");
    return is_restored && guest.standby ? python_image_find(directory, reason) : IMAGE_NOTHING;
}

int op_rollback(struct request *request, struct error *err)
{
    if (claim(request, err) < 0)
        return -1;
    const char *snapshot = json_get_string(request->args, "snapshot", "-");
    const char *shared = json_get_string(request->args, "directory", NULL);
    struct image_restore image = { shared ?: own_directory(), shared != NULL,
                                   json_get_flag(request->args, "is_new"), on_restored };
    char reason[MAX_IMAGE_REASON];
    bool is_latest = streq(checkpoint.snapshot, snapshot);
    bool has_copy = is_latest && checkpoint.copy.process.pid > 0;
    enum image_file found =
        is_latest && checkpoint.blank ? IMAGE_BLANK : find_image(snapshot, image.directory, reason);
    bool rolls_back = has_copy || found == IMAGE_MEMORY || found == IMAGE_BLANK;

    checkpoint.restore_result = json_pack("{s:s}", "state", "kept");
    checkpoint.is_restoring = rolls_back;
    stale_handles_kill_users(rolls_back ? session_interpreter(python_language()) : NULL);
    if (!streq(snapshot, "-"))
        session_restore_shell();
    if (rolls_back) {
        saved_variables_discard();
        timer_start(&checkpoint.timeout, RESTORE_TIMEOUT_MS, on_restore_timeout);
    }
    if (has_copy) {
        wake_copy();
    } else if (found == IMAGE_MEMORY) {
        discard(); /* the memory of another snapshot's copy may be needed */
        python_image_restore(&image);
    } else if (found == IMAGE_BLANK) {
        if (!image.is_new) /* a new sandbox may have a warm interpreter */
            session_restore(python_language(), NULL, NULL);
        on_restored("", NULL);
    } else {
        set_reason(reason);
        stale_handles_update_interpreters(on_updated);
    }
    freezer_set(false);
    return 0;
}
