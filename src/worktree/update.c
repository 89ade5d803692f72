#include "worktree/update.h"

#include <stdio.h>

#include "archive/merge.h"
#include "os/sync.h"
#include "worktree/map.h"

#define CHANGED_MEANWHILE "it has just changed; try again"

/* Checking */

struct emptiness {
    struct worktree *tree;
    const struct map *deleted;
    const char *directory;
    bool is_empty;
};

static bool will_be_empty(struct worktree *tree, const struct map *deleted, const char *directory);

static void check_is_deleted(void *ctx, const char *name, const struct file_status *status)
{
    struct emptiness *check = ctx;
    auto_free char *path = xasprintf("%s/%s", check->directory, name);
    if (check->is_empty && !map_get_text(check->deleted, path))
        check->is_empty =
            status->mode == MODE_DIRECTORY && will_be_empty(check->tree, check->deleted, path);
}

static bool will_be_empty(struct worktree *tree, const struct map *deleted, const char *directory)
{
    struct emptiness check = { tree, deleted, directory, true };
    return worktree_list(tree, directory, check_is_deleted, &check) == MODE_DIRECTORY &&
           check.is_empty;
}

/* The length of the longest part of the path that is an existing directory. */
static size_t existing_depth(struct worktree *tree, const char *path)
{
    const char *slash = strrchr(path, '/');
    while (slash && worktree_directory(tree, path, (size_t)(slash - path)) < 0)
        slash = memrchr(path, '/', (size_t)(slash - path));
    return slash ? (size_t)(slash - path) : 0;
}

static bool is_as_expected(struct worktree *tree, const struct file_update *file)
{
    struct file_status now = worktree_status(tree, file->path);
    if (mode_has_content(file->expected.mode))
        return file_status_equal(&now, &file->expected);
    return now.mode == MODE_ABSENT || now.mode == MODE_DIRECTORY;
}

static const char *obstacle(struct worktree *tree, const struct map *deleted,
                            struct file_update *file)
{
    const char *path = file->path;
    if (!is_as_expected(tree, file))
        return CHANGED_MEANWHILE;
    if (file->expected.mode == MODE_DIRECTORY && !will_be_empty(tree, deleted, path))
        return "a directory with other files has that name";

    size_t depth = file->staged_depth = existing_depth(tree, path);
    const char *end = strchr(path + depth + 1, '/');
    auto_free char *missing = end ? xstrndup(path, (size_t)(end - path)) : NULL;
    if (missing && !map_get_text(deleted, missing) &&
        worktree_status(tree, missing).mode != MODE_ABSENT)
        return "a file or a symlink is in the place of its directory";
    if (faccessat(worktree_directory(tree, path, depth), ".", W_OK, 0) < 0)
        return "its directory is not writable";
    return NULL;
}

bool update_check(const struct update *update)
{
    auto_map struct map deleted = { 0 };
    for (size_t i = 0; i < update->count; i++)
        if (update->files[i].mode == MODE_ABSENT)
            map_put_text(&deleted, update->files[i].path, &update->files[i]);

    bool is_clear = true;
    for (size_t i = 0; i < update->count; i++) {
        const char *reason = obstacle(update->tree, &deleted, &update->files[i]);
        if (reason)
            update->conflict(update->ctx, i, reason);
        is_clear &= !reason;
    }
    return is_clear;
}

/* Staging */

static char *temporary_name(const struct update *update, size_t index)
{
    return xasprintf(".~%s-%zu", update->id, index);
}

static int fail_to_write(const struct file_update *file, struct error *err)
{
    return fail(err, error_code_for_errno(errno), "Cannot write %.300s: %m.", file->path);
}

/* A file keeps its permissions, except that whoever can read it can execute it or not. */
static void keep_permissions(struct worktree *tree, const struct file_update *file, int fd)
{
    const char *name;
    struct stat old;
    mode_t mode = file->permissions;
    int dir = worktree_parent(tree, file->path, &name);
    if (mode_is_regular(file->expected.mode) &&
        fstatat(dir, name, &old, AT_SYMLINK_NOFOLLOW) == 0) {
        mode = old.st_mode & 0777;
        (void)!fchown(fd, old.st_uid, old.st_gid);
    }
    if (mode == 0)
        return;
    if (file->mode == MODE_FILE && mode & S_IXUSR)
        mode &= 0666;
    else if (file->mode == MODE_EXECUTABLE && !(mode & S_IXUSR))
        mode |= (mode & 0444) >> 2 | S_IXUSR;
    fchmod(fd, mode);
}

static int stage(const struct update *update, size_t index)
{
    const struct file_update *file = &update->files[index];
    auto_free char *name = temporary_name(update, index);
    int dir = worktree_directory(update->tree, file->path, file->staged_depth);
    if (file->mode == MODE_LINK)
        return symlinkat(file->target, dir, name);

    auto_fd int fd = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                            file->mode == MODE_EXECUTABLE ? 0777 : 0666);
    if (fd < 0)
        return -1;
    keep_permissions(update->tree, file, fd);
    if (update->write(update->ctx, index, fd) < 0)
        return -1;
    return update->count <= MERGE_MAX_FSYNCS && fsync(fd) < 0 && errno != EINVAL ? -1 : 0;
}

static void sync_if_many(const struct update *update)
{
    if (update->count <= MERGE_MAX_FSYNCS)
        return;
    auto_fd int fd = openat(update->tree->root, ".", O_RDONLY | O_CLOEXEC);
    syncfs(fd);
}

int update_stage(const struct update *update, struct error *err)
{
    for (size_t i = 0; i < update->count; i++)
        if (update->files[i].mode != MODE_ABSENT && stage(update, i) < 0)
            return fail_to_write(&update->files[i], err);
    sync_if_many(update);
    return 0;
}

void update_discard(const struct update *update)
{
    worktree_close(update->tree);
    for (size_t i = 0; i < update->count; i++) {
        const char *path = update->files[i].path;
        auto_free char *name = temporary_name(update, i);
        for (const char *end = path; end; end = strchr(end + 1, '/'))
            unlinkat(worktree_directory(update->tree, path, (size_t)(end - path)), name, 0);
    }
}

/* Committing */

/* As in git, a directory goes with its last file. */
static int delete_file(struct worktree *tree, const char *path)
{
    const char *name;
    int dir = worktree_parent(tree, path, &name);
    if (unlinkat(dir, name, 0) < 0)
        return -1;
    auto_free char *directory = xstrdup(path);
    for (char *slash; (slash = strrchr(directory, '/'));) {
        *slash = '\0';
        dir = worktree_parent(tree, directory, &name);
        if (unlinkat(dir, name, AT_REMOVEDIR) < 0)
            break;
    }
    return 0;
}

static void remove_empty_directories(int dir, const char *name)
{
    auto_dir DIR *listing = open_listing(dir, name);
    for (struct dirent *entry; listing && (entry = next_entry(listing));)
        remove_empty_directories(dirfd(listing), entry->d_name);
    unlinkat(dir, name, AT_REMOVEDIR);
}

static int make_parents(struct worktree *tree, const struct file_update *file)
{
    const char *path = file->path, *name;
    for (const char *end = path + file->staged_depth; (end = strchr(end + 1, '/'));) {
        auto_free char *directory = xstrndup(path, (size_t)(end - path));
        int dir = worktree_parent(tree, directory, &name);
        if (mkdirat(dir, name, 0777) < 0 && errno != EEXIST)
            return -1;
    }
    return 0;
}

static int put_in_place(const struct update *update, size_t index)
{
    struct worktree *tree = update->tree;
    const struct file_update *file = &update->files[index];
    auto_free char *temporary = temporary_name(update, index);
    auto_fd int from =
        fcntl(worktree_directory(tree, file->path, file->staged_depth), F_DUPFD_CLOEXEC, 0);
    if (from < 0 || make_parents(tree, file) < 0)
        return -1;
    const char *name;
    int to = worktree_parent(tree, file->path, &name);
    if (file->expected.mode == MODE_DIRECTORY)
        remove_empty_directories(to, name);
    return renameat(from, temporary, to, name);
}

static void sync_directories(const struct update *update)
{
    sync_if_many(update);
    for (size_t i = 0; i < update->count && update->count <= MERGE_MAX_FSYNCS; i++) {
        const char *path = update->files[i].path;
        sync_directory(worktree_directory(update->tree, path, existing_depth(update->tree, path)),
                       ".");
    }
}

int update_commit(const struct update *update, struct error *err)
{
    const struct file_update *files = update->files;
    worktree_close(update->tree);
    for (size_t i = 0; i < update->count; i++) /* staging can take long */
        if (!is_as_expected(update->tree, &files[i]))
            return fail(err, ERR_CONFLICT, "Cannot write %.300s: " CHANGED_MEANWHILE ".",
                        files[i].path);

    for (size_t i = 0; i < update->count; i++)
        if (files[i].mode == MODE_ABSENT && delete_file(update->tree, files[i].path) < 0)
            return fail_to_write(&files[i], err);
    for (size_t i = 0; i < update->count; i++)
        if (files[i].mode != MODE_ABSENT && put_in_place(update, i) < 0)
            return fail_to_write(&files[i], err);
    sync_directories(update);
    return 0;
}
