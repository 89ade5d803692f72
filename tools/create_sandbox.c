/* create_sandbox: makes a sandbox, or resumes the one that has the given name. */
#include <strings.h>

#include "base/text.h"
#include "tools/format/sandbox_summary.h"
#include "tools/format/snapshot_notes.h"
#include "tools/table.h"

static void note_ignored_arguments(struct call *call)
{
    json_t *ignored = json_array(), *value;
    auto_buffer struct buffer list = { 0 };
    const char *name;
    json_object_foreach (call->args, name, value) {
        if (streq(name, "name") || streq(name, "env"))
            continue;
        json_array_append_new(ignored, json_string(name));
        append_to_list(&list, name);
    }
    json_object_set_new(call->structured, "ignored", ignored);
    if (list.length > 0)
        call_note(call, "Ignored, as the sandbox exists already: %s.", list.data);
}

static void on_created(void *ctx, const struct create_result *result, const struct error *err)
{
    struct call *call = ctx;
    if (err) {
        result_fail(call, err);
        return;
    }
    if (result->resumed)
        note_ignored_arguments(call);
    else if (result->clone)
        summary_add_clone(call, result->clone, result->clone_skipped_files);
    if (result->fill) {
        call_note(call, "It has the files%s of snapshot '%s'.",
                  result->fill->has_variables ? " and variables" : "",
                  call_string(call, "from_snapshot"));
        snapshot_note_fill(call, result->fill, CHECKPOINT_MADE);
    }
    if (result->sandbox.project->host_path && (result->resumed || call_has(call, "from_snapshot")))
        call_note(call, "Its project is %s. The changes tool pulls the user's newer edits.",
                  result->sandbox.project->host_path);
    json_set_flag(call->structured, "resumed", result->resumed);
    summary_add_sandbox(call, &result->sandbox);

    const char *verb = result->resumed ? "Resumed" : "Created";
    if (result->sandbox.name)
        result_succeed(call, NULL, "%s sandbox %s, named '%s'. Pass either as sandbox_id.", verb,
                       result->sandbox.id, result->sandbox.name);
    else
        result_succeed(call, NULL, "%s sandbox %s. Pass that as sandbox_id.", verb,
                       result->sandbox.id);
}

/* Models spell "no GPU" in several ways. */
static const char *gpu_of(const struct call *call)
{
    const char *gpu = call_string(call, "gpu") ?: "0";
    bool is_none = streq(gpu, "0") || strcasecmp(gpu, "false") == 0 || strcasecmp(gpu, "none") == 0;
    return is_none ? NULL : gpu;
}

static struct mount_request *mounts_of(const json_t *given)
{
    struct mount_request *mounts = xmalloc((json_array_size(given) + 1) * sizeof *mounts);
    for (size_t i = 0; i < json_array_size(given); i++) {
        const json_t *mount = json_array_get(given, i);
        mounts[i] = (struct mount_request){ .host_path = json_get_string(mount, "host_path", ""),
                                            .path = json_get_string(mount, "path", NULL),
                                            .writable = json_get_flag(mount, "writable") };
    }
    return mounts;
}

static const char **strings_of(const json_t *given)
{
    const char **strings = xmalloc((json_array_size(given) + 1) * sizeof *strings);
    for (size_t i = 0; i < json_array_size(given); i++)
        strings[i] = json_string_value(json_array_get(given, i));
    return strings;
}

void tool_create_sandbox(struct call *call)
{
    const json_t *given_mounts = json_object_get(call->args, "mounts");
    const json_t *given_hosts = json_object_get(call->args, "allow_hosts");
    auto_free struct mount_request *mounts = mounts_of(given_mounts);
    auto_free const char **hosts = given_hosts ? strings_of(given_hosts) : NULL;
    struct create_request request = {
        .name = call_string(call, "name"),
        .backend = call_string(call, "backend"),
        .image = call_string(call, "image"),
        .gpu = gpu_of(call),
        .repo = call_string(call, "repo"),
        .ref = call_string(call, "ref"),
        .from_snapshot = call_string(call, "from_snapshot"),
        .project = call_string(call, "project"),
        .env = json_object_get(call->args, "env"),
        .labels = json_object_get(call->args, "labels"),
        .mounts = mounts,
        .mount_count = json_array_size(given_mounts),
        .allow_hosts = hosts,
        .host_count = json_array_size(given_hosts),
        .memory_mb = call_count(call, "memory_mb"),
        .disk_mb = call_count(call, "disk_mb"),
        .cpus = json_get_number(call->args, "cpus", 0),
        .idle_timeout_s = json_get_number(call->args, "idle_timeout_s", 0),
    };
    api_create(call_operation(call), &request, on_created, call);
}
