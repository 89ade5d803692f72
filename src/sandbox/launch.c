#include "sandbox/launch.h"

#include "sandbox/backend_select.h"
#include "sandbox/core/sandbox_private.h"
#include "sandbox/core/stop.h"
#include "sandbox/files/git_mounts.h"
#include "sandbox/files/mount_watch.h"
#include "sandbox/files/mounts.h"
#include "sandbox/image_select.h"
#include "sandbox/start_images.h"
#include "sandbox/usage/meter.h"
#include "store/shared_parts.h"

/* The operator may have lowered a ceiling since the sandbox was made. */
static struct limits limits_of(const struct sandbox *box)
{
    const struct sandbox_metadata *asked = box->metadata;
    struct limits limits = box->manager->options.limits;
    if (asked->memory_mb > 0)
        limits.memory_mb = MIN(asked->memory_mb, limits.memory_mb);
    if (asked->disk_mb > 0)
        limits.disk_mb = MIN(asked->disk_mb, limits.disk_mb);
    if (asked->cpus > 0)
        limits.cpus = limits.cpus > 0 ? MIN(asked->cpus, limits.cpus) : asked->cpus;
    return limits;
}

/* The length of the part of the path that no sandbox can change. */
static size_t fixed_length(const struct policy *policy, const char *host_path)
{
    size_t length = strlen(host_path);
    for (size_t i = 0; i < policy->share_count; i++)
        if (policy->shares[i].writable && path_is_within(host_path, policy->shares[i].path))
            length = MIN(length, strlen(policy->shares[i].path));
    return length;
}

static void on_progress(void *box, const char *line)
{
    sandbox_report_progress(box, line);
}

/* The reason goes into the metadata, as the next result may come after a restart. */
static void on_ending(void *ctx, const struct error *why, bool can_save)
{
    struct sandbox *box = ctx;
    bool is_live = sandbox_is_live(box);
    if (is_live) {
        log_line("%s: %s", box->id, why->message);
        metadata_set(&box->metadata->stopped_for, why->message);
    }
    if (!can_save || box->is_saving_variables)
        sandbox_abort(box, why);
    else if (is_live)
        sandbox_stop_with_error(box, why);
}

/* Takes ownership of `list`. */
static void set_mounts(struct sandbox *box, json_t *list)
{
    json_decref(box->mounts);
    box->mounts = list;
    size_t count = json_array_size(box->mounts);
    struct mount *mounts = xmalloc(count * sizeof *mounts);
    for (size_t i = 0; i < count; i++) {
        const json_t *mount = json_array_get(box->mounts, i);
        const char *host_path = json_get_string(mount, "host_path", "");
        mounts[i] = (struct mount){ host_path, json_get_string(mount, "path", ""),
                                    json_get_flag(mount, "writable"),
                                    fixed_length(box->manager->options.policy, host_path),
                                    json_get_string(mount, "git_warning", NULL) };
    }
    free((void *)box->spec.mounts);
    box->spec.mounts = mounts;
    box->spec.mount_count = count;
}

void launch_plan(struct sandbox *box)
{
    struct manager *manager = box->manager;
    box->spec = (struct launch_spec){
        .host = &manager->host,
        .id = box->id,
        .is_new = box->is_new,
        .files = store_files_path(&manager->store, box->id),
        .limits = limits_of(box),
        .gpu = manager->options.allow_gpu ? box->metadata->gpu : NULL,
        .has_user_home = manager->options.serves_e2b || box->metadata->e2b,
        .report = &box->report,
        .progress = on_progress,
        .ending = on_ending,
    };
    box->spec.start_images = start_images_directory(box);
    box->dropped_mounts = json_array();
    set_mounts(box, mounts_for_launch(manager, box->metadata->mounts, box->dropped_mounts));
}

void launch_clear(struct sandbox *box)
{
    mount_watch_close(box);
    json_decref(box->mounts);
    json_decref(box->dropped_mounts);
    backend_choice_clear(&box->choice);
    free((void *)box->spec.files);
    free((void *)box->spec.start_images);
    free((void *)box->spec.mounts);
    for (size_t i = 0; i < SHARED_PARTS; i++)
        free((void *)box->spec.shared[i]);
    free(box->image);
    free(box->verified_image);
    free(box->report.verified);
}

bool launch_update_metadata(const struct sandbox *box, struct sandbox_metadata *metadata)
{
    bool is_changed = !streq(metadata->backend ?: "", box->backend->name) ||
                      (box->spec.image && !metadata->image) || metadata->left_empty;
    metadata->left_empty = false;
    metadata_set(&metadata->backend, box->backend->name);
    /* Before the launch, a fallback would take this image for one that the caller had asked for. */
    if (box->spec.image && sandbox_was_launched(box))
        metadata_set(&metadata->image, box->image);
    return is_changed;
}

static void update_own_metadata(struct sandbox *box)
{
    if (!box->is_warm && box->dir.metadata && launch_update_metadata(box, box->metadata))
        sandbox_save_metadata(box);
}

static void on_destroyed(void *ctx)
{
    struct sandbox *box = ctx, *successor = box->successor;
    meter_stop(box);
    sandbox_finish_stop(box);
    if (successor)
        launch_start(successor);
}

/* Without an instance, the sandbox waits for an earlier one to go, and launch_start notices the
 * stop then. */
void launch_destroy(struct sandbox *box)
{
    if (box->instance)
        box->driver->destroy(box->instance, on_destroyed, box);
}

static void discard_instance(struct sandbox *box, destroy_cb *done)
{
    struct instance *instance = box->instance;
    box->instance = NULL;
    box->driver->destroy(instance, done, box);
}

static void on_failed_instance_gone(void *box)
{
    launch_start(box);
}

static void fall_back(struct sandbox *box, const struct error *why)
{
    struct error err = *why;
    const struct backend *next =
        box->is_new ? backend_select_next(&box->choice, box->manager, box->metadata, &err) : NULL;
    if (!next) {
        sandbox_abort(box, &err);
        return;
    }
    auto_free char *reason = xasprintf("%s: %s", box->backend->name, why->message);
    sandbox_log(box, "passed_over", reason);
    box->backend = next;
    meter_change_backend(box);
    update_own_metadata(box);
    discard_instance(box, on_failed_instance_gone);
}

static void on_launched(void *ctx, int stream, const struct error *err)
{
    struct sandbox *box = ctx;
    backend_select_note_launch(&box->choice, box->manager, &box->spec, err);
    if (err) {
        fall_back(box, err);
        return;
    }
    sandbox_transition(box, SANDBOX_EVENT_LAUNCHED);
    box->report.isolation = box->report.isolation ?: box->backend->capabilities.isolation;
    box->spec.limits.memory_mb = box->report.memory_mb ?: box->spec.limits.memory_mb;
    box->notices.from_backend = box->report.notice;
    update_own_metadata(box);
    guest_client_attach(box->guest, stream, box->report.lease_ms / 3);
}

static void start_instance(struct sandbox *box, const struct backend *driver, launch_cb *done)
{
    box->spec.image = box->verified_image ?: box->image;
    box->report = (struct launch_report){ 0 };
    box->driver = driver;
    box->instance = driver->launch(box->manager->loop, &box->spec, done, box);
}

static void on_verifier_gone(void *box)
{
    if (sandbox_is_live(box))
        start_instance(box, sandbox_backend(box), on_launched);
    else
        on_destroyed(box);
}

/* A refused image is no reason to try the next backend. */
static void on_verified(void *ctx, int stream, const struct error *err)
{
    struct sandbox *box = ctx;
    if (err) {
        sandbox_abort(box, err);
        return;
    }
    box->verified_image = box->report.verified;
    box->report.verified = NULL;
    discard_instance(box, on_verifier_gone);
}

static void choose_image(struct sandbox *box)
{
    const char *operators = box->manager->options.image;
    const char *usual = operators ?: box->backend->default_image;
    const char *image = image_select(box->manager, box->backend, box->metadata, box->is_new);
    free(box->image);
    free(box->verified_image);
    box->image = image ? xstrdup(image) : NULL;
    box->verified_image = NULL;
    box->spec.has_operators_image = image && streq(image, operators ?: "");
    box->spec.has_callers_image = image && !streq(image, usual ?: "");
}

static void on_mounts_complete(void *box, json_t *mounts)
{
    set_mounts(box, mounts);
    mount_watch_open(box);
    launch_start(box);
}

static void find_shared_parts(struct sandbox *box)
{
    for (size_t i = 0; i < SHARED_PARTS; i++) {
        const char *key = json_get_string(box->metadata->shared_parts, shared_part_names[i], NULL);
        if (key && !strchr(key, '/') && !box->spec.shared[i])
            box->spec.shared[i] =
                shared_part_path(&box->manager->store, box->metadata->principal, key);
    }
}

void launch_start(struct sandbox *box)
{
    if (box->metadata->awaits_shared_parts)
        return;
    if (!sandbox_is_live(box)) {
        on_destroyed(box);
        return;
    }
    if (box->spec.mount_count > 0 && !box->mount_watch) {
        git_mounts_complete(box->manager, box->mounts, on_mounts_complete, box);
        return;
    }
    box->spec.backend = box->backend;
    choose_image(box);
    find_shared_parts(box);
    if (box->image && image_policy_has_rules(&box->manager->host.image_rules))
        start_instance(box, &image_verifier, on_verified);
    else
        start_instance(box, box->backend, on_launched);
}
