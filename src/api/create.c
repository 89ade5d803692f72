#include "api/create.h"

#include <sched.h>
#include <strings.h>

#include "api/clone.h"
#include "api/core/operation_private.h"
#include "api/snapshot.h"
#include "base/clock.h"
#include "sandbox/core/idle.h"
#include "sandbox/core/pause.h"
#include "sandbox/core/stop.h"
#include "sandbox/files/mounts.h"
#include "sandbox/guest_env.h"
#include "sandbox/image_select.h"
#include "sandbox/project.h"
#include "sandbox/start.h"

#define MAX_LABELS 64
#define MAX_LABEL_NAME 128

struct creation {
    struct operation *op;
    bool resumed;
    json_t *new_env; /* for a sandbox that is resumed */
    /* What a new sandbox is filled from: at most one of these. */
    json_t *clone_job;
    struct snapshot *snapshot;
    struct project_grant project;

    struct snapshot_fill_result fill;
    bool project_was_asked;
    struct error no_project;
    json_t *clone_report;
    bool clone_skipped_files;
    api_create_cb *done;
    void *ctx;
};

/* Describing */

static double host_cpus(void)
{
    cpu_set_t all;
    return sched_getaffinity(0, sizeof all, &all) < 0 ? 1 : CPU_COUNT(&all);
}

/* An affinity mask can give only whole CPUs. */
static double effective_cpus(const struct launch_spec *spec, const char *enforced_by)
{
    double all = spec->report->cpu_count ?: host_cpus();
    double cpus = spec->limits.cpus > 0 ? MIN(spec->limits.cpus, all) : all;
    return streq(enforced_by, "affinity") ? (double)(int)(cpus + 0.999) : cpus;
}

void api_describe(const struct operation *op, struct sandbox_info *out)
{
    struct sandbox *box = op->box;
    const struct launch_spec *spec = sandbox_spec(box);
    const struct manager_options *options = &op->manager->options;
    *out = (struct sandbox_info){
        .id = sandbox_id(box),
        .name = sandbox_metadata(box)->name,
        .image = spec->image,
        .keeps_system_after_sudo =
            !sandbox_backend(box)->make_writable && !streq(spec->report->isolation, "container"),
        .isolation = spec->report->isolation,
        .project = &sandbox_metadata(box)->project,
        .languages = sandbox_languages(box),
        .idle_timeout_ms = sandbox_idle_timeout_ms(box),
        .max_lifetime_ms = options->max_lifetime_ms,
        .retention_ms = retention_of(&options->retention, sandbox_metadata(box)),
        .allowed_hosts = &sandbox_egress(box)->rules,
        .is_transparent = sandbox_egress(box)->is_transparent,
        .mount_count = spec->mount_count,
        .mounts = spec->mounts,
        .limits = spec->limits,
        .memory_enforced_by = spec->report->memory ?: "watchdog",
        .cpus_enforced_by = spec->report->cpus ?: "affinity",
        .pids_enforced_by = spec->report->pids ?: "rlimit",
        .rlimits = spec->report->rlimits,
        .has_gpu = spec->gpu,
    };
    out->limits.cpus = effective_cpus(spec, out->cpus_enforced_by);
    notices_describe_launch(box, &out->launch);
}

/* Checking a request */

static int check_image(const char *image, struct error *err)
{
    if (!image || image_reference_is_valid(image))
        return 0;
    return fail(err, ERR_INVALID_ARGUMENT,
                "'%.100s' is not a valid image name. Send one like python:3.13.", image);
}

static int check_labels(json_t *labels, struct error *err)
{
    const char *name;
    json_t *value;
    json_object_foreach (labels, name, value)
        if (!*name || strlen(name) > MAX_LABEL_NAME || json_object_size(labels) > MAX_LABELS)
            return fail(err, ERR_INVALID_ARGUMENT,
                        "labels takes up to %d members, each with a name of 1 to %d bytes.",
                        MAX_LABELS, MAX_LABEL_NAME);
    return 0;
}

static int check_limits(const struct manager_options *options, const struct create_request *request,
                        struct error *err)
{
    const struct limits *most = &options->limits;
    const struct {
        const char *name, *flag;
        double value, ceiling;
    } limits[] = {
        { "idle_timeout_s", "--max-lifetime", request->idle_timeout_s,
          ms_to_seconds(options->max_lifetime_ms) },
        { "memory_mb", "--memory-mb", (double)request->memory_mb, (double)most->memory_mb },
        { "disk_mb", "--disk-mb", (double)request->disk_mb, (double)most->disk_mb },
        { "cpus", "--cpus", request->cpus, most->cpus > 0 ? most->cpus : host_cpus() },
    };
    for (size_t i = 0; i < ARRAY_LEN(limits); i++)
        if (limits[i].value > limits[i].ceiling)
            return fail(err, ERR_LIMIT, "%s may be at most %.15g, the server's %s.", limits[i].name,
                        limits[i].ceiling, limits[i].flag);
    if (request->gpu && !options->allow_gpu)
        return fail(err, ERR_DENIED,
                    "This server gives out no GPU. Its operator can start it with --allow-gpu.");
    return 0;
}

static bool names_project(const struct create_request *request)
{
    return request->project && strcasecmp(request->project, "none") != 0;
}

static bool mounts_workspace(const struct sandbox_metadata *settings)
{
    for (size_t i = 0; i < json_array_size(settings->mounts); i++)
        if (streq(json_get_string(json_array_get(settings->mounts, i), "path", ""),
                  GUEST_WORKSPACE))
            return true;
    return false;
}

static int set_mounts(const struct manager *manager, const struct create_request *request,
                      struct sandbox_metadata *settings, struct error *err)
{
    json_auto_t *asked = json_array();
    for (size_t i = 0; i < request->mount_count; i++) {
        const struct mount_request *mount = &request->mounts[i];
        json_array_append_new(asked, json_pack("{s:s, s:s*, s:b}", "host_path", mount->host_path,
                                               "path", mount->path, "writable", mount->writable));
    }
    settings->mounts = mounts_check(manager, asked, err);
    if (!settings->mounts)
        return -1;
    if ((request->repo || names_project(request)) && mounts_workspace(settings))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "%s to " GUEST_WORKSPACE
                    ", so nothing can be mounted there. Choose another path.",
                    request->repo ? "repo is cloned" : "project is copied");
    return 0;
}

static int set_allowed_hosts(const struct policy *policy, const struct create_request *request,
                             struct sandbox_metadata *settings, struct error *err)
{
    if (!request->allow_hosts)
        return 0;
    __attribute__((cleanup(host_rules_clear))) struct host_rules rules = { 0 };
    settings->allow_hosts = json_array();
    for (size_t i = 0; i < request->host_count; i++) {
        if (host_rules_narrow(&policy->hosts, request->allow_hosts[i], &rules, err) < 0)
            return -1;
        json_array_append_new(settings->allow_hosts, json_from_text(request->allow_hosts[i]));
    }
    return 0;
}

static int open_source(struct creation *creation, const struct create_request *request,
                       const struct sandbox_metadata *settings, struct error *err)
{
    const struct manager *manager = creation->op->manager;
    if (request->ref && !request->repo)
        return fail(err, ERR_INVALID_ARGUMENT,
                    "ref names a commit of repo, which is missing. Pass repo too.");
    if (request->repo ? request->from_snapshot || names_project(request)
                      : request->from_snapshot && names_project(request))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "%s and %s both fill " GUEST_WORKSPACE ". Send only one of them.",
                    request->repo ? "repo" : "project",
                    request->from_snapshot ? "from_snapshot" : "project");
    if (request->repo) {
        creation->clone_job = clone_prepare(manager, request->repo, request->ref, err);
        return creation->clone_job ? 0 : -1;
    }
    if (request->from_snapshot) {
        creation->snapshot =
            snapshot_open_source(creation->op->client, request->from_snapshot, err);
        return creation->snapshot ? 0 : -1;
    }
    creation->project_was_asked = names_project(request);
    if (creation->project_was_asked)
        return projects_resolve(manager->options.policy, manager->store.path, request->project,
                                &creation->project, err);
    if (!request->project && !request->temporary && !mounts_workspace(settings))
        project_choose_default(manager, &creation->project, &creation->no_project);
    return 0;
}

/* Creating */

/* A snapshot's packages and variables need its image, so that is the default if it can be had. */
static void inherit_image(const struct manager *manager, const json_t *manifest,
                          struct sandbox_metadata *settings)
{
    const char *image = json_get_string(manifest, "image", NULL);
    const struct backend *backend = backend_find(json_get_string(manifest, "backend", ""));
    if (!image || settings->image || !enabled_backends_find(&manager->options.backends, backend) ||
        !streq(settings->backend ?: backend->name, backend->name) ||
        streq(image, manager->options.image ?: backend->default_image ?: "") ||
        image_select_check(&manager->host, backend, image, false, &(struct error){ 0 }) < 0)
        return;
    metadata_set(&settings->backend, backend->name);
    metadata_set(&settings->image, image);
}

static struct sandbox *create(struct creation *creation, const struct create_request *request,
                              struct error *err)
{
    const struct manager *manager = creation->op->manager;
    auto_metadata struct sandbox_metadata *settings = metadata_new();
    if (check_image(request->image, err) < 0 || guest_env_check(request->env, false, err) < 0 ||
        check_labels(request->labels, err) < 0 ||
        check_limits(&manager->options, request, err) < 0 ||
        set_mounts(manager, request, settings, err) < 0 ||
        set_allowed_hosts(manager->options.policy, request, settings, err) < 0 ||
        open_source(creation, request, settings, err) < 0)
        return NULL;

    metadata_set(&settings->name, request->name);
    metadata_set(&settings->backend, request->backend);
    metadata_set(&settings->image, request->image);
    metadata_set(&settings->gpu, request->gpu);
    settings->env = json_incref(request->env);
    settings->labels = json_incref(request->labels);
    settings->idle_timeout_ms = seconds_to_ms(request->idle_timeout_s);
    settings->memory_mb = request->memory_mb;
    settings->disk_mb = request->disk_mb;
    settings->cpus = request->cpus;
    settings->e2b = json_incref(request->e2b);
    settings->deadline_ms = request->deadline_ms;
    settings->pauses_at_deadline = request->pauses_at_deadline;
    /* A sandbox is also temporary until it has been filled, so that half of one is never kept. */
    settings->is_temporary = request->temporary || request->repo || creation->project.path;
    if (creation->snapshot) {
        inherit_image(manager, creation->snapshot->manifest, settings);
        snapshot_fill_prepare(creation->snapshot, settings);
    }
    return client_create(creation->op->client, settings, err);
}

/* The caller expects the snapshot's files, which resuming would not give. */
static int check_name_is_unused(struct client *client, const char *name, struct error *err)
{
    char id[ID_SIZE];
    auto_metadata struct sandbox_metadata *found = client_peek(client, name, id);
    const struct sandbox *box = found ? manager_find(client->manager, client->principal, id) : NULL;
    if (!found || !metadata_is_owned_by(found, client->principal) ||
        (box ? sandbox_stop_reason(box) == STOP_DELETE : found->is_temporary))
        return 0;
    return fail(err, ERR_CONFLICT,
                "Sandbox '%s' exists already, with its own files. Choose another name; or restore "
                "the snapshot into it with the snapshot tool; or leave out from_snapshot to resume "
                "it as it is.",
                name);
}

static struct sandbox *resume_or_create(struct creation *creation,
                                        const struct create_request *request, struct error *err)
{
    const char *name = request->name;
    if (!name)
        return create(creation, request, err);
    if (!store_name_is_valid(name)) {
        error_set(err, ERR_INVALID_ARGUMENT, "'%.80s' cannot be a name. " STORE_NAME_RULE, name);
        return NULL;
    }
    if (request->from_snapshot && check_name_is_unused(creation->op->client, name, err) < 0)
        return NULL;
    struct sandbox *box = client_resume(creation->op->client, name, true, err);
    creation->resumed = box;
    if (box || err->code != ERR_NOT_FOUND || id_is_valid(name, SANDBOX_ID_PREFIX))
        return box;
    return create(creation, request, err);
}

static void succeed(const struct creation *creation)
{
    struct clone_report clone;
    struct create_result result = { .resumed = creation->resumed,
                                    .clone = creation->clone_report ? &clone : NULL,
                                    .fill = creation->snapshot ? &creation->fill : NULL,
                                    .clone_skipped_files = creation->clone_skipped_files };
    reply_decode_clone(creation->clone_report, &clone);
    api_describe(creation->op, &result.sandbox);
    sandbox_notices(creation->op->box)->launch_is_described = true;
    creation->done(creation->ctx, &result, NULL);
}

static void finish(void *ctx, const struct error *err)
{
    auto_free struct creation *creation = ctx;
    operation_on_cancel(creation->op, NULL, NULL);
    if (err)
        creation->done(creation->ctx, NULL, err);
    else
        succeed(creation);
    json_decref(creation->new_env);
    json_decref(creation->clone_job);
    json_decref(creation->clone_report);
    project_grant_clear(&creation->project);
    snapshot_unref(creation->snapshot);
}

/* Resuming with other variables */

static void on_env_set(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    finish(ctx, err);
}

static void update_env(void *ctx, const struct error *err)
{
    struct creation *creation = ctx;
    struct sandbox *box = creation->op->box;
    struct sandbox_metadata *metadata = sandbox_metadata(box);
    json_auto_t *merged = json_copy(metadata->env) ?: json_object();
    json_object_update(merged, creation->new_env);
    struct error invalid;
    if (err || guest_env_check(merged, false, &invalid) < 0) {
        finish(creation, err ?: &invalid);
        return;
    }
    json_decref(metadata->env);
    metadata->env = json_incref(merged);
    sandbox_save_metadata(box);

    struct buffer body = { 0 };
    json_append_dump(&body, creation->new_env);
    operation_request(creation->op, &(struct request_spec){ .op = "set_env",
                                                            .args = json_object(),
                                                            .body = &body,
                                                            .timeout_ms = REQUEST_TIMEOUT_MS,
                                                            .done = on_env_set,
                                                            .ctx = creation });
}

/* Filling. The creation waits for the sandbox like any other call, so sandbox_end_filling leads to
 * `finish`, and must come last. */

static void on_cloned(void *ctx, json_t *written, json_t *clone, const struct error *err)
{
    struct creation *creation = ctx;
    struct operation *op = creation->op;
    store_discard_scratch(&op->manager->store, sandbox_id(op->box));
    gc_empty_trash(&op->manager->gc);

    struct copy_report copy;
    reply_decode_copy(written, &copy);
    creation->clone_skipped_files = copy.skipped.total > 0;
    creation->clone_report = json_incref(clone) ?: json_object();
    sandbox_end_filling(op->box, err);
}

static void fill_from_repository(struct creation *creation)
{
    struct operation *op = creation->op;
    auto_free char *scratch = store_scratch_path(&op->manager->store, sandbox_id(op->box));
    json_set_string(creation->clone_job, "scratch", scratch);
    operation_transfer(op, &(struct transfer_spec){ .job = json_incref(creation->clone_job),
                                                    .guest_path = GUEST_WORKSPACE,
                                                    .done = on_cloned,
                                                    .ctx = creation });
}

static void cancel_filling(void *box)
{
    if (sandbox_metadata(box)->is_temporary)
        sandbox_stop(box, STOP_DELETE);
}

static void fill_from_snapshot(struct creation *creation)
{
    struct operation *op = creation->op;
    operation_on_cancel(op, cancel_filling, op->box);
    snapshot_fill(op->box, creation->snapshot, &creation->fill);
}

static void fill_from_project(struct creation *creation)
{
    struct operation *op = creation->op;
    operation_on_cancel(op, cancel_filling, op->box);
    project_fill(op->box, &creation->project, creation->project_was_asked);
}

void api_create(struct operation *op, const struct create_request *request, api_create_cb *done,
                void *ctx)
{
    struct creation *creation = xmalloc(sizeof *creation);
    *creation = (struct creation){ .op = op, .done = done, .ctx = ctx };
    struct error err;
    struct sandbox *box = resume_or_create(creation, request, &err);
    if (!box) {
        finish(creation, &err);
        return;
    }
    client_offer_default(op->client, box, true);
    operation_attach(op, box);
    project_note_missing(box, &creation->no_project);
    if (creation->resumed && json_object_size(request->env) > 0) {
        creation->new_env = json_incref(request->env);
        sandbox_when_ready(box, update_env, creation);
        return;
    }
    if (!creation->clone_job && !creation->snapshot && !creation->project.path) {
        sandbox_when_ready(box, finish, creation);
        return;
    }
    sandbox_begin_filling(box);
    sandbox_when_ready(box, finish, creation);
    if (creation->clone_job)
        fill_from_repository(creation);
    else if (creation->project.path)
        fill_from_project(creation);
    else
        fill_from_snapshot(creation);
}
