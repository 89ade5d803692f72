#include "sandbox/launch.h"

#include "sandbox/files/mount_watch.h"
#include "sandbox/files/mounts.h"
#include "sandbox/image_select.h"

/* A ceiling may have been lowered since the sandbox was made. */
static struct limits limits_of(const struct sandbox *box)
{
    struct limits limits = box->manager->options.limits;
    limits.memory_mb = MIN(json_get_count(box->record, "memory_mb", UINT64_MAX), limits.memory_mb);
    limits.disk_mb = MIN(json_get_count(box->record, "disk_mb", UINT64_MAX), limits.disk_mb);
    double cpus = json_get_number(box->record, "cpus", limits.cpus);
    limits.cpus = limits.cpus > 0 ? MIN(cpus, limits.cpus) : cpus;
    return limits;
}

/* How much of the path no sandbox can change. */
static size_t fixed_length(const struct policy *policy, const char *host_path)
{
    size_t length = strlen(host_path);
    for (const struct share *share = policy->shares; share != policy->shares + policy->share_count;
         share++)
        if (share->writable && path_is_within(host_path, share->path))
            length = MIN(length, strlen(share->path));
    return length;
}

static void on_progress(void *ctx, const char *line)
{
    struct sandbox *box = ctx;
    struct launch_watcher *watcher;
    LIST_FOREACH (watcher, &box->launch_watchers, link)
        watcher->progress(watcher, line);
}

/* The record has the reason, as the next result may come after a restart. */
static void on_ending(void *ctx, const struct error *why, bool can_save)
{
    struct sandbox *box = ctx;
    bool is_running = box->stop_reason == STOP_NONE;
    if (is_running) {
        log_line("%s: %s", box->id, why->message);
        json_set_string(box->record, "stopped_for", why->message);
    }
    if (!can_save)
        sandbox_stop_at_once(box, why);
    else if (is_running)
        sandbox_stop_for(box, why);
}

void launch_plan(struct sandbox *box)
{
    struct manager *manager = box->manager;
    box->dropped_mounts = json_array();
    box->mounts =
        mounts_for_launch(manager, json_object_get(box->record, "mounts"), box->dropped_mounts);

    size_t count = json_array_size(box->mounts);
    struct mount *mounts = xmalloc(count * sizeof *mounts);
    for (size_t i = 0; i < count; i++) {
        const json_t *mount = json_array_get(box->mounts, i);
        const char *host_path = json_get_string(mount, "host_path", "");
        mounts[i] = (struct mount){ host_path, json_get_string(mount, "path", ""),
                                    json_get_flag(mount, "writable"),
                                    fixed_length(manager->options.policy, host_path) };
    }
    box->spec = (struct launch_spec){
        .host = &manager->host,
        .id = box->id,
        .is_new = box->is_new,
        .files = store_files_path(&manager->store, box->id),
        .mounts = mounts,
        .mount_count = count,
        .limits = limits_of(box),
        .gpu = manager->options.allow_gpu ? json_get_string(box->record, "gpu", NULL) : NULL,
        .report = &box->report,
        .progress = on_progress,
        .ending = on_ending,
    };
    mount_watch_open(box);
}

void launch_clear(struct sandbox *box)
{
    mount_watch_close(box);
    json_decref(box->mounts);
    json_decref(box->dropped_mounts);
    choice_clear(&box->choice);
    free((void *)box->spec.files);
    free((void *)box->spec.mounts);
    free(box->image);
    free(box->verified_image);
    free(box->report.verified);
}

bool launch_describe(const struct sandbox *box, json_t *record)
{
    bool is_news = !streq(json_get_string(record, "backend", ""), box->backend->name) ||
                   (box->spec.image && !json_object_get(record, "image"));
    is_news |= json_object_del(record, "left_empty") == 0;
    json_set_string(record, "backend", box->backend->name);
    if (box->spec.image && box->is_launched) /* until then, it would count as asked for */
        json_set_string(record, "image", box->image);
    return is_news;
}

static void save_description(struct sandbox *box)
{
    if (!box->is_spare && box->stored.record && launch_describe(box, box->record))
        store_save_or_log(&box->stored);
}

static void on_cleared_away(void *box)
{
    launch_start(box);
}

/* Nothing has reached an agent yet, so the requests that wait can go to another. */
static void fall_back(struct sandbox *box, struct error err)
{
    const struct backend *failed = box->backend, *next = NULL;
    struct error why = err;
    if (box->is_new)
        next = choice_next(&box->choice, box->manager, box->record, &err);
    if (!next) {
        sandbox_stop_at_once(box, &err);
        return;
    }
    auto_free char *reason = xasprintf("%s: %s", failed->name, why.message);
    sandbox_log(box, "passed_over", reason);
    box->backend = next;
    meter_move(box);
    save_description(box);

    struct instance *instance = box->instance;
    box->instance = NULL;
    failed->destroy(instance, on_cleared_away, box);
}

static void on_launched(void *ctx, int stream, const struct error *err)
{
    struct sandbox *box = ctx;
    choice_note_launch(&box->choice, box->manager, &box->spec, err);
    if (err) {
        fall_back(box, *err);
        return;
    }
    box->is_launched = true;
    box->report.isolation = box->report.isolation ?: box->backend->capabilities.isolation;
    box->spec.limits.memory_mb = box->report.memory_mb ?: box->spec.limits.memory_mb;
    save_description(box);
    agent_attach(box->agent, stream, box->report.lease_ms / 3);
}

static void start_instance(struct sandbox *box, const struct backend *driver, launch_cb *done)
{
    box->spec.image = box->verified_image ?: box->image;
    box->report = (struct launch_report){ 0 };
    box->driver = driver;
    box->instance = driver->launch(box->manager->loop, &box->spec, done, box);
}

static void on_inspector_gone(void *ctx)
{
    struct sandbox *box = ctx;
    if (box->agent)
        start_instance(box, box->backend, on_launched);
    else
        sandbox_on_destroyed(box);
}

/* A refusal is no reason to try the next back end. */
static void on_inspected(void *ctx, int stream, const struct error *err)
{
    struct sandbox *box = ctx;
    struct instance *instance = box->instance;
    if (err) {
        sandbox_stop_at_once(box, err);
        return;
    }
    box->verified_image = box->report.verified;
    box->report.verified = NULL;
    box->instance = NULL;
    image_inspector.destroy(instance, on_inspector_gone, box);
}

static void choose_image(struct sandbox *box)
{
    const char *operators = box->manager->options.image;
    const char *image = images_choose(box->manager, box->backend, box->record, box->is_new);
    free(box->image);
    free(box->verified_image);
    box->image = image ? xstrdup(image) : NULL;
    box->verified_image = NULL;
    box->spec.has_operators_image = image && streq(image, operators ?: "");
    box->spec.has_callers_image = image && !streq(image, operators ?: box->backend->default_image ?: "");
}

void launch_start(struct sandbox *box)
{
    if (!box->agent) { /* it was stopped while it waited for another instance to go */
        sandbox_on_destroyed(box);
        return;
    }
    box->spec.backend = box->backend;
    choose_image(box);
    if (box->image && image_policy_has_rules(&box->manager->host.image_rules))
        start_instance(box, &image_inspector, on_inspected);
    else
        start_instance(box, box->backend, on_launched);
}

void launch_watch(struct sandbox *box, struct launch_watcher *watcher,
                  void (*progress)(struct launch_watcher *, const char *line))
{
    watcher->progress = progress;
    LIST_INSERT_HEAD(&box->launch_watchers, watcher, link);
}

void launch_unwatch(struct launch_watcher *watcher)
{
    if (watcher->progress)
        LIST_REMOVE(watcher, link);
    watcher->progress = NULL;
}
