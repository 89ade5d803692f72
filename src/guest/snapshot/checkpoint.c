#include "guest/snapshot/checkpoint.h"

#include "base/text.h"
#include "guest/core/request.h"
#include "guest/exec/session.h"
#include "guest/proc/freezer.h"
#include "guest/snapshot/stale_handles.h"

#define PATIENCE_MS 20000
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
    struct timer patience;
} memento = { .copy.lost = on_lost, .lineage.control = -1 };

static const struct language *python(void)
{
    return language_find("python");
}

static void forget(void)
{
    standby_kill(&memento.copy);
    lineage_clear(&memento.lineage);
    open_files_clear(&memento.mappings);
    *memento.snapshot = '\0';
}

static void on_lost(struct standby *standby)
{
    forget();
}

static void answer(json_t *reply)
{
    struct request *request = memento.request;
    memento.request = NULL;
    memento.remembering = false;
    timer_stop(&memento.patience);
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
    memento.request = NULL;
}

static int claim(struct request *request, struct error *err)
{
    if (memento.request || memento.recalled)
        return fail(err, ERR_UNAVAILABLE, "Another snapshot is under way. Try again.");
    memento.request = request;
    request->cancelled = on_cancelled;
    return 0;
}

void memento_take(struct interpreter *interpreter, pid_t pid)
{
    if (!memento.remembering && !interpreter->takeover.is_revival)
        return;
    if (!standby_adopt(&memento.copy, pid)) {
        if (memento.remembering)
            answer_without("failed");
        return;
    }
    lineage_clear(&memento.lineage);
    memento.lineage = interpreter_lineage(interpreter);
    if (!memento.remembering)
        return;
    open_files_find_mappings(pid, &memento.mappings);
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
    struct interpreter *interpreter = lane_interpreter(python());
    forget();
    strncat(memento.snapshot, json_get_string(request->args, "snapshot", ""), ID_SIZE - 1);
    memento.blank = !interpreter || interpreter_is_unused(interpreter);

    if (!guest.standby) {
        answer_without("off");
    } else if (lane_is_busy(python())) {
        answer_without("busy");
    } else if (memento.blank) {
        answer(json_object());
    } else {
        memento.remembering = true;
        timer_start(&memento.patience, PATIENCE_MS, on_overdue);
        interpreter_tell(interpreter, "keep\n");
    }
    return 0;
}

static void on_updated(json_t *outcome)
{
    /* Python's variables are the snapshot's or the latest only if its interpreter was spared. */
    if (strstr(json_get_string(outcome, "ended", ""), python()->name))
        json_set_string(memento.recalled, "state", lane_interpreter(python()) ? "earlier" : "lost");
    json_object_update_new(outcome, memento.recalled);
    memento.recalled = NULL;
    answer(outcome);
}

static void on_revived(const char *losses)
{
    if (!memento.reviving)
        return;
    memento.reviving = false;
    timer_stop(&memento.patience);
    json_set_string(memento.recalled, "state", losses ? "rolled_back" : "lost");
    json_set_string(memento.recalled, "losses", losses ?: "");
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
    bool is_ours = streq(memento.snapshot, json_get_string(request->args, "snapshot", "-"));
    bool turns_back = is_ours && (memento.blank || memento.copy.process.pid > 0);
    memento.recalled = json_pack("{s:s}", "state", "kept");
    memento.reviving = turns_back;
    restored_stop_jobs(turns_back ? lane_interpreter(python()) : NULL);
    if (!turns_back) {
        restored_update_interpreters(on_updated);
    } else if (memento.blank) {
        lane_turn_back(python(), NULL, NULL);
        on_revived("");
    } else {
        timer_start(&memento.patience, REVIVAL_MS, on_revival_overdue);
        restored_add_revived(memento.copy.process.pid, &memento.mappings);
        lane_turn_back(python(), interpreter_revive(&memento.lineage, &memento.copy), on_revived);
    }
    freezer_set(false);
    return 0;
}
