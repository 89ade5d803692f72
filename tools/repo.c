#include "tools/repo.h"

#include <ctype.h>
#include <inttypes.h>
#include <unistd.h>

#include "net/git_url.h"
#include "policy/shares.h"

#define MAX_POINTERS_SHOWN 5

static int check_ref(const char *ref, struct error *err)
{
    bool valid = ref[0] != '-' && ref[0] != '/' && !strstr(ref, "..") && !strstr(ref, "@{") &&
                 !strpbrk(ref, " ~^:?*[\\");
    for (const char *each = ref; *each; each++)
        valid &= !iscntrl((unsigned char)*each);
    return valid ? 0
                 : fail(err, ERR_INVALID_ARGUMENT,
                        "'%.100s' cannot be a ref. Give a branch, a tag or a commit's id.", ref);
}

/* Returns what the helper is to clone. "owner/name" is a shared folder if there is one so named. */
static char *check_source(const struct manager *manager, const char *given, struct error *err)
{
    const struct policy *policy = manager->options.policy;
    auto_source struct git_source source = { 0 };
    if (git_source_parse(given, &source, err) < 0)
        return NULL;

    struct host_path resolved = { 0 };
    if (source.local || !strchr(given, ':'))
        shares_resolve(policy, manager->store.path, source.local ? source.url : given, false,
                       &resolved, err);
    if (source.local || (resolved.path && access(resolved.path, F_OK) == 0))
        return resolved.path;
    free(resolved.path);

    struct permit permit;
    return policy_check_git_host(policy, &source.endpoint, &permit, err) < 0 ? NULL
                                                                             : xstrdup(given);
}

json_t *repo_check(const struct call *call, struct error *err)
{
    const char *ref = json_get_string(call->args, "ref", NULL);
    if (ref && check_ref(ref, err) < 0)
        return NULL;
    auto_free char *repo =
        check_source(client_of(call)->manager, json_get_string(call->args, "repo", ""), err);
    return repo ? json_pack("{s:s, s:o, s:s*}", "kind", "clone", "repo", json_from_text(repo),
                            "ref", ref)
                : NULL;
}

static void describe_lfs(struct call *call, const json_t *clone)
{
    uint64_t count = json_get_count(clone, "lfs_pointers_count", 0);
    json_t *paths = json_object_get(clone, "lfs_pointers");
    if (count == 0)
        return;
    auto_buffer struct buffer list = { 0 };
    size_t shown = MIN(json_array_size(paths), MAX_POINTERS_SHOWN);
    for (size_t i = 0; i < shown; i++)
        append_to_list(&list, json_string_value(json_array_get(paths, i)) ?: "");
    json_object_set(call->facts, "lfs_pointers", paths);
    json_set_count(call->facts, "lfs_pointers_count", count);
    call_note(call,
              "Warning: %" PRIu64 " file%s only a Git LFS pointer, not the content: %.600s%s. "
              "Bring the content from a checkout on the host with copy_files, or run git lfs pull "
              "if the sandbox has git-lfs and may reach the server.",
              count, count == 1 ? " holds" : "s hold", buffer_text(&list),
              count > shown ? " and more" : "");
}

static void describe(struct call *call, const json_t *written, const json_t *clone)
{
    const char *commit = json_get_string(clone, "commit", ""),
               *branch = json_get_string(clone, "branch", NULL);
    json_t *skipped = json_object_get(clone, "skipped_submodules");
    json_object_update_new(call->facts, json_pack("{s:s, s:s*, s:O*}", "commit", commit, "branch",
                                                  branch, "skipped_submodules", skipped));
    call_note(call, "Cloned to " GUEST_WORKSPACE ": commit %.40s, %s%.100s.", commit,
              branch ? "on branch " : "detached", branch ?: "");

    uint64_t uncommitted = json_get_count(clone, "uncommitted", 0);
    if (uncommitted > 0)
        call_note(call,
                  "Warning: the repository on the host has uncommitted changes (%" PRIu64
                  " paths) that did not come along. copy_files brings them.",
                  uncommitted);
    for (size_t i = 0; i < json_array_size(skipped); i++)
        call_note(call, "Submodule %s is left empty: %s",
                  json_get_string(json_array_get(skipped, i), "path", ""),
                  json_get_string(json_array_get(skipped, i), "reason", ""));
    describe_lfs(call, clone);
    if (json_get_count(written, "skipped_count", 0) > 0)
        call_note(call, "Some files were not written, as when a mount is in their place; git "
                        "status shows which.");
}

static void on_cloned(void *ctx, json_t *written, json_t *clone, const struct error *err)
{
    struct call *call = ctx;
    struct task *task = task_of(call);
    struct manager *manager = task->box->manager;
    store_discard_scratch(&manager->store, task->box->id);
    gc_empty_trash(&manager->gc);
    task_on_cancel(call, NULL, NULL);

    if (!err)
        describe(call, written, clone);
    sandbox_end_filling(task->box, err);
}

void repo_clone(struct call *call, json_t *job, ready_cb *done)
{
    struct sandbox *box = task_of(call)->box;
    auto_free char *scratch = store_scratch_path(&box->manager->store, box->id);
    json_set_string(job, "scratch", scratch);
    sandbox_begin_filling(box);
    sandbox_when_ready(box, done, call);
    task_transfer(call, &(struct transfer_spec){
                            .job = job, .guest_path = GUEST_WORKSPACE, .done = on_cloned });
}
