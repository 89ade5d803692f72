#include "guest/snapshot/in_use.h"

#include "archive/format.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "guest/core/config.h"
#include "guest/proc/procfs.h"
#include "os/fd.h"

enum action {
    ACTION_NONE, /* in a mounted host directory, or deleted and not in the snapshot */
    ACTION_KEEP,
    ACTION_REPLACE,
};

/* One for each path that is in use. */
struct decision {
    enum action action;
    char *stored; /* see restore_commit_stored_path */
    struct stat old, fresh;
};

struct plan {
    struct restore_commit *commit;
    struct open_files uses; /* those of one process are adjacent */
    size_t *decision_of;    /* for each use */
    struct decision *decisions;
    size_t count;
    json_t *by_path, *same_directories; /* caches */
};

/* Follows no symlink, since that would reach a file at a different path. */
static int open_parent_below(int root, const char *path)
{
    auto_free char *copy = xstrdup(path);
    auto_fd int dir = fcntl(root, F_DUPFD_CLOEXEC, 0);
    for (char *rest = copy, *part; dir >= 0 && (part = strsep(&rest, "/")) && rest;) {
        auto_fd int above = take_fd(&dir);
        dir = openat(above, part, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    }
    return take_fd(&dir);
}

/* Compares contents, because a write through a mapping need not change the mtime. */
static bool has_same_bytes(int old_dir, int fresh_dir, const char *name)
{
    static char ours[64 * KIB], theirs[sizeof ours];
    int flags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    auto_fd int old = openat(old_dir, name, flags), fresh = openat(fresh_dir, name, flags);
    for (;;) {
        ssize_t count = read(old, ours, sizeof ours);
        if (count < 0 || read(fresh, theirs, sizeof theirs) != count ||
            memcmp(ours, theirs, (size_t)count) != 0)
            return false;
        if (count == 0)
            return true;
    }
}

static bool is_same(int old_dir, int fresh_dir, const char *name, unsigned depth);

static bool has_same_entries(int old_dir, int fresh_dir, const char *name, unsigned depth)
{
    auto_dir DIR *old = open_listing(old_dir, name), *fresh = open_listing(fresh_dir, name);
    if (!old || !fresh || depth >= TREE_MAX_DEPTH)
        return false;
    for (struct dirent *entry; (entry = next_entry(fresh));)
        if (faccessat(dirfd(old), entry->d_name, F_OK, AT_SYMLINK_NOFOLLOW) < 0)
            return false;
    for (struct dirent *entry; (entry = next_entry(old));)
        if (!is_same(dirfd(old), dirfd(fresh), entry->d_name, depth + 1))
            return false;
    return true;
}

static bool is_same(int old_dir, int fresh_dir, const char *name, unsigned depth)
{
    struct stat old, fresh;
    if (fresh_dir < 0 || fstatat(old_dir, name, &old, AT_SYMLINK_NOFOLLOW) < 0)
        return false;
    if (fstatat(fresh_dir, name, &fresh, AT_SYMLINK_NOFOLLOW) < 0)
        return S_ISSOCK(old.st_mode); /* snapshots leave out sockets */
    if (old.st_mode != fresh.st_mode || old.st_uid != fresh.st_uid || old.st_gid != fresh.st_gid)
        return false;
    if (S_ISDIR(old.st_mode))
        return has_same_entries(old_dir, fresh_dir, name, depth);
    if (S_ISLNK(old.st_mode))
        return old.st_size == fresh.st_size && old.st_mtim.tv_sec == fresh.st_mtim.tv_sec &&
               old.st_mtim.tv_nsec == fresh.st_mtim.tv_nsec;
    return !S_ISREG(old.st_mode) ||
           (old.st_size == fresh.st_size && has_same_bytes(old_dir, fresh_dir, name));
}

static bool is_unchanged(const struct plan *plan, const char *stored)
{
    auto_fd int old_dir = open_parent_below(plan->commit->files, stored),
                fresh_dir = open_parent_below(plan->commit->fresh, stored);
    return is_same(old_dir, fresh_dir, basename(stored), 0);
}

static bool is_directory_unchanged(struct plan *plan, const char *stored)
{
    if (!json_object_get(plan->same_directories, stored))
        json_object_set_new_nocheck(plan->same_directories, stored,
                                    json_boolean(is_unchanged(plan, stored)));
    return json_get_flag(plan->same_directories, stored);
}

/* The top directory of "home/db/base/1" is "home/db". A file directly in "home" has none. */
static bool is_top_directory_unchanged(struct plan *plan, const char *stored)
{
    const char *first = strchr(stored, '/'), *second = first ? strchr(first + 1, '/') : NULL;
    if (!second)
        return true;
    auto_free char *top = xstrndup(stored, (size_t)(second - stored));
    return is_directory_unchanged(plan, top);
}

/* False if a mount hides the stored file. gVisor numbers inodes per mount, so there the path is
 * trusted. */
static bool is_stored_file(const struct open_file *use, const struct stat *stored)
{
    struct stat seen;
    return guest.is_in_gvisor || (lstat(use->path, &seen) == 0 && seen.st_dev == stored->st_dev &&
                                  seen.st_ino == stored->st_ino);
}

static struct decision decide(const struct plan *plan, const struct open_file *use)
{
    struct decision decision = { .action = ACTION_NONE,
                                 .stored = restore_commit_stored_path(use->path) };
    const char *stored = decision.stored;
    if (!stored)
        return decision;
    auto_fd int fresh_dir = open_parent_below(plan->commit->fresh, stored);
    fstatat(fresh_dir, basename(stored), &decision.fresh, AT_SYMLINK_NOFOLLOW);
    if (use->is_deleted) {
        decision.old.st_mode = use->mode;
        decision.action = decision.fresh.st_ino ? ACTION_REPLACE : ACTION_NONE;
        return decision;
    }
    if (fstatat(plan->commit->files, stored, &decision.old, AT_SYMLINK_NOFOLLOW) < 0 ||
        !is_stored_file(use, &decision.old))
        return decision;

    /* A directory can always stay. If the snapshot lacks it, it is removed, and uses of it fail. */
    bool can_stay = S_ISDIR(decision.old.st_mode) ||
                    (restore_commit_can_keep(plan->commit, stored, &decision.fresh) &&
                     is_unchanged(plan, stored));
    decision.action = can_stay ? ACTION_KEEP : ACTION_REPLACE;
    return decision;
}

static void decide_each_path(struct plan *plan)
{
    for (size_t i = 0; i < plan->uses.count; i++) {
        const struct open_file *use = &plan->uses.items[i];
        auto_free char *key = xasprintf("%d%s", use->is_deleted, use->path);
        size_t index = json_get_count(plan->by_path, key, plan->count);
        if (index == plan->count) {
            json_object_set_new_nocheck(plan->by_path, key, json_integer((json_int_t)index));
            plan->decisions[plan->count++] = decide(plan, use);
        }
        plan->decision_of[i] = index;
        struct decision *decision = &plan->decisions[index];
        if (decision->action == ACTION_KEEP && use->is_read_write && S_ISREG(use->mode) &&
            !is_top_directory_unchanged(plan, decision->stored))
            decision->action = ACTION_REPLACE;
    }
}

static bool is_kept_file(const struct decision *decision)
{
    return decision->action == ACTION_KEEP && decision->fresh.st_ino &&
           !S_ISDIR(decision->old.st_mode);
}

/* After the restore, two names must be hard links exactly if they are in the snapshot. Returns true
 * if that changed any decision. */
static bool replace_mismatched_links(struct plan *plan)
{
    bool changed = false;
    const struct decision *end = plan->decisions + plan->count;
    for (struct decision *one = plan->decisions; one < end; one++) {
        if (!is_kept_file(one) || (one->old.st_nlink == 1 && one->fresh.st_nlink == 1))
            continue;
        for (const struct decision *other = plan->decisions; other < end; other++) {
            bool same_old = one->old.st_ino == other->old.st_ino,
                 same_fresh = one->fresh.st_ino == other->fresh.st_ino;
            if (same_old == same_fresh && (!same_old || other->action != ACTION_REPLACE))
                continue;
            one->action = ACTION_REPLACE;
            changed = true;
            break;
        }
    }
    return changed;
}

/* Returns the decision for a read-write regular file among uses [first, end) that has `action`, or
 * NULL. */
static struct decision *find_read_write(const struct plan *plan, size_t first, size_t end,
                                        enum action action)
{
    for (size_t i = first; i < end; i++) {
        struct decision *decision = &plan->decisions[plan->decision_of[i]];
        if (plan->uses.items[i].is_read_write && S_ISREG(decision->old.st_mode) &&
            decision->action == action)
            return decision;
    }
    return NULL;
}

/* A process's read-write files are replaced together. Otherwise SQLite, on closing, would write a
 * replaced log into a database that was kept. Returns true if that changed any decision. */
static bool replace_companions(struct plan *plan)
{
    bool changed = false;
    for (size_t first = 0, end = 0; first < plan->uses.count; first = end) {
        while (end < plan->uses.count && plan->uses.items[end].pid == plan->uses.items[first].pid)
            end++;
        if (!find_read_write(plan, first, end, ACTION_REPLACE))
            continue;
        for (struct decision *kept; (kept = find_read_write(plan, first, end, ACTION_KEEP));) {
            kept->action = ACTION_REPLACE;
            changed = true;
        }
    }
    return changed;
}

static bool is_affected(struct plan *plan, const struct open_file *use,
                        const struct decision *decision)
{
    if (use->kind == OPEN_DATA_DIRECTORY && decision->action == ACTION_KEEP)
        return !is_directory_unchanged(plan, decision->stored);
    return use->kind == OPEN_UNKNOWN || decision->action == ACTION_REPLACE;
}

static void find_uses(pid_t pid, void *list)
{
    if (pid != getppid())
        open_files_find(pid, list);
}

void in_use_decide(struct restore_commit *commit, struct open_files *replaced)
{
    json_auto_t *by_path = json_object(), *same_directories = json_object();
    struct plan plan = { .commit = commit,
                         .by_path = by_path,
                         .same_directories = same_directories };
    procfs_for_each(find_uses, &plan.uses);
    auto_free size_t *decision_of = xmalloc((plan.uses.count + 1) * sizeof *decision_of);
    auto_free struct decision *decisions = xmalloc((plan.uses.count + 1) * sizeof *decisions);
    plan.decision_of = decision_of;
    plan.decisions = decisions;

    decide_each_path(&plan);
    while (replace_companions(&plan) || replace_mismatched_links(&plan))
        ;
    for (size_t i = 0; i < plan.uses.count; i++)
        if (is_affected(&plan, &plan.uses.items[i], &decisions[decision_of[i]]))
            open_files_add(replaced, &plan.uses.items[i]);
    for (const struct decision *each = decisions; each < decisions + plan.count; each++) {
        if (each->action == ACTION_KEEP)
            restore_commit_keep(commit, each->stored, &each->old, &each->fresh);
        free(each->stored);
    }
    open_files_clear(&plan.uses);
}
