#include "tools/context.h"

#include "policy/shares.h"
#include "sandbox/core/pause.h"
#include "tools/audit.h"
#include "tools/format/masks.h"
#include "tools/format/mount_notes.h"
#include "tools/format/network.h"

/* The guest agent may have replied already, and then delivers that reply's content again. */
static void return_reply(struct task *task)
{
    if (task->serial)
        sandbox_send_event(task->box, json_pack("{s:s, s:I}", "event", "undelivered", "serial",
                                                (json_int_t)task->serial));
    task->serial = 0;
}

/* Hands back the notices and output that this call's answer would have carried, for the next one.
 */
static void return_undelivered(struct task *task)
{
    struct client *client = client_of(task->call);
    if (task->earlier_default && !client->earlier_default)
        client->earlier_default = task->earlier_default;
    else
        free(task->earlier_default);
    if (task->restarted)
        task->box->notices.restarted = true;
    task->earlier_default = NULL;
    task->restarted = false;
    return_reply(task);
}

/* The next call may come before this one's work has wound down, so nothing waits for that. */
static void on_cancel(struct call *call)
{
    struct task *task = call->state;
    if (task->cancel)
        task->cancel(task->work);
    if (task->box)
        sandbox_cancel_lock(task->box, call);
    return_undelivered(task);
}

void task_describe_launch(struct call *call)
{
    struct sandbox *box = task_of(call)->box;
    json_t *passed_over = json_array(), *why;
    const char *name;
    json_object_foreach (box->choice.skipped, name, why) {
        json_array_append_new(passed_over, json_pack("{s:s, s:O}", "backend", name, "reason", why));
        call_note(call, "It runs on %s, as %s was passed over: %s", box->backend->name, name,
                  json_string_value(why));
    }
    json_set_string(call->facts, "backend", box->backend->name);
    json_object_set_new(call->facts, "passed_over", passed_over);
    json_set_string(call->facts, "network_enforced_by",
                    box->report.has_network ? "network_policy" : "namespace");
    if (box->report.has_network)
        call_note(call, NETWORK_UNCONFINED);
    if (box->report.sockets_unguarded) {
        json_set_flag(call->facts, "host_sockets_reachable", true);
        call_note(call,
                  "Weaker isolation: code can connect to a Unix socket that the host has in a "
                  "mount or under /usr. `sandpit doctor` names the remedy.");
    }
    box->notices.launch_is_described = true;
}

static void note_why_it_stopped(struct call *call, struct sandbox *box)
{
    const char *why = box->metadata->stopped_for;
    if (!why || json_object_get(call->facts, "error"))
        return;
    json_set_string(call->facts, "stopped_for", why);
    call_note(call, "%s%s", sandbox_is_live(box) ? "Earlier: " : "", why);
    if (sandbox_is_live(box))
        metadata_set(&box->metadata->stopped_for, NULL);
}

static void note_expired_files(struct call *call, struct sandbox *box)
{
    if (!box->metadata->files_expired)
        return;
    box->metadata->files_expired = false;
    json_set_flag(call->facts, "files_expired", true);
    call_note(call, "This sandbox is new. The files of an earlier one of this name have expired, "
                    "as it was unused for longer than its retention time (--retention).");
}

/* A restore goes on when its call is cancelled. */
static void keep_unreported_restore(struct call *call, const struct buffer *first_line)
{
    struct sandbox *box = task_of(call)->box;
    const char *state = json_get_string(call->facts, "state", NULL);
    if (!state || !streq(json_get_string(call->args, "action", ""), "restore"))
        return;
    free(box->notices.restore_text);
    box->notices.restore_text = xstrdup(buffer_text(first_line));
    if (!streq(state, "kept"))
        box->notices.restore_state = streq(state, "lost") ? "lost" : "rolled_back";
}

static void note_unreported_restore(struct call *call, struct sandbox *box)
{
    if (box->notices.restore_text)
        call_note(call, "A cancelled call took effect: %s", box->notices.restore_text);
    free(box->notices.restore_text);
    box->notices.restore_text = NULL;

    const char *state = json_get_string(call->facts, "state", NULL);
    if (!box->notices.restore_state || !state ||
        !streq(json_get_string(call->args, "language", ""), "python"))
        return;
    if (streq(state, "kept"))
        json_set_string(call->facts, "state", box->notices.restore_state);
    box->notices.restore_state = NULL;
}

/* Each of these is told once, so only in an answer that will be read. */
static void note_news(struct call *call, struct sandbox *box)
{
    note_why_it_stopped(call, box);
    note_expired_files(call, box);
    note_unreported_restore(call, box);
    if (sandbox_was_set_up(box) && box->notices.from_backend) {
        call_note(call, "%s", box->notices.from_backend);
        box->notices.from_backend = NULL;
    }
    if (sandbox_was_set_up(box) && !box->notices.launch_is_described &&
        (json_object_size(box->choice.skipped) > 0 || box->report.has_network ||
         box->report.sockets_unguarded))
        task_describe_launch(call);
}

static void note_sandbox(struct call *call, const struct buffer *first_line)
{
    struct task *task = task_of(call);
    struct sandbox *box = task->box;
    bool has_failed = json_object_get(call->facts, "error");
    if (box->notices.is_over_quota && !has_failed)
        call_note(call, "The sandbox was stopped. %s", box->stop_error.message);
    if (has_failed)
        return_reply(task);
    if (call_is_heard(call)) {
        note_news(call, box);
    } else {
        keep_unreported_restore(call, first_line);
        return_undelivered(task);
    }
    if (box->is_new && (box->metadata->is_temporary ||
                        (!sandbox_was_set_up(box) && box->stop_reason == STOP_RESUMABLE)))
        json_object_del(call->facts, "sandbox_id"); /* it never came to be */
}

static void before_answer(struct call *call, struct buffer *first_line, struct buffer *body)
{
    auto_free struct task *task = call->state;
    sandbox_remove_hook(&task->launch_watcher);
    if (task->box)
        note_sandbox(call, first_line);
    masks_apply(call, first_line, body);
    journal_end(call);
    json_decref(task->masks);
    json_decref(task->masked_facts);
    free(task->earlier_default);
    if (task->box)
        sandbox_release(task->box);
}

struct task *task_start(struct call *call, tool_fn *run)
{
    struct task *task = xmalloc(sizeof *task);
    *task =
        (struct task){ .call = call, .run = run, .began_ns = uv_hrtime(), .masks = json_object() };
    call->state = task;
    call->cancel = on_cancel;
    call->before_answer = before_answer;
    call->only_waits = run == tool_wait_process && !json_object_get(call->args, "stdin") &&
                       !json_get_flag(call->args, "close_stdin");
    return task;
}

struct task *task_of(struct call *call)
{
    return call->state;
}

static void offer_earlier_default(struct call *call)
{
    char *earlier = task_of(call)->earlier_default = client_of(call)->earlier_default;
    client_of(call)->earlier_default = NULL;
    if (!earlier)
        return;
    json_set_string(call->facts, "earlier_sandbox", earlier);
    call_note(call,
              "This sandbox is new and empty. An earlier one from this folder left files; to "
              "resume it, pass sandbox_id '%s', or call create_sandbox with that name.",
              earlier);
}

static void on_launch_progress(struct sandbox_hook *watcher, struct sandbox *box)
{
    const char *line = sandbox_progress(box);
    task_progress(container_of(watcher, struct task, launch_watcher)->call, line, strlen(line));
}

void task_attach(struct call *call, struct sandbox *box)
{
    struct task *task = task_of(call);
    task->box = box;
    task->restarted = box->notices.restarted;
    box->notices.restarted = false;
    meter_count_call(box);
    sandbox_hold(box);
    mount_notes_attach(call);
    sandbox_add_hook(box, HOOK_PROGRESS, &task->launch_watcher, on_launch_progress);

    json_set_string(call->facts, "sandbox_id", box->id);
    tool_fn *tool = task->run;
    if (tool != tool_pause)
        sandbox_wake(box);
    bool names_it_anyway = tool == tool_create_sandbox || tool == tool_pause;
    if (!names_it_anyway && client_has_others(client_of(call), box))
        call_note(call, "Sandbox: %s", sandbox_label(box));
    if (task->restarted) {
        json_set_flag(call->facts, "restarted", true);
        call_note(call, "The sandbox had stopped and was restarted: its files are here, but "
                        "variables and servers are gone.");
    }
    for (size_t i = 0; task->restarted && i < json_array_size(box->dropped_mounts); i++)
        call_note(call, "%s is no longer mounted: it is gone, or this server does not share it.",
                  json_string_value(json_array_get(box->dropped_mounts, i)));
    if (call_is_heard(call))
        offer_earlier_default(call);
}

struct sandbox *task_open_sandbox(struct call *call, bool create_default, struct error *err)
{
    const char *wanted = json_get_string(call->args, "sandbox_id", NULL);
    struct sandbox *box = wanted ? client_resume(client_of(call), wanted, false, err)
                                 : client_default(client_of(call), create_default, err);
    if (box)
        task_attach(call, box);
    return box;
}

int task_restart_sandbox(struct call *call, struct error *err)
{
    struct task *task = task_of(call);
    struct sandbox *stopped = task->box;
    struct sandbox *box = client_resume(client_of(call), stopped->id, false, err);
    if (!box)
        return -1;
    sandbox_remove_hook(&task->launch_watcher);
    return_undelivered(task);
    buffer_truncate(&call->notes, 0);
    task_attach(call, box);
    sandbox_release(stopped);
    return 0;
}

void task_on_cancel(struct call *call, void (*cancel)(void *work), void *work)
{
    task_of(call)->cancel = cancel;
    task_of(call)->work = work;
}

void task_progress(void *call, const char *line, size_t length)
{
    auto_buffer struct buffer text = { 0 };
    buffer_append(&text, line, length);
    redact_buffer(redactor_of(call), &text, SEARCH_CUT, NULL);
    call_progress(call, buffer_text(&text), text.length);
}

static void cancel_transfer(void *transfer)
{
    transfer_cancel(transfer);
}

void task_transfer(struct call *call, struct transfer_spec *spec)
{
    if (!spec->ctx) {
        spec->progress = task_progress;
        spec->ctx = call;
    }
    task_on_cancel(call, cancel_transfer, transfer_start(task_of(call)->box, spec));
}

static void cancel_request(void *request)
{
    request_cancel(request);
}

void task_request(struct call *call, struct request_spec *spec)
{
    static uint64_t last_serial;
    struct task *task = task_of(call);
    task->serial = ++last_serial;
    json_set_count(spec->args, "serial", task->serial);
    spec->ctx = call;
    spec->timeout_ms += REQUEST_TIMEOUT_MS;
    task_on_cancel(call, cancel_request, sandbox_request(task->box, spec));
}

void task_fail_violation(struct call *call, const char *what)
{
    struct error err;
    sandbox_kill_for_violation(task_of(call)->box, what, &err);
    call_fail(call, &err);
}

void task_pass_argument(const struct call *call, json_t *args, const char *name)
{
    json_t *value = json_object_get(call->args, name);
    if (value)
        json_object_set(args, name, value);
}

void task_append_argument(const struct call *call, struct buffer *into, const char *name)
{
    json_t *value = json_object_get(call->args, name);
    buffer_append(into, json_string_value(value), json_string_length(value));
}

void task_describe_shares(struct call *call)
{
    const struct policy *policy = client_of(call)->manager->options.policy;
    auto_buffer struct buffer list = { 0 };
    shares_list(policy, &list);
    json_object_set_new(call->facts, "shares", shares_describe(policy));
    if (list.length > 0)
        call_note(call, "Shared host folders, for copy_files, repo and mounts: %s.", list.data);
}
