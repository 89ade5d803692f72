#include "guest/snapshot/checkpoint.h"

#include "base/text.h"
#include "guest/core/request.h"
#include "guest/exec/session.h"
#include "guest/proc/freezer.h"
#include "guest/snapshot/stale_handles.h"

#define TIMEOUT_MS 20000
#define REVIVAL_MS 25000 /* longer than a takeover may take */

static void on_lost(struct standby *standby);

static struct {
    char snapshot[ID_SIZE]; /* empty if there is none */
    bool blank;             /* no cell had run, so there was nothing to copy */
    struct standby copy;
    struct lineage lineage;
    struct open_files mappings; /* the copy's, while their paths can still be read from /proc */

    struct request *request; /* that is waiting for it */
    json_t *recalled;        /* what became of the variables, until the reply is complete */
    bool remembering, reviving;
    struct timer timeout;
} checkpoint = { .copy.lost = on_lost, .lineage.control = -1 };

static const struct language *python(void)
{
    return language_find("python");
}

static void forget(void)
{
    standby_kill(&checkpoint.copy);
    lineage_clear(&checkpoint.lineage);
    open_files_clear(&checkpoint.mappings);
    *checkpoint.snapshot = '\0';
}

static void on_lost(struct standby *standby)
{
    forget();
}

static void answer(json_t *reply)
{
    struct request *request = checkpoint.request;
    checkpoint.request = NULL;
    checkpoint.remembering = false;
    timer_stop(&checkpoint.timeout);
    if (request)
        request_reply(request, reply, NULL);
    else
        json_decref(reply);
}

static void answer_without(const char *why)
{
    forget();
    answer(json_pack("{s:s}", "without", why));
}

static void on_cancelled(void *unused)
{
    checkpoint.request = NULL;
}

static int claim(struct request *request, struct error *err)
{
    if (checkpoint.request || checkpoint.recalled)
        return fail(err, ERR_UNAVAILABLE, "Another snapshot is under way. Try again.");
    checkpoint.request = request;
    request->cancelled = on_cancelled;
    return 0;
}

void checkpoint_take(struct interpreter *interpreter, pid_t pid)
{
    if (!checkpoint.remembering && !interpreter->takeover.is_revival)
        return;
    if (!standby_adopt(&checkpoint.copy, pid)) {
        if (checkpoint.remembering)
            answer_without("failed");
        return;
    }
    lineage_clear(&checkpoint.lineage);
    checkpoint.lineage = interpreter_lineage(interpreter);
    if (!checkpoint.remembering)
        return;
    open_files_find_mappings(pid, &checkpoint.mappings);
    answer(json_object());
}

static void on_overdue(struct timer *timer)
{
    answer_without("failed");
}

int op_remember(struct request *request, struct error *err)
{
    if (claim(request, err) < 0)
        return -1;
    struct interpreter *interpreter = session_interpreter(python());
    forget();
    strncat(checkpoint.snapshot, json_get_string(request->args, "snapshot", ""), ID_SIZE - 1);
    checkpoint.blank = !interpreter || interpreter_is_unused(interpreter);

    if (!guest.standby) {
        answer_without("off");
    } else if (session_is_busy(python())) {
        answer_without("busy");
    } else if (checkpoint.blank) {
        answer(json_object());
    } else {
        checkpoint.remembering = true;
        timer_start(&checkpoint.timeout, TIMEOUT_MS, on_overdue);
        interpreter_tell(interpreter, "keep\n");
    }
    return 0;
}

static void on_updated(json_t *outcome)
{
    /* Python's variables are the snapshot's or the latest only if its interpreter was spared. */
    if (strstr(json_get_string(outcome, "ended", ""), python()->name))
        json_set_string(checkpoint.recalled, "state",
                        session_interpreter(python()) ? "earlier" : "lost");
    json_object_update_new(outcome, checkpoint.recalled);
    checkpoint.recalled = NULL;
    answer(outcome);
}

static void on_revived(const char *losses)
{
    if (!checkpoint.reviving)
        return;
    checkpoint.reviving = false;
    timer_stop(&checkpoint.timeout);
    json_set_string(checkpoint.recalled, "state", losses ? "rolled_back" : "lost");
    json_set_string(checkpoint.recalled, "losses", losses ?: "");
    restored_update_interpreters(on_updated);
}

/* A queued cell with `reset` has discarded the copy, so its lane will never report. */
static void on_revival_overdue(struct timer *timer)
{
    on_revived(NULL);
}

/* The sandbox is frozen, so the present interpreter can take nothing that is meant for the copy. */
int op_recall(struct request *request, struct error *err)
{
    if (claim(request, err) < 0)
        return -1;
    bool is_ours = streq(checkpoint.snapshot, json_get_string(request->args, "snapshot", "-"));
    bool turns_back = is_ours && (checkpoint.blank || checkpoint.copy.process.pid > 0);
    checkpoint.recalled = json_pack("{s:s}", "state", "kept");
    checkpoint.reviving = turns_back;
    restored_stop_jobs(turns_back ? session_interpreter(python()) : NULL);
    if (!turns_back) {
        restored_update_interpreters(on_updated);
    } else if (checkpoint.blank) {
        session_turn_back(python(), NULL, NULL);
        on_revived("");
    } else {
        timer_start(&checkpoint.timeout, REVIVAL_MS, on_revival_overdue);
        restored_add_revived(checkpoint.copy.process.pid, &checkpoint.mappings);
        session_turn_back(python(), interpreter_revive(&checkpoint.lineage, &checkpoint.copy),
                          on_revived);
    }
    freezer_set(false);
    return 0;
}
