#include "base/clock.h"
#include "os/fd.h"
#include "sandbox/files/mounts.h"
#include "tools/format/limits.h"
#include "tools/format/network.h"
#include "tools/repo.h"
#include "tools/snapshot.h"

/* The kernel's limits on what a program can be started with are a little higher. */
#define MAX_ENVIRONMENT (512 * KIB)
#define MAX_LANGUAGES 16

static int check_environment(json_t *variables, struct error *err)
{
    size_t total = 0;
    const char *name;
    json_t *value;
    json_object_foreach (variables, name, value) {
        if (!*name || strchr(name, '=') || strlen(name) > KIB)
            return fail(err, ERR_INVALID_ARGUMENT,
                        "'%.60s' in env is no variable's name. Send {\"NAME\": \"value\"}.", name);
        total += strlen(name) + json_string_length(value) + 2 + sizeof(char *);
    }
    if (total > MAX_ENVIRONMENT)
        return fail(err, ERR_LIMIT, "env is over 512 KiB. Put the data in a file instead.");
    return 0;
}

static int check_image(const struct call *call, struct error *err)
{
    const char *image = json_get_string(call->args, "image", NULL);
    if (!image || image_reference_is_valid(image))
        return 0;
    return fail(err, ERR_INVALID_ARGUMENT,
                "'%.100s' is no image's name. Send one like python:3.13.", image);
}

static int check_mounts(const struct call *call, json_t *settings, struct error *err)
{
    json_auto_t *mounts =
        mounts_check(client_of(call)->manager, json_object_get(call->args, "mounts"), err);
    for (size_t i = 0; json_object_get(call->args, "repo") && i < json_array_size(mounts); i++)
        if (streq(json_get_string(json_array_get(mounts, i), "path", ""), GUEST_WORKSPACE))
            return fail(err, ERR_INVALID_ARGUMENT,
                        "repo is cloned to " GUEST_WORKSPACE
                        ", so nothing can be mounted there. Choose another path.");
    return json_object_set(settings, "mounts", mounts);
}

/* What a new sandbox is filled from, if anything. */
struct source {
    json_t *clone_job;
    int snapshot;
};

static int check_source(const struct call *call, struct source *source, struct error *err)
{
    bool has_repo = json_object_get(call->args, "repo");
    bool has_snapshot = json_object_get(call->args, "from_snapshot");
    if (json_object_get(call->args, "ref") && !has_repo)
        return fail(err, ERR_INVALID_ARGUMENT,
                    "ref names a commit of repo, which is missing. Pass repo too.");
    if (has_repo && has_snapshot)
        return fail(err, ERR_INVALID_ARGUMENT,
                    "repo and from_snapshot both fill " GUEST_WORKSPACE ". Send only one of them.");
    if (has_repo)
        return (source->clone_job = repo_check(call, err)) ? 0 : -1;
    return has_snapshot ? (source->snapshot = snapshot_check_source(call, err)) : 0;
}

static struct sandbox *create(struct call *call, struct source *source, struct error *err)
{
    json_auto_t *settings = json_object();
    if (check_image(call, err) < 0 ||
        check_environment(json_object_get(call->args, "env"), err) < 0 ||
        limits_check(call, settings, err) < 0 || check_mounts(call, settings, err) < 0 ||
        network_check(call, settings, err) < 0 || check_source(call, source, err) < 0)
        return NULL;

    task_pass_argument(call, settings, "name");
    task_pass_argument(call, settings, "env");
    task_pass_argument(call, settings, "backend");
    task_pass_argument(call, settings, "image");
    if (source->clone_job || source->snapshot >= 0) /* until its files are whole */
        json_set_flag(settings, "temporary", true);
    auto_metadata struct sandbox_metadata *metadata = metadata_from_json(settings);
    return client_create(client_of(call), metadata, err);
}

static struct sandbox *resume_or_create(struct call *call, struct source *source, struct error *err)
{
    const char *name = json_get_string(call->args, "name", NULL);
    if (name && !store_name_is_valid(name)) {
        error_set(err, ERR_INVALID_ARGUMENT, "'%.80s' cannot be a name. " STORE_NAME_RULE, name);
        return NULL;
    }
    if (!name)
        return create(call, source, err);

    struct sandbox *box = client_resume(client_of(call), name, true, err);
    task_of(call)->resumed = box;
    if (box || err->code != ERR_NOT_FOUND || id_is_valid(name, SANDBOX_ID_PREFIX))
        return box;
    return create(call, source, err);
}

static void note_ignored_arguments(struct call *call)
{
    json_t *ignored = json_array(), *value;
    auto_buffer struct buffer list = { 0 };
    const char *name;
    json_object_foreach (call->args, name, value) {
        if (streq(name, "name"))
            continue;
        json_array_append_new(ignored, json_string(name));
        append_to_list(&list, name);
    }
    json_object_set_new(call->facts, "ignored", ignored);
    if (list.length > 0)
        call_note(call, "Ignored, as the sandbox exists already: %s.", list.data);
}

static void describe(struct call *call, const struct sandbox *box)
{
    json_t *languages = json_array();
    auto_buffer struct buffer list = { 0 };
    for (size_t i = 0; i < box->languages.count; i++) {
        const char *language = box->languages.names[i];
        json_array_append_new(languages, json_string(language));
        append_to_list(&list, language);
    }

    uint64_t idle_ms = sandbox_idle_timeout_ms(box);
    uint64_t retention_ms = retention_of(&box->manager->options.retention, box->metadata);
    auto_free char *retention = retention_format(retention_ms);
    json_object_set_new(call->facts, "retention_s", retention_to_json(retention_ms));
    json_object_update_new(call->facts,
                           json_pack("{s:O*, s:s, s:s, s:o, s:b}", "name",
                                     json_string(box->metadata->name), "backend",
                                     box->backend->name, "isolation", box->report.isolation,
                                     "languages", languages, "resumed", task_of(call)->resumed));
    call_note(call,
              "Backend %s (isolation: %s). Languages: %s. Code starts in " GUEST_WORKSPACE
              ".%s After %.15g s idle its processes stop and its "
              "files stay %s.",
              box->backend->name, box->report.isolation, list.length ? list.data : "none",
              box->egress.rules.count ? "" : " No network.", ms_to_seconds(idle_ms), retention);
    network_describe(call, &box->egress.rules);
    if (box->egress.rules.count > 0 && !box->egress.is_transparent)
        call_note(call, NETWORK_ONLY_NAMES);
    if (box->spec.image) {
        json_set_string(call->facts, "image", box->spec.image);
        call_note(call, "Image: %s. Only /workspace, /tmp and the home folder keep files.",
                  box->spec.image);
    }
    task_describe_launch(call);
}

static void describe_host_directories(struct call *call, const struct sandbox *box)
{
    json_object_set(call->facts, "mounts", box->mounts);
    for (size_t i = 0; i < box->spec.mount_count; i++)
        call_note(call, "The host's %s is at %s (%s).", box->spec.mounts[i].host_path,
                  box->spec.mounts[i].path,
                  box->spec.mounts[i].writable ? "writable" : "read-only");
    task_describe_shares(call);
}

static void on_ready(void *ctx, const struct error *err)
{
    struct call *call = ctx;
    const struct task *task = task_of(call);
    if (err) {
        call_fail(call, err);
        return;
    }
    if (task->resumed)
        note_ignored_arguments(call);
    describe(call, task->box);
    limits_describe(call, task->box);
    describe_host_directories(call, task->box);

    const char *name = task->box->metadata->name;
    call_succeed(call, NULL, "%s sandbox %s%s%s%s. Pass %s as sandbox_id.",
                 task->resumed ? "Resumed" : "Created", task->box->id, name ? ", named '" : "",
                 name ?: "", name ? "'" : "", name ? "either" : "that");
}

void tool_create_sandbox(struct call *call, struct sandbox *box)
{
    struct error err;
    struct source source = { .snapshot = -1 };
    box = resume_or_create(call, &source, &err);
    if (!box) {
        json_decref(source.clone_job);
        closep(&source.snapshot);
        call_fail(call, &err);
        return;
    }
    client_offer_default(client_of(call), box, true);
    task_attach(call, box);
    if (source.clone_job)
        repo_clone(call, source.clone_job, on_ready);
    else if (source.snapshot >= 0)
        snapshot_fill(call, source.snapshot, on_ready);
    else
        sandbox_when_ready(box, on_ready, call);
}
