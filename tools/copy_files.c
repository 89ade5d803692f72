#include <inttypes.h>

#include "archive/checksum.h"
#include "policy/shares.h"
#include "sandbox/files/transfer.h"
#include "store/replaced.h"
#include "tools/table.h"

#define MAX_PATHS_SHOWN 50

struct copy {
    struct call *call;
    bool outward;
    struct replaced replaced; /* has a path only if host files may be replaced */
};

static const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

/* Puts one of the report's lists and its count in the result, and its first paths in the text. The
 * report may be the guest's, so only strings are taken from it. Returns the count. */
static uint64_t show_list(struct call *call, const json_t *report, const char *key,
                          const char *label, struct buffer *text)
{
    json_t *items = json_array(), *given = json_object_get(report, key);
    for (size_t i = 0; i < json_array_size(given); i++) {
        const json_t *item = json_array_get(given, i);
        const char *path = json_string_value(item) ?: json_get_string(item, "path", "");
        const char *reason = json_get_string(item, "reason", NULL);
        json_array_append_new(items, reason
                                         ? json_pack("{s:s, s:s}", "path", path, "reason", reason)
                                         : json_string(path));
        if (i < MAX_PATHS_SHOWN)
            buffer_printf(text, "%s %s%s%s\n", label, path, reason ? ": " : "", reason ?: "");
    }
    auto_free char *count_key = xasprintf("%s_count", key);
    uint64_t count = json_get_count(report, count_key, 0);
    uint64_t shown = MIN(json_array_size(given), MAX_PATHS_SHOWN);
    if (count > shown)
        buffer_printf(text, "%s %" PRIu64 " more\n", label, count - shown);
    json_object_set_new(call->facts, key, items);
    json_set_count(call->facts, count_key, count);
    return count;
}

static void describe_backup(struct call *call, struct replaced *replaced)
{
    auto_free char *path = replaced->path ? replaced_end(replaced) : NULL;
    if (!path)
        return;
    auto_free char *retention =
        duration_format(client_of(call)->manager->options.retention.ms / 1000);
    json_set_string(call->facts, "backup_path", path);
    call_note(call, "The host's previous versions are kept for %s in %s on the host.", retention,
              path);
}

static void describe_copy(struct call *call, bool outward, const json_t *written)
{
    auto_buffer struct buffer text = { 0 }, tail = { 0 };
    uint64_t files = json_get_count(written, "files", 0);
    uint64_t bytes = json_get_count(written, "bytes", 0);
    uint64_t unchanged = json_get_count(written, "unchanged", 0);
    json_set_count(call->facts, "files", files);
    json_set_count(call->facts, "bytes", bytes);
    json_set_count(call->facts, "unchanged", unchanged);

    if (json_get_count(written, "edited_count", 0) > 0) {
        uint64_t edited = show_list(call, written, "edited", "Edited on the host:", &text);
        call_note(call,
                  "Warning: %" PRIu64 " replaced file%s had content that no earlier copy accounts "
                  "for, such as a newer edit on the host. Tell the user.",
                  edited, plural(edited));
    }
    uint64_t skipped = show_list(call, written, "skipped", "Skipped", &text);
    uint64_t replaced = show_list(call, written, "replaced", "Replaced", &text);
    if (replaced > 0)
        buffer_printf(&tail, ", replacing %" PRIu64, replaced);
    if (files > 0 && skipped > 0)
        buffer_printf(&tail, ", and skipped %" PRIu64, skipped);
    if (unchanged > 0)
        buffer_printf(&tail, "; %" PRIu64 " unchanged", unchanged);

    auto_free char *what = files == 0 && skipped > 0
                               ? xasprintf("Skipped %" PRIu64 ", and copied nothing", skipped)
                               : xasprintf("Copied %" PRIu64 " file%s (%" PRIu64 " bytes)", files,
                                           plural(files), bytes);
    call_succeed(call, &text, "%s to %s %s%s.", what,
                 json_get_string(call->args, outward ? "host_path" : "path", ""),
                 outward ? "on the host" : "in the sandbox", buffer_text(&tail));
}

static void on_copied(void *ctx, json_t *written, json_t *clone, const struct error *err)
{
    auto_free struct copy *copy = ctx;
    struct call *call = copy->call;
    describe_backup(call, &copy->replaced);
    if (!err) {
        describe_copy(call, copy->outward, written);
        return;
    }
    if (err->code == ERR_CONFLICT) {
        auto_buffer struct buffer text = { 0 };
        show_list(call, written, "conflicts", "Conflict in", &text);
        call_note(call, "%s", buffer_text(&text));
    }
    call_fail(call, err);
}

/* Where git on the host looks for its configuration. The helper has no environment of its own. */
static void add_git_environment(json_t *job)
{
    static const char *const variables[][2] = { { "XDG_CONFIG_HOME", "/git/config" },
                                                { "GIT_CONFIG_GLOBAL", "" },
                                                { "GIT_CONFIG_SYSTEM", "" } };
    json_t *files = json_array();
    for (size_t i = 0; i < ARRAY_LEN(variables); i++) {
        const char *value = getenv(variables[i][0]) ?: "";
        auto_free char *path = xasprintf("%s%s", value, variables[i][1]);
        if (value[0] == '/')
            json_array_append_new(files, json_from_text(path));
    }
    json_object_set_new(job, "git_configs", files);
    if (getenv("HOME"))
        json_set_string(job, "home", getenv("HOME"));
}

static json_t *helper_job(bool outward, const struct host_path *host)
{
    json_t *job = json_pack("{s:s, s:o, s:o}", "kind", outward ? "out" : "in", "path",
                            json_from_text(host->path), "share", json_from_text(host->share->path));
    if (outward) {
        json_set_string(job, "backup_name", REPLACED_FILES);
        add_git_environment(job);
    }
    return job;
}

/* The guest needs only to tell host paths apart, so it gets a checksum and not the path. */
static json_t *guest_args(const struct call *call, const struct sandbox *box, const char *host_path)
{
    const json_t *overwrite = json_object_get(call->args, "overwrite");
    auto_free char *host = xasprintf("%" PRIx64, checksum_path(0, host_path));
    json_t *args =
        json_pack("{s:s, s:s, s:b, s:b}", "path", json_get_string(call->args, "path", ""), "host",
                  host, "overwrite", !json_is_false(overwrite), "spare_changes", !overwrite);
    json_set_count(args, "limit", box->spec.limits.disk_mb * MIB);
    return args;
}

void tool_copy_files(struct call *call, struct sandbox *box)
{
    const struct manager *manager = box->manager;
    bool outward = streq(json_get_string(call->args, "direction", ""), "out");
    struct error err;
    struct host_path resolved;
    if (shares_resolve(manager->options.policy, manager->store.path,
                       json_get_string(call->args, "host_path", ""), outward, &resolved,
                       &err) < 0) {
        call_fail(call, &err);
        return;
    }
    auto_free char *host_path = resolved.path;
    json_set_string(call->args, "host_path", host_path);

    struct replaced replaced = { 0 };
    if (outward && json_get_flag(call->args, "overwrite") &&
        replaced_begin(&manager->store, host_path, manager->options.retention.ms, &replaced, &err) <
            0) {
        call_fail(call, &err);
        return;
    }
    struct copy *copy = xmalloc(sizeof *copy);
    *copy = (struct copy){ call, outward, replaced };
    task_transfer(call, &(struct transfer_spec){ .job = helper_job(outward, &resolved),
                                                 .op = outward ? "pack" : "unpack",
                                                 .args = guest_args(call, box, host_path),
                                                 .outward = outward,
                                                 .file = replaced.dir,
                                                 .done = on_copied,
                                                 .ctx = copy });
}
