/* A linked worktree's `.git` file names a path in the main repository's git directory. If that
 * directory is shared, it is mounted too, at its host path, and is guarded like any other mount.
 * The main working tree stays out.
 *
 * A submodule or a subdirectory only gets a warning: git needs the directories above it, and the
 * caller has not asked to show those.
 *
 * The added mounts are not recorded, so each launch applies the shares of its own server. */
#include "sandbox/files/git_mounts.h"

#include <sys/stat.h>

#include "backends/common/mounts/git_paths.h"
#include "base/text.h"
#include "policy/shares.h"
#include "sandbox/files/mounts.h"
#include "wire/protocol.h"

struct job {
    uv_work_t work;
    const struct manager *manager;
    json_t *mounts;
    git_mounts_cb *done;
    void *ctx;
};

static const char *host_path_of(const json_t *mount)
{
    return json_get_string(mount, "host_path", "");
}

static const char *path_of(const json_t *mount)
{
    return json_get_string(mount, "path", "");
}

__attribute__((format(printf, 2, 3))) static void set_warning(json_t *mount, const char *fmt, ...)
{
    char reason[1024];
    va_list ap;
    va_start(ap, fmt);
    vsnprintf(reason, sizeof reason, fmt, ap);
    va_end(ap);
    auto_free char *text = xasprintf(
        "%s To work on a copy instead, pass the directory as create_sandbox's project.", reason);
    strip_controls(text);
    json_object_set_new(mount, "git_warning", json_from_text(text));
}

/* The path at which git in the sandbox looks for the git directory. */
static char *follow_in_sandbox(const json_t *mount, const char *pointer)
{
    auto_free char *copy = xstrdup(pointer);
    char *current = xstrdup(pointer[0] == '/' ? "/" : path_of(mount));
    for (char *rest = copy, *name; (name = strsep(&rest, "/"));) {
        auto_free char *above = current, *below = xasprintf("%s/%s", above, name);
        current = streq(name, "..") ? path_parent(above) : path_normalize(below);
    }
    return current;
}

/* Returns the mount that shows the host's `host_path` at `path`, or NULL. */
static const json_t *find_mount(const json_t *mounts, const char *host_path, const char *path)
{
    for (size_t i = 0; i < json_array_size(mounts); i++) {
        const json_t *mount = json_array_get(mounts, i);
        if (path_is_within(path, path_of(mount)) &&
            path_is_within(host_path, host_path_of(mount)) &&
            streq(path + strlen(path_of(mount)), host_path + strlen(host_path_of(mount))))
            return mount;
    }
    return NULL;
}

static bool is_mounted_read_only(const json_t *mounts, const char *host_path)
{
    for (size_t i = 0; i < json_array_size(mounts); i++) {
        const json_t *mount = json_array_get(mounts, i);
        if (!json_get_flag(mount, "writable") && path_is_within(host_path, host_path_of(mount)))
            return true;
    }
    return false;
}

static bool has_mount_from(const json_t *mounts, const char *directory)
{
    for (size_t i = 0; i < json_array_size(mounts); i++) {
        const char *host_path = host_path_of(json_array_get(mounts, i));
        if (path_is_within(host_path, directory) && !streq(host_path, directory))
            return true;
    }
    return false;
}

/* Returns the new mount, or NULL after setting the worktree's warning. */
static const json_t *add_git_directory(struct job *job, json_t *worktree, const char *common)
{
    const struct manager *manager = job->manager;
    struct host_path shared;
    struct error err;
    if (shares_resolve(manager->options.policy, manager->store.path, common, false, &shared, &err) <
        0) {
        set_warning(worktree,
                    "Git will fail there: it is a linked worktree of %.300s, which is not shared. "
                    "The operator can share that with --share.",
                    common);
        return NULL;
    }
    auto_free char *resolved = shared.path;
    /* Such a repository usually holds its other worktrees too, and guarding it would make the
     * mounts from inside it read-only. */
    if (has_mount_from(job->mounts, common)) {
        set_warning(worktree,
                    "Git will fail there: it is a linked worktree of %.300s, which is not added "
                    "while a directory inside it is mounted. Move the worktree out with `git "
                    "worktree move` on the host.",
                    common);
        return NULL;
    }
    /* In the sandbox's own directories, git would take it for the repository of their files. */
    if (!streq(resolved, common) || path_is_within(common, GUEST_WORKSPACE) ||
        path_is_within(common, GUEST_HOME) ||
        mounts_check_paths(manager, common, common, job->mounts, &err) < 0) {
        set_warning(worktree,
                    "Git will fail there: it is a linked worktree of %.300s, and the sandbox has "
                    "another use for that path.",
                    common);
        return NULL;
    }
    bool writable = json_get_flag(worktree, "writable") && shared.share->writable &&
                    !is_mounted_read_only(job->mounts, common);
    json_t *added =
        json_pack("{s:s, s:s, s:b}", "host_path", common, "path", common, "writable", writable);
    json_array_append_new(job->mounts, added);
    return added;
}

/* A submodule's `.git` file has a relative path, which is right only from the host's path. */
static bool has_displaced_submodules(const json_t *mount, const char *git_dir, const char *path)
{
    auto_free char *modules = xasprintf("%s/modules", git_dir);
    return streq(git_dir, path) && !streq(path_of(mount), host_path_of(mount)) &&
           lstat(modules, &(struct stat){ 0 }) == 0;
}

static void complete_worktree(struct job *job, json_t *mount, const struct git_checkout *checkout,
                              const char *path)
{
    const json_t *holder = find_mount(job->mounts, checkout->git_dir, path);
    if (!holder && !streq(path, checkout->git_dir)) {
        set_warning(mount,
                    "Git will fail there: it is a linked worktree, and the path in its .git file "
                    "leads elsewhere in the sandbox. If that path is relative, mount the worktree "
                    "with path equal to host_path.");
        return;
    }
    holder = holder ?: add_git_directory(job, mount, checkout->common);
    if (!holder)
        return;
    if (json_get_flag(mount, "writable") && !json_get_flag(holder, "writable"))
        set_warning(mount,
                    "Git cannot stage or commit there: it is a linked worktree of %.300s, which is "
                    "shared or mounted read-only. Make that writable.",
                    checkout->common);
    else if (has_displaced_submodules(mount, checkout->git_dir, path))
        set_warning(mount, "Git will fail on its submodules, whose .git files have relative paths. "
                           "Mount it with path equal to host_path.");
}

static void complete_mount(struct job *job, json_t *mount)
{
    __attribute__((cleanup(git_checkout_clear))) struct git_checkout checkout;
    git_checkout_find(host_path_of(mount), &checkout);
    if (checkout.top && !streq(checkout.top, host_path_of(mount))) {
        set_warning(mount,
                    "Git will not find its repository: it is a subdirectory of %.300s. If you "
                    "need git, mount that.",
                    checkout.top);
        return;
    }
    if (!checkout.git_dir)
        return;
    auto_free char *path = follow_in_sandbox(mount, checkout.pointer);
    if (checkout.common)
        complete_worktree(job, mount, &checkout, path);
    else if (!find_mount(job->mounts, checkout.git_dir, path))
        set_warning(mount,
                    "Git will fail there: its .git names a git directory that is not in the "
                    "sandbox. For a submodule, mount the superproject. For a worktree that was "
                    "moved, run `git worktree repair` in it on the host.");
}

/* Writable mounts go first, since two worktrees may need the same git directory. */
static void complete_in_pool(uv_work_t *work)
{
    struct job *job = container_of(work, struct job, work);
    size_t count = json_array_size(job->mounts);
    for (size_t i = 0; i < count; i++)
        if (json_get_flag(json_array_get(job->mounts, i), "writable"))
            complete_mount(job, json_array_get(job->mounts, i));
    for (size_t i = 0; i < count; i++)
        if (!json_get_flag(json_array_get(job->mounts, i), "writable"))
            complete_mount(job, json_array_get(job->mounts, i));
}

static void after_completing(uv_work_t *work, int status)
{
    auto_free struct job *job = container_of(work, struct job, work);
    job->done(job->ctx, job->mounts);
}

void git_mounts_complete(const struct manager *manager, const json_t *mounts, git_mounts_cb *done,
                         void *ctx)
{
    struct job *job = xmalloc(sizeof *job);
    *job = (struct job){
        .manager = manager, .mounts = json_deep_copy(mounts), .done = done, .ctx = ctx
    };
    uv_queue_work(manager->loop, &job->work, complete_in_pool, after_completing);
}
