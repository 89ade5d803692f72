/* A checkpoint is the copy of the Python interpreter that belongs to the latest snapshot. With it,
 * a restore rolls back the variables along with the files.
 *
 * Theory of operation
 *
 * The copy sleeps like a standby (proc/standby.h), but it outlives its original. So the checkpoint
 * keeps its own references to the control socket and the output pipes, which the copy shares with
 * the original. There is at most one checkpoint, and one request at a time works on it.
 *
 * `checkpoint` discards the old checkpoint and sends `keep` to the driver, which forks and answers
 * `kept PID`. If Python is busy, standbys are off, or the driver fails or times out, the reply says
 * that the snapshot is `without` variables. If no cell has run, the checkpoint is blank, and
 * rolling back to it just ends the interpreter.
 *
 * `rollback` arrives after the files have been restored, while the sandbox is still frozen:
 *
 *   1. The processes that use replaced files are killed (stale_handles.h).
 *   2. If the checkpoint belongs to that snapshot, the current interpreter is killed, and the copy
 *      takes its place through an ordinary rollback (exec/interpreter.h). This must begin before
 *      the thaw, or the old interpreter could read lines that are meant for the copy.
 *   3. The sandbox thaws. The copy first forks a new copy, so the snapshot can be restored again.
 *   4. Once the copy has resumed or failed, the interpreters update their stale handles, and the
 *      reply says what became of the variables.
 *
 * A cancelled request does not stop these steps. It only gets no reply. */
#include "base/text.h"
#include "guest/core/request.h"
#include "guest/exec/session.h"
#include "guest/proc/freezer.h"
#include "guest/snapshot/stale_handles.h"

#define TIMEOUT_MS 20000
#define RESTORE_TIMEOUT_MS 25000 /* longer than a rollback may take */

static void on_lost(struct standby *standby);

static struct {
    char snapshot[ID_SIZE]; /* the snapshot's id; empty if there is no checkpoint */
    bool blank;             /* no cell had run, so there was nothing to copy */
    struct standby copy;
    struct checkpoint_handles handles;
    struct open_files mappings; /* the copy's, read while /proc still has their paths */

    struct request *request; /* the `checkpoint` or `rollback` that awaits a reply */
    json_t *restore_result;  /* what became of the variables, until the reply is complete */
    bool is_saving, is_restoring;
    struct timer timeout;
} checkpoint = { .copy.lost = on_lost, .handles.control = -1 };

static const struct language *python(void)
{
    return language_find("python");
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
    discard();
    answer(json_pack("{s:s}", "without", why));
}

static void on_cancelled(void *unused)
{
    checkpoint.request = NULL;
}

static int claim(struct request *request, struct error *err)
{
    if (checkpoint.request || checkpoint.restore_result)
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
            answer_without("failed");
        return;
    }
    checkpoint_handles_clear(&checkpoint.handles);
    checkpoint.handles = checkpoint_handles_take(interpreter);
    if (!checkpoint.is_saving)
        return;
    open_files_find_mappings(pid, &checkpoint.mappings);
    answer(json_object());
}

static void on_save_timeout(struct timer *timer)
{
    answer_without("failed");
}

int op_checkpoint(struct request *request, struct error *err)
{
    if (claim(request, err) < 0)
        return -1;
    struct interpreter *interpreter = session_interpreter(python());
    discard();
    strncat(checkpoint.snapshot, json_get_string(request->args, "snapshot", ""), ID_SIZE - 1);
    checkpoint.blank = !interpreter || interpreter_is_unused(interpreter);

    if (!guest.standby) {
        answer_without("off");
    } else if (session_is_busy(python())) {
        answer_without("busy");
    } else if (!interpreter || checkpoint.blank) {
        answer(json_object());
    } else {
        checkpoint.is_saving = true;
        timer_start(&checkpoint.timeout, TIMEOUT_MS, on_save_timeout);
        interpreter->checkpointed = on_checkpointed;
        interpreter_send(interpreter, "keep\n");
    }
    return 0;
}

static void on_updated(json_t *outcome)
{
    /* Killing Python for a stale handle changes what became of its variables. */
    if (strstr(json_get_string(outcome, "ended", ""), python()->name))
        json_set_string(checkpoint.restore_result, "state",
                        session_interpreter(python()) ? "earlier" : "lost");
    json_object_update_new(outcome, checkpoint.restore_result);
    checkpoint.restore_result = NULL;
    answer(outcome);
}

static void on_restored(const char *losses)
{
    if (!checkpoint.is_restoring)
        return;
    checkpoint.is_restoring = false;
    timer_stop(&checkpoint.timeout);
    json_set_string(checkpoint.restore_result, "state", losses ? "rolled_back" : "lost");
    json_set_string(checkpoint.restore_result, "losses", losses ?: "");
    stale_handles_update_interpreters(on_updated);
}

/* A queued cell with `reset` can discard the copy, and the session then never reports back. */
static void on_restore_timeout(struct timer *timer)
{
    on_restored(NULL);
}

int op_rollback(struct request *request, struct error *err)
{
    if (claim(request, err) < 0)
        return -1;
    bool is_ours = streq(checkpoint.snapshot, json_get_string(request->args, "snapshot", "-"));
    bool rolls_back = is_ours && (checkpoint.blank || checkpoint.copy.process.pid > 0);
    checkpoint.restore_result = json_pack("{s:s}", "state", "kept");
    checkpoint.is_restoring = rolls_back;
    stale_handles_kill_users(rolls_back ? session_interpreter(python()) : NULL);
    if (!rolls_back) {
        stale_handles_update_interpreters(on_updated);
    } else if (checkpoint.blank) {
        session_restore(python(), NULL, NULL);
        on_restored("");
    } else {
        timer_start(&checkpoint.timeout, RESTORE_TIMEOUT_MS, on_restore_timeout);
        stale_handles_add_checkpoint(checkpoint.copy.process.pid, &checkpoint.mappings);
        struct interpreter *interpreter =
            interpreter_from_checkpoint(&checkpoint.handles, &checkpoint.copy);
        interpreter->checkpointed = on_checkpointed;
        session_restore(python(), interpreter, on_restored);
    }
    freezer_set(false);
    return 0;
}
