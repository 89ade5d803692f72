/* A fork saves a snapshot that has no name, and fills each child from it. The parent runs again as
 * soon as that is saved. */
#include "api/fork.h"

#include "api/core/operation_private.h"
#include "sandbox/core/idle.h"
#include "sandbox/core/stop.h"
#include "sandbox/start.h"
#include "sandbox/usage/disk_quota.h"

struct child {
    struct fork *fork;
    struct sandbox *box;
    struct snapshot_fill_result fill;
};

struct fork {
    struct operation *op;
    size_t wanted, unfinished;
    struct child children[MAX_FORKS];
    struct fork_result result;
    struct error err; /* the first */
    api_fork_cb *done;
    void *ctx;
};

static void delete_children(void *work)
{
    struct fork *fork = work;
    for (size_t i = 0; i < fork->result.count; i++)
        sandbox_stop(fork->children[i].box, STOP_DELETE);
}

/* Called once for each child, and once for the loop that starts them. */
static void count_down(struct fork *fork, const struct error *err)
{
    if (err && !fork->err.code) {
        error_set(&fork->err, err->code, "No fork was made. %.900s", err->message);
        fork->unfinished++; /* a stop can call back */
        delete_children(fork);
        fork->unfinished--;
    }
    if (--fork->unfinished > 0)
        return;
    operation_on_cancel(fork->op, NULL, NULL);
    for (size_t i = 0; i < fork->result.count; i++) {
        if (i == 0 || !fork->children[i].fill.has_variables)
            fork->result.fill = fork->children[i].fill;
        sandbox_release(fork->children[i].box);
    }
    fork->done(fork->ctx, &fork->result, fork->err.code ? &fork->err : NULL);
    free(fork);
}

static void on_child_ready(void *ctx, const struct error *err)
{
    count_down(((struct child *)ctx)->fork, err);
}

static void cancel(void *work)
{
    struct fork *fork = work;
    fork->unfinished++;
    count_down(fork, &error_cancelled);
}

static json_t *read_only_mounts(const json_t *mounts)
{
    json_t *kept = json_array();
    for (size_t i = 0; i < json_array_size(mounts); i++)
        if (!json_get_flag(json_array_get(mounts, i), "writable"))
            json_array_append_new(kept, json_deep_copy(json_array_get(mounts, i)));
    return kept;
}

static struct sandbox_metadata *inherit_settings(const struct sandbox_metadata *parent)
{
    struct sandbox_metadata *settings = metadata_new();
    metadata_set(&settings->backend, parent->backend);
    metadata_set(&settings->image, parent->image);
    metadata_set(&settings->gpu, parent->gpu);
    settings->idle_timeout_ms = parent->idle_timeout_ms;
    settings->memory_mb = parent->memory_mb;
    settings->disk_mb = parent->disk_mb;
    settings->cpus = parent->cpus;
    settings->env = json_copy(parent->env);
    settings->labels = json_copy(parent->labels);
    settings->e2b = json_deep_copy(parent->e2b);
    settings->deadline_ms = parent->deadline_ms;
    settings->pauses_at_deadline = parent->pauses_at_deadline;
    settings->allow_hosts = json_copy(parent->allow_hosts);
    settings->mounts = read_only_mounts(parent->mounts);
    settings->masks_shown = json_copy(parent->masks_shown); /* the model may send one to a child */
    settings->recent_snapshots = json_incref(parent->recent_snapshots);
    return settings;
}

static int start_child(struct fork *fork, struct snapshot *snapshot, struct error *err)
{
    auto_metadata struct sandbox_metadata *settings =
        inherit_settings(sandbox_metadata(fork->op->box));
    snapshot_fill_prepare(snapshot, settings);
    struct sandbox *box = client_create(fork->op->client, settings, err);
    if (!box)
        return -1;
    struct child *child = &fork->children[fork->result.count];
    *child = (struct child){ .fork = fork, .box = box };
    memcpy(fork->result.ids[fork->result.count++], sandbox_id(box), ID_SIZE);
    fork->unfinished++;
    sandbox_hold(box);
    sandbox_notices(box)->launch_is_described = true; /* it is as its parent's */
    sandbox_begin_filling(box);
    sandbox_when_ready(box, on_child_ready, child);
    snapshot_fill(box, snapshot, &child->fill);
    return 0;
}

static void on_saved(void *ctx, const struct snapshot_result *saved, const struct error *err)
{
    struct fork *fork = ctx;
    struct error failure;
    err = err ?: fork->op->is_cancelled ? &error_cancelled : NULL;
    if (!err && disk_quota_require(fork->op->manager, fork->op->client->principal,
                                   fork->wanted * sandbox_metadata(fork->op->box)->disk_bytes,
                                   &failure) < 0)
        err = &failure;
    if (!err) {
        fork->result.parent = sandbox_id(fork->op->box);
        fork->result.checkpoint = saved->checkpoint.outcome;
        fork->result.mounts = saved->mounts;
        fork->result.mount_count = saved->mount_count;
        snapshot_fill_keep_fork(fork->op->box, saved->snapshot);
        operation_on_cancel(fork->op, cancel, fork);
    }
    while (!err && !fork->err.code && fork->result.count < fork->wanted)
        if (start_child(fork, saved->snapshot, &failure) < 0)
            err = &failure;
    count_down(fork, err);
}

/* Creating the children would fail too, but only after the work of saving. */
static int check_room(const struct manager *manager, size_t count, struct error *err)
{
    size_t running = manager_running_count(manager), most = manager->options.max_sandboxes;
    if (running + count <= most)
        return 0;
    return fail(err, ERR_LIMIT,
                "No fork was made: %zu sandboxes are running, and the server's --max-sandboxes is "
                "%zu. Ask for fewer, or kill some from list_sandboxes.",
                running, most);
}

void api_fork(struct operation *op, size_t count, api_fork_cb *done, void *ctx)
{
    struct error err;
    count = MIN(count, MAX_FORKS);
    if (check_room(op->manager, count, &err) < 0) {
        done(ctx, NULL, &err);
        return;
    }
    struct fork *fork = xmalloc(sizeof *fork);
    *fork = (struct fork){ .op = op, .wanted = count, .unfinished = 1, .done = done, .ctx = ctx };
    snapshot_save_for_fork(op, on_saved, fork);
}
