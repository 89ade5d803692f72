#include "tools/format/sandbox_summary.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/text.h"
#include "policy/shares.h"
#include "store/project.h"
#include "store/retention.h"
#include "tools/format/network.h"
#include "tools/format/notices.h"

#define MAX_POINTERS_SHOWN 5

static void add_overview(struct call *call, const struct sandbox_info *box)
{
    json_t *languages = json_array();
    auto_buffer struct buffer list = { 0 };
    for (size_t i = 0; i < box->languages->count; i++) {
        json_array_append_new(languages, json_from_text(box->languages->names[i]));
        append_to_list(&list, box->languages->names[i]);
    }
    json_object_update_new(call->structured,
                           json_pack("{s:o, s:s*, s:s, s:o}", "retention_s",
                                     retention_to_json(box->retention_ms), "name", box->name,
                                     "isolation", box->isolation, "languages", languages));
    auto_free char *retention = retention_format(box->retention_ms);
    call_note(call,
              "Backend %s (isolation: %s). Languages: %s. Code starts in " GUEST_WORKSPACE
              ".%s After %.15g s idle its processes stop and its files stay %s.",
              box->launch.backend, box->isolation, list.length ? list.data : "none",
              box->allowed_hosts->count ? "" : " No network.", ms_to_seconds(box->idle_timeout_ms),
              retention);
}

static void add_limit(json_t *limits, const char *name, double value, const char *enforced_by)
{
    json_t *number =
        value == (double)(json_int_t)value ? json_integer((json_int_t)value) : json_real(value);
    json_object_set_new(limits, name,
                        json_pack("{s:o, s:s}", "value", number, "enforced_by", enforced_by));
}

static void add_limits(struct call *call, const struct sandbox_info *box)
{
    const struct limits *limits = &box->limits;
    json_t *all = json_object();
    add_limit(all, "memory_mb", (double)limits->memory_mb, box->memory_enforced_by);
    add_limit(all, "cpus", limits->cpus, box->cpus_enforced_by);
    add_limit(all, "disk_mb", (double)limits->disk_mb, "watchdog");
    add_limit(all, "pids", (double)limits->pids, box->pids_enforced_by);
    add_limit(all, "open_files", (double)limits->open_files, "rlimit");
    for (size_t i = 0; i < RLIMIT_NAMES; i++) {
        if (!box->rlimits[i].is_set)
            continue;
        add_limit(all, rlimit_names[i], (double)box->rlimits[i].value, "rlimit");
        call_note(call, "The host's ulimit holds each process to %s %" PRIu64 ".", rlimit_names[i],
                  box->rlimits[i].value);
    }
    add_limit(all, "idle_timeout_s", ms_to_seconds(box->idle_timeout_ms), "server");
    add_limit(all, "max_lifetime_s", ms_to_seconds(box->max_lifetime_ms), "server");
    json_object_set_new(call->structured, "limits", all);
    json_set_flag(call->structured, "gpu", box->has_gpu);
    call_note(call,
              "Limits: memory %" PRIu64 " MB (%s), CPUs %.15g (%s), disk %" PRIu64
              " MB (watchdog), processes %" PRIu64 " (%s).%s",
              limits->memory_mb, box->memory_enforced_by, limits->cpus, box->cpus_enforced_by,
              limits->disk_mb, limits->pids, box->pids_enforced_by,
              box->has_gpu ? " It has a GPU." : "");
}

static void add_mounts(struct call *call, const struct sandbox_info *box)
{
    json_t *mounts = json_array();
    for (size_t i = 0; i < box->mount_count; i++) {
        const struct mount *mount = &box->mounts[i];
        json_array_append_new(mounts,
                              json_pack("{s:s, s:s, s:b, s:s*}", "host_path", mount->host_path,
                                        "path", mount->path, "writable", mount->writable,
                                        "git_warning", mount->git_warning));
        call_note(call, "The host's %s is at %s (%s).", mount->host_path, mount->path,
                  mount->writable ? "writable" : "read-only");
        if (mount->git_warning)
            call_note(call, "%s", mount->git_warning);
    }
    json_object_set_new(call->structured, "mounts", mounts);
}

void summary_add_shares(struct call *call)
{
    const struct policy *policy = api_policy(call->peer->client);
    auto_buffer struct buffer list = { 0 };
    shares_list(policy, &list);
    json_object_set_new(call->structured, "shares", shares_describe(policy));
    if (list.length > 0)
        call_note(call, "Shared host folders, for copy_files, project, repo and mounts: %s.",
                  list.data);
}

void summary_add_sandbox(struct call *call, const struct sandbox_info *box)
{
    add_overview(call, box);
    json_object_set_new(call->structured, "project", project_describe(box->project));
    network_describe(call, box->allowed_hosts);
    if (box->allowed_hosts->count > 0 && !box->is_transparent)
        call_note(call, NETWORK_ONLY_NAMES);
    if (box->image) {
        json_set_string(call->structured, "image", box->image);
        call_note(call, "Image: %s.%s", box->image,
                  box->keeps_system_after_sudo
                      ? " Until sudo is used, only /workspace, /tmp and the home folder keep files."
                      : "");
    }
    notice_add_launch(call, &box->launch);
    add_limits(call, box);
    add_mounts(call, box);
    summary_add_shares(call);
}

static void add_skipped_submodules(struct call *call, const struct reply_list *skipped)
{
    if (!skipped->items)
        return;
    json_t *entries = json_array();
    for (size_t i = 0; i < skipped->length; i++) {
        struct path_entry entry = reply_path(skipped, i);
        json_array_append_new(
            entries, json_pack("{s:s, s:s}", "path", entry.path, "reason", entry.reason ?: ""));
        call_note(call, "Submodule %s is left empty: %s", entry.path, entry.reason ?: "");
    }
    json_object_set_new(call->structured, "skipped_submodules", entries);
}

static void add_lfs_pointers(struct call *call, const struct reply_list *pointers)
{
    if (pointers->total == 0)
        return;
    json_t *paths = json_array();
    auto_buffer struct buffer list = { 0 };
    for (size_t i = 0; i < pointers->length; i++) {
        const char *path = reply_path(pointers, i).path;
        json_array_append_new(paths, json_string(path));
        if (i < MAX_POINTERS_SHOWN)
            append_to_list(&list, path);
    }
    json_object_set_new(call->structured, "lfs_pointers", paths);
    json_set_count(call->structured, "lfs_pointers_count", pointers->total);
    call_note(call,
              "Warning: %" PRIu64 " file%s only a Git LFS pointer, not the content: %.600s%s. "
              "Bring the content from a checkout on the host with copy_files, or run git lfs pull "
              "if the sandbox has git-lfs and may reach the server.",
              pointers->total, pointers->total == 1 ? " holds" : "s hold", buffer_text(&list),
              pointers->total > MIN(pointers->length, MAX_POINTERS_SHOWN) ? " and more" : "");
}

void summary_add_clone(struct call *call, const struct clone_report *clone, bool skipped_files)
{
    json_object_update_new(call->structured, json_pack("{s:s, s:s*}", "commit", clone->commit,
                                                       "branch", clone->branch));
    call_note(call, "Cloned to " GUEST_WORKSPACE ": commit %.40s, %s%.100s.", clone->commit,
              clone->branch ? "on branch " : "detached", clone->branch ?: "");
    if (clone->uncommitted > 0)
        call_note(call,
                  "Warning: the repository on the host has uncommitted changes (%" PRIu64
                  " paths) that did not come along. copy_files brings them.",
                  clone->uncommitted);
    add_skipped_submodules(call, &clone->skipped_submodules);
    add_lfs_pointers(call, &clone->lfs_pointers);
    if (skipped_files)
        call_note(call, "Some files were not written, as when a mount is in their place; git "
                        "status shows which.");
}
