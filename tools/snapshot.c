/* Other calls to the sandbox wait meanwhile, and its processes are frozen, so that the files and
 * Python's variables are those of one moment. */
#include "tools/snapshot.h"

#include <inttypes.h>
#include <stdio.h>

#include "os/fd.h"
#include "sandbox/core/pause.h"
#include "sandbox/daemons.h"
#include "store/snapshots.h"

#define MAX_HANDLES_TEXT 600

struct work {
    struct call *call;
    struct sandbox *box;
    char *name;
    char id[ID_SIZE]; /* of the snapshot */
    uint64_t bytes;
    bool saving;

    struct snapshot_draft *draft;  /* of a save, until it is committed */
    const char *without_variables; /* why the snapshot has none, or NULL */

    int file;             /* of a restore */
    struct error failure; /* of its transfer */
};

static int check_name(const char *name, struct error *err)
{
    if (store_name_is_valid(name))
        return 0;
    return fail(err, ERR_INVALID_ARGUMENT, "'%.80s' cannot be a snapshot's name. " STORE_NAME_RULE,
                name);
}

/* Lets the sandbox go on, and frees the work. Returns its call, to be answered. */
static struct call *finish(struct work *work)
{
    struct call *call = work->call;
    struct manager *manager = work->box->manager;
    if (*work->name)
        json_set_string(work->call->facts, "name", work->name);
    snapshot_abandon(work->draft);
    closep(&work->file);
    gc_empty_trash(&manager->gc);
    free(work->name);
    sandbox_set_frozen(work->box, false, NULL, NULL);
    sandbox_unlock(work->box);
    free(work);
    return call;
}

static void ask_agent(struct work *work, const char *op, reply_cb *done)
{
    json_t *args = json_pack("{s:s}", "snapshot", work->failure.code ? "-" : work->id);
    sandbox_request(
        work->box,
        &(struct request_spec){
            .op = op, .args = args, .timeout_ms = REQUEST_TIMEOUT_MS, .done = done, .ctx = work });
}

static struct call *finish_with_size(struct work *work)
{
    const struct launch_spec *spec = &work->box->spec;
    for (const struct mount *mount = spec->mounts; mount < spec->mounts + spec->mount_count;
         mount++)
        if (mount->writable)
            call_note(work->call,
                      "Warning: %s is a host folder, which snapshots leave out: changes there "
                      "cannot be undone.",
                      mount->path);
    json_set_count(work->call->facts, "bytes", work->bytes);
    return finish(work);
}

static void on_committed(void *ctx, uint64_t bytes, const struct error *err)
{
    struct work *work = ctx;
    struct sandbox *box = work->box;
    if (err) {
        call_fail(finish(work), err);
        return;
    }
    work->bytes = bytes;
    metadata_set(&box->metadata->snapshot, work->name);
    sandbox_save_metadata(box);

    const char *without = work->without_variables;
    struct call *call = finish_with_size(work);
    json_set_string(call->facts, "state", "kept");
    json_set_flag(call->facts, "variables", !without);
    if (without)
        call_note(call, "Python's variables are not in it, as %s.", without);
    call_succeed(call, NULL,
                 "Saved snapshot '%s' (%" PRIu64 " bytes) of /workspace and the home folder%s.",
                 json_get_string(call->facts, "name", ""), json_get_count(call->facts, "bytes", 0),
                 without ? "" : ", and Python's variables until the next save");
}

static void on_received(void *ctx, json_t *written, json_t *clone, const struct error *err)
{
    struct work *work = ctx;
    struct sandbox *box = work->box;
    task_on_cancel(work->call, NULL, NULL);
    if (err || !sandbox_is_live(box)) {
        struct error why = err ? *err : box->stop_error;
        call_fail(finish(work), &why);
        return;
    }
    snapshot_commit(work->draft, box->manager->loop, on_committed, work);
    work->draft = NULL;
}

static void note_stopped(struct call *call, const json_t *reply)
{
    json_t *stopped = processes_decode(task_of(call)->box, json_object_get(reply, "stopped"),
                                       task_of(call)->masks);
    uint64_t count = json_get_count(reply, "stopped_count", 0);
    if (json_array_size(stopped) > 0)
        call_note(call, "Stopped these, as their jobs were using files that the restore replaced. "
                        "Start again any that you need:");
    json_t *process;
    size_t i;
    json_array_foreach (stopped, i, process) {
        auto_buffer struct buffer line = { 0 };
        process_describe(process, &line);
        call_note(call, "  %s", line.data);
        json_object_del(process, "process_id");
    }
    if (count > json_array_size(stopped))
        call_note(call, "  and %" PRIu64 " more", count - json_array_size(stopped));
    json_object_set_new(call->facts, "stopped", stopped);
}

static void note_interpreters(struct call *call, const json_t *reply)
{
    const char *closed = json_get_string(reply, "closed", ""),
               *ended = json_get_string(reply, "ended", "");
    if (*closed)
        call_note(call, "Interpreters' handles on these files were closed; open them again: %.*s.",
                  MAX_HANDLES_TEXT, closed);
    if (*ended)
        call_note(call,
                  "Interpreters that could not let go of replaced files were ended: %.100s. The "
                  "next call in each says what became of its variables.",
                  ended);
}

static void on_recalled(void *ctx, json_t *reply, const struct buffer *body,
                        const struct error *err)
{
    struct work *work = ctx;
    note_stopped(work->call, reply);
    note_interpreters(work->call, reply);
    if (work->failure.code) {
        struct error failure = work->failure;
        call_fail(finish(work), &failure);
        return;
    }

    const char *state = json_get_string(reply, "state", "lost"),
               *losses = json_get_string(reply, "losses", "");
    const char *fate = "Python's variables were lost, and the next call starts afresh.";
    if (streq(state, "rolled_back"))
        fate = "Python's variables were rolled back too; other languages' were not.";
    else if (streq(state, "kept"))
        fate = "Variables were not turned back: only the latest save keeps a copy of them, for as "
               "long as the sandbox runs and has memory for it.";
    else if (streq(state, "earlier")) {
        fate = "Python's cell was ended, and its variables went back to an earlier call's.";
        state = "rolled_back";
    } else
        state = "lost";

    struct call *call = finish_with_size(work);
    json_set_string(call->facts, "state", state);
    if (*losses)
        call_note(call, "These did not come back: %.600s.", losses);
    call_succeed(call, NULL, "Restored /workspace and the home folder from snapshot '%s'. %s",
                 json_get_string(call->facts, "name", ""), fate);
}

/* Also after a failure, which may have replaced some of the files that processes hold. */
static void on_restored(void *ctx, json_t *written, json_t *clone, const struct error *err)
{
    struct work *work = ctx;
    if (err)
        work->failure = *err;
    ask_agent(work, "recall", on_recalled);
}

static struct transfer_spec transfer_of(const char *op, int file)
{
    return (struct transfer_spec){
        .job = json_pack("{s:s}", "kind", op), .op = op, .args = json_object(), .file = file
    };
}

static void on_frozen(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    struct work *work = ctx;
    if (err || !work->call->sink) {
        call_fail(finish(work),
                  err ?: &(struct error){ ERR_UNAVAILABLE, "Cancelled by the client." });
        return;
    }
    struct transfer_spec spec = work->saving ? transfer_of("save", snapshot_draft_fd(work->draft))
                                             : transfer_of("restore", work->file);
    json_set_flag(spec.args, "replaces", !work->saving);
    spec.done = work->saving ? on_received : on_restored;
    spec.ctx = work;
    task_transfer(work->call, &spec);
    if (!work->saving) /* the swap would go on regardless, under the calls that come next */
        task_on_cancel(work->call, NULL, NULL);
}

static void on_remembered(void *ctx, json_t *reply, const struct buffer *body,
                          const struct error *err)
{
    struct work *work = ctx;
    const char *why = err ? "failed" : json_get_string(reply, "without", NULL);
    if (why && streq(why, "off"))
        work->without_variables = "the server has --no-standby";
    else if (why)
        work->without_variables =
            streq(why, "busy") ? "a cell was running" : "the interpreter could not be copied";
    sandbox_set_frozen(work->box, true, on_frozen, work);
}

static int begin_save(struct work *work, struct error *err)
{
    struct sandbox *box = work->box;
    id_generate(work->id, "");
    work->draft = snapshot_begin(&box->manager->store, &box->dir, work->name, work->id, err);
    return work->draft ? 0 : -1;
}

static int begin_restore(struct work *work, struct error *err)
{
    struct sandbox *box = work->box;
    const struct store *store = &box->manager->store;
    json_auto_t *manifest =
        json_object_get(work->call->args, "name")
            ? snapshot_open(store, client_of(work->call)->principal, work->name, &work->file, err)
            : snapshot_open_latest(store, &box->dir, &work->file, err);
    if (!manifest)
        return -1;
    const char *owner = json_get_string(manifest, "sandbox_id", "");
    if (!streq(owner, box->id))
        call_note(work->call, "Snapshot '%s' was saved by another sandbox, %s.", work->name, owner);
    snprintf(work->id, sizeof work->id, "%s", json_get_string(manifest, "id", ""));
    work->bytes = json_get_count(manifest, "bytes", 0) + SNAPSHOT_MANIFEST_SIZE;
    return 0;
}

static void on_ready(void *ctx, const struct error *err)
{
    struct call *call = ctx;
    if (err) {
        call_fail(call, err);
        return;
    }
    struct sandbox *box = task_of(call)->box;
    bool saving = streq(json_get_string(call->args, "action", ""), "save");
    const char *usual = saving ? box->id : box->metadata->snapshot ?: "";

    struct error failure;
    struct work *work = xmalloc(sizeof *work);
    *work = (struct work){ .call = call,
                           .box = box,
                           .name = xstrdup(json_get_string(call->args, "name", usual)),
                           .saving = saving,
                           .file = -1 };
    sandbox_wake(box);
    if ((saving ? begin_save(work, &failure) : begin_restore(work, &failure)) < 0)
        call_fail(finish(work), &failure);
    else if (saving)
        ask_agent(work, "remember", on_remembered);
    else
        sandbox_set_frozen(box, true, on_frozen, work);
}

static int delete_named(struct call *call, const char *name, struct error *err)
{
    struct client *client = client_of(call);
    if (!name)
        return fail(err, ERR_INVALID_ARGUMENT,
                    "Pass the name of the snapshot to delete, from list_sandboxes.");
    if (snapshot_delete(&client->manager->store, client->principal, name, err) < 0)
        return -1;
    gc_empty_trash(&client->manager->gc);
    json_set_string(call->facts, "name", name);
    call_succeed(call, NULL, "Deleted snapshot '%s'.", name);
    return 0;
}

static int start(struct call *call, struct error *err)
{
    const char *name = json_get_string(call->args, "name", NULL);
    if (name && check_name(name, err) < 0)
        return -1;
    if (streq(json_get_string(call->args, "action", ""), "delete"))
        return delete_named(call, name, err);
    struct sandbox *box = task_open_sandbox(call, true, err);
    if (!box)
        return -1;
    sandbox_lock(box, on_ready, call);
    return 0;
}

void tool_snapshot(struct call *call, struct sandbox *box)
{
    struct error err;
    if (start(call, &err) < 0)
        call_fail(call, &err);
}

int snapshot_check_source(const struct call *call, struct error *err)
{
    const struct client *client = client_of(call);
    const char *name = json_get_string(call->args, "from_snapshot", "");
    int fd = -1;
    if (check_name(name, err) == 0)
        json_decref(snapshot_open(&client->manager->store, client->principal, name, &fd, err));
    return fd;
}

static void on_filled(void *ctx, json_t *written, json_t *clone, const struct error *err)
{
    struct call *call = ctx;
    task_on_cancel(call, NULL, NULL);
    if (!err)
        call_note(call, "It has the files of snapshot '%s'.",
                  json_get_string(call->args, "from_snapshot", ""));
    sandbox_end_filling(task_of(call)->box, err);
}

struct filling {
    struct call *call;
    int file;
};

static void on_set_up(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    auto_free struct filling *filling = ctx;
    auto_fd int file = filling->file;
    if (err) {
        on_filled(filling->call, NULL, NULL, err);
        return;
    }
    struct transfer_spec spec = transfer_of("restore", file);
    spec.done = on_filled;
    task_transfer(filling->call, &spec);
}

void snapshot_fill(struct call *call, int fd, ready_cb *done)
{
    struct sandbox *box = task_of(call)->box;
    struct filling *filling = xmalloc(sizeof *filling);
    *filling = (struct filling){ call, fd };
    sandbox_begin_filling(box);
    sandbox_when_ready(box, done, call);
    /* Any request would do: unlike a tunnel, it cannot overtake the agent's set-up. */
    sandbox_set_frozen(box, false, on_set_up, filling);
}
