/* Mount protection has three stages: scan.c finds repositories and FIFOs, git_paths.c turns the
 * repositories into guards, and the backend enforces each guard with a mount.
 *
 * The guards do not last, because the host keeps changing the files. For example, `git config`
 * replaces its file, and the read-only mount disappears with the old inode. So between
 * protection_start and protection_end, the server calls protection_check, which plans the guards
 * again and adds any that are missing. If the backend cannot add them, the sandbox must stop;
 * its next launch starts with a full set.
 *
 * Each finding is either `existing`, and guarded, or `created`, and not guarded:
 *
 * - Whatever a launch finds is guarded.
 * - A repository that appears while code runs is left unguarded, so that code can keep working
 *   in it. It is reported.
 * - A repository that appears between calls is guarded at once, if the backend can do that. It
 *   is still reported, because a background thread may have created it.
 * - A plain linked worktree that the host adds is always guarded, and is not reported.
 *
 * Guards are added before new repositories are judged, so that code cannot change one after it
 * was found harmless. One mutex serialises all of this. */
#include "backends/common/mounts/protection.h"

#include <pthread.h>
#include <sys/sysmacros.h>

#include "backends/common/mounts/git_paths.h"
#include "backends/common/mounts/placeholders.h"
#include "backends/common/mounts/scan.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

#define MAX_WRITABLE_ENTRIES 1000000
/* A read-only mount is scanned only for FIFOs, which does not justify a slow start. */
#define MAX_READ_ONLY_ENTRIES 10000
#define MAX_REPOSITORIES 500
#define MAX_GUARDS 8000
#define MAX_EVENTS 100
/* Adding guards is retried, because the host may be changing the same paths. */
#define ADD_ATTEMPTS 3

struct protection {
    struct mount *mounts;
    struct scan **scans;
    size_t count;
    bool any_writable;

    pthread_mutex_t lock; /* protects the members below, and the scans */
    bool is_running, has_lost_guard;
    json_t *existing; /* guarded findings, in scan_run's format */
    json_t *created;  /* unguarded findings, which code may have created */
    json_t *reported; /* repositories known to the previous launch; NULL after a rescan */
    struct placeholders held;
    struct guards guards;
    add_guards_fn *add;
    int pidfd;
};

struct protection *protection_new(const struct mount *mounts, size_t count, const json_t *reported)
{
    struct protection *protection = xmalloc(sizeof *protection);
    *protection = (struct protection){ .mounts = xmalloc(count * sizeof *mounts),
                                       .scans = xmalloc(count * sizeof(struct scan *)),
                                       .count = count,
                                       .lock = PTHREAD_MUTEX_INITIALIZER,
                                       .existing = json_object(),
                                       .created = json_object(),
                                       .reported = json_deep_copy(reported),
                                       .held.locks = json_object(),
                                       .pidfd = -1 };
    for (size_t i = 0; i < count; i++) {
        protection->mounts[i] = mounts[i];
        protection->mounts[i].host_path = xstrdup(mounts[i].host_path);
        protection->mounts[i].path = xstrdup(mounts[i].path);
        protection->scans[i] = scan_new(mounts[i].host_path);
        protection->any_writable |= mounts[i].writable;
    }
    return protection;
}

static void guards_clear(struct guards *guards)
{
    for (size_t i = 0; i < guards->count; i++)
        free(guards->list[i].below);
    free(guards->list);
    *guards = (struct guards){ 0 };
}

void protection_free(struct protection *protection)
{
    for (size_t i = 0; i < protection->count; i++) {
        free((void *)protection->mounts[i].host_path);
        free((void *)protection->mounts[i].path);
        scan_free(protection->scans[i]);
    }
    guards_clear(&protection->guards);
    json_decref(protection->existing);
    json_decref(protection->created);
    json_decref(protection->reported);
    json_decref(protection->held.locks);
    free(protection->held.state_dir);
    free(protection->mounts);
    free(protection->scans);
    free(protection);
}

/* Searching */

static int scan_writable(struct protection *protection, size_t index, json_t *found,
                         struct error *err)
{
    const char *host_path = protection->mounts[index].host_path;
    if (scan_run(protection->scans[index], MAX_WRITABLE_ENTRIES, found) == 0)
        return 0;
    if (errno == E2BIG)
        return fail(err, ERR_LIMIT,
                    "%.300s has more than %d files, too many to search for git repositories. Mount "
                    "a smaller directory, or mount it read-only.",
                    host_path, MAX_WRITABLE_ENTRIES);
    return fail(err, error_code_for_errno(errno),
                "Cannot search %.300s for git repositories: %m. Try again, or mount it read-only.",
                host_path);
}

/* Returns false if the scan did not finish. */
static bool scan_read_only(struct protection *protection, size_t index, json_t *found)
{
    json_auto_t *all = json_object();
    bool is_complete = scan_run(protection->scans[index], MAX_READ_ONLY_ENTRIES, all) == 0;
    const char *path;
    json_t *bits;
    json_object_foreach (all, path, bits)
        if (json_integer_value(bits) == FOUND_FIFO)
            json_object_set_nocheck(found, path, bits);
    return is_complete;
}

static size_t count_repositories(json_t *found)
{
    const char *path;
    json_t *bits;
    size_t count = 0;
    json_object_foreach (found, path, bits)
        if (json_integer_value(bits) & FOUND_REPOSITORY)
            count++;
    return count;
}

/* Planning */

static int compare_guards(const void *left, const void *right)
{
    const struct guard *a = left, *b = right;
    if (a->mount != b->mount)
        return a->mount < b->mount ? -1 : 1;
    return strcmp(a->below, b->below);
}

static void add_guard(struct guards *guards, const struct mount *mount, const char *path,
                      enum guard_kind kind)
{
    struct statx status;
    if (statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS | STATX_BTIME, &status) < 0 ||
        (kind == GUARD_COVERED && !S_ISFIFO(status.stx_mode)))
        return;
    struct statx_timestamp birth = { 0 };
    if (status.stx_mask & STATX_BTIME)
        birth = status.stx_btime;
    else if (S_ISREG(status.stx_mode))
        birth = status.stx_ctime;
    guards->list = xrealloc(guards->list, (guards->count + 1) * sizeof *guards->list);
    guards->list[guards->count++] = (struct guard){
        .kind = kind,
        .mount = mount,
        .below = xstrdup(path + strlen(mount->host_path)),
        .is_link = S_ISLNK(status.stx_mode),
        .device = makedev(status.stx_dev_major, status.stx_dev_minor),
        .inode = status.stx_ino,
        .birth_ns = (uint64_t)birth.tv_sec * 1000000000 + birth.tv_nsec,
    };
}

static bool mount_needs(const struct mount *mount, const json_t *wanted, const char *path,
                        enum guard_kind kind)
{
    if (!path_is_within(path, mount->host_path))
        return false;
    if (kind == GUARD_COVERED || !mount->writable)
        return kind == GUARD_COVERED;
    if (streq(path, mount->host_path)) /* a mount point is already pinned */
        return kind == GUARD_READ_ONLY;
    return kind == GUARD_WRITABLE || !git_paths_inherits_read_only(wanted, path);
}

static int plan(struct protection *protection, struct guards *guards, struct error *err)
{
    json_auto_t *wanted = json_object();
    struct git_paths paths = { protection->mounts, protection->count, &protection->held, wanted };
    if (count_repositories(protection->existing) > MAX_REPOSITORIES)
        return fail(err, ERR_LIMIT,
                    "The writable mounts hold more than %d git repositories, too many to protect. "
                    "Mount a smaller directory, or mount it read-only.",
                    MAX_REPOSITORIES);
    if (protection->any_writable && git_paths_find(&paths, protection->existing, err) < 0)
        return -1;

    /* Nothing below a read-only directory has a guard of its own, so a second mount from inside
     * that directory must be read-only too. */
    for (size_t i = 0; i < protection->count; i++) {
        const char *top = protection->mounts[i].host_path;
        if (git_paths_inherits_read_only(wanted, top) &&
            json_get_count(wanted, top, 0) != GUARD_WRITABLE)
            json_object_set_new_nocheck(wanted, top, json_integer(GUARD_READ_ONLY));
    }

    const char *path;
    json_t *value;
    json_object_foreach (protection->existing, path, value)
        if (json_integer_value(value) == FOUND_FIFO)
            json_object_set_new_nocheck(wanted, path, json_integer(GUARD_COVERED));
    if (json_object_size(wanted) > MAX_GUARDS)
        return fail(err, ERR_LIMIT,
                    "The mounts hold more than %d FIFOs and git files to protect. Mount a "
                    "smaller directory.",
                    MAX_GUARDS);

    json_object_foreach (wanted, path, value) {
        enum guard_kind kind = (enum guard_kind)json_integer_value(value);
        for (size_t i = 0; i < protection->count; i++)
            if (mount_needs(&protection->mounts[i], wanted, path, kind))
                add_guard(guards, &protection->mounts[i], path, kind);
    }
    if (guards->count > 0)
        qsort(guards->list, guards->count, sizeof *guards->list, compare_guards);
    return 0;
}

/* Starting and stopping */

static void unlock(struct protection **protection)
{
    pthread_mutex_unlock(&(*protection)->lock);
}
#define auto_unlock __attribute__((cleanup(unlock)))

static struct protection *lock(struct protection *protection)
{
    pthread_mutex_lock(&protection->lock);
    return protection;
}

int protection_start(const struct launch_spec *spec, struct guards *guards, struct error *err)
{
    *guards = (struct guards){ 0 };
    if (!spec->protection)
        return 0;
    auto_unlock struct protection *protection = lock(spec->protection);
    if (!protection->held.state_dir)
        protection->held.state_dir = xstrdup(spec->host->state_dir);
    json_object_clear(protection->existing);
    guards_clear(&protection->guards);
    for (size_t i = 0; i < protection->count; i++) {
        const struct mount *mount = &protection->mounts[i];
        if (mount->writable && scan_writable(protection, i, protection->existing, err) < 0)
            return -1;
        if (!mount->writable && !scan_read_only(protection, i, protection->existing) &&
            !spec->report->notice)
            spec->report->notice = "A read-only mount is too large to search for FIFOs (named "
                                   "pipes), so code could open one that the host has there.";
    }
    if (plan(protection, &protection->guards, err) < 0)
        return -1;
    protection->is_running = true;
    *guards = protection->guards;
    return 0;
}

void protection_attach(struct protection *given, add_guards_fn *add, int pidfd)
{
    auto_unlock struct protection *protection = lock(given);
    protection->pidfd = fcntl(pidfd, F_DUPFD_CLOEXEC, 0);
    protection->add = add;
}

void protection_end(struct protection *given)
{
    if (!given)
        return;
    auto_unlock struct protection *protection = lock(given);
    protection->is_running = false;
    protection->add = NULL;
    closep(&protection->pidfd);
    placeholders_release(&protection->held);
}

size_t protection_remove_leftovers(const char *state_dir)
{
    return placeholders_sweep(state_dir);
}

/* Checks */

static void add_event(struct mount_check *check, const char *kind, const struct mount *mount,
                      const char *below)
{
    auto_free char *path = xasprintf("%s%s", mount->path, below);
    auto_free char *host_path = xasprintf("%s%s", mount->host_path, below);
    if (json_array_size(check->news) < MAX_EVENTS)
        json_array_append_new(check->news, json_pack("{s:s, s:o, s:o}", "kind", kind, "path",
                                                     json_from_text(path), "host_path",
                                                     json_from_text(host_path)));
}

/* Adds a repository to check->repositories. Returns false if the previous launch ended without
 * seeing it. */
static bool list_repository(const struct protection *protection, const struct mount *mount,
                            const char *below, struct mount_check *check)
{
    auto_buffer struct buffer key = { 0 };
    buffer_printf(&key, "%zu:", (size_t)(mount - protection->mounts));
    append_percent_encoded(&key, below);
    if (json_object_size(check->repositories) < MAX_REPOSITORIES)
        json_set_flag(check->repositories, key.data, true);
    return !protection->reported || json_object_get(protection->reported, key.data);
}

/* If the backend cannot add guards, a new one costs a restart. That is worthwhile only to stop
 * git in the sandbox from pruning one of the host's linked worktrees. */
static bool should_guard_new(const struct protection *protection, const struct mount *mount,
                             const char *path, json_int_t found, const struct mount_check *check)
{
    if (check->code_has_run && mount->writable)
        return found == FOUND_GIT_DIR &&
               git_paths_has_worktree_outside(protection->mounts, protection->count, path);
    return protection->add || git_paths_is_plain_worktree(protection->existing, path, found);
}

/* Divides one mount's findings between the next `existing` and `created`. `appeared` maps each
 * repository that no check has seen before to the mount's index. */
static void classify_findings(const struct protection *protection, const struct mount *mount,
                              json_t *found, json_t *existing, json_t *created, json_t *appeared,
                              struct mount_check *check)
{
    const char *path;
    json_t *bits;
    json_object_foreach (found, path, bits) {
        uint64_t guarded = json_get_count(protection->existing, path, 0);
        uint64_t known = guarded | json_get_count(protection->created, path, 0);
        uint64_t new = (uint64_t)json_integer_value(bits) & ~known;
        const char *below = path + strlen(mount->host_path);
        if (json_integer_value(bits) & FOUND_REPOSITORY &&
            (!list_repository(protection, mount, below, check) || new &FOUND_REPOSITORY))
            json_object_set_new_nocheck(appeared, path, json_integer(mount - protection->mounts));
        if (new &FOUND_UNSEARCHABLE)
            add_event(check, "unsearchable", mount, below);
        if (guarded & (uint64_t)json_integer_value(bits) ||
            (!known && should_guard_new(protection, mount, path, json_integer_value(bits), check)))
            json_object_set_nocheck(existing, path, bits);
        else
            json_object_set_nocheck(created, path, bits);
    }
}

static void rescan(struct protection *protection, json_t *appeared, struct mount_check *check)
{
    json_auto_t *existing = json_object(), *created = json_object();
    check->repositories = json_object();
    for (size_t i = 0; i < protection->count; i++) {
        const struct mount *mount = &protection->mounts[i];
        json_auto_t *found = json_object();
        if (!mount->writable) {
            scan_read_only(protection, i, found);
        } else if (scan_writable(protection, i, found, &(struct error){ 0 }) < 0) {
            add_event(check, "unsearchable", mount, "");
            json_decref(check->repositories);
            check->repositories = NULL;
            return;
        }
        classify_findings(protection, mount, found, existing, created, appeared, check);
    }
    json_decref(protection->existing);
    json_decref(protection->created);
    json_decref(protection->reported);
    protection->reported = NULL;
    protection->existing = json_incref(existing);
    protection->created = json_incref(created);
}

static const struct guard *find_guard(const struct guards *guards, const struct guard *guard)
{
    return guards->count
               ? bsearch(guard, guards->list, guards->count, sizeof *guard, compare_guards)
               : NULL;
}

static bool is_in_place(const struct guards *guards, const struct guard *guard)
{
    const struct guard *old = find_guard(guards, guard);
    return old && old->kind >= guard->kind && old->device == guard->device &&
           old->inode == guard->inode && old->birth_ns == guard->birth_ns;
}

static int add_missing(struct protection *protection, const struct guards *wanted,
                       struct mount_check *check, struct error *err)
{
    auto_free struct guard *list = xmalloc((wanted->count + 1) * sizeof *list);
    struct guards missing = { list, 0 };
    for (size_t i = 0; i < wanted->count; i++)
        if (!is_in_place(&protection->guards, &wanted->list[i]))
            list[missing.count++] = wanted->list[i];
    if (missing.count == 0)
        return 0;

    bool is_added = protection->add && protection->add(protection->pidfd, &missing) == 0;
    const struct guard *exposed = NULL;
    for (size_t i = 0; check->code_has_run && i < missing.count; i++) {
        if (list[i].kind != GUARD_READ_ONLY || !find_guard(&protection->guards, &list[i]))
            continue;
        exposed = exposed ?: &list[i];
        if (!err->code)
            add_event(check, "replaced", list[i].mount, list[i].below);
    }
    if (is_added)
        return 0;
    /* Events are lost in a restart, so the stop reason names the path too. */
    const struct guard *named = exposed ?: &list[0];
    return fail(err, ERR_UNAVAILABLE, "%.300s%.300s has changed on the host%s.",
                named->mount->host_path, named->below,
                exposed ? " while code was running, so tell the user to check it" : "");
}

static int restore_guards(struct protection *protection, struct mount_check *check,
                          struct error *err)
{
    __attribute__((cleanup(guards_clear))) struct guards wanted = { 0 };
    if (plan(protection, &wanted, err) < 0 || add_missing(protection, &wanted, check, err) < 0)
        return -1;
    struct guards before = protection->guards;
    protection->guards = wanted;
    wanted = before;
    return 0;
}

static void restore_guards_or_give_up(struct protection *protection, struct mount_check *check)
{
    struct error why = { 0 };
    for (int attempt = 0; attempt < ADD_ATTEMPTS; attempt++)
        if (restore_guards(protection, check, &why) == 0)
            return;
    error_set(&check->lost, ERR_UNAVAILABLE,
              "The sandbox was stopped, to protect a mount. %.700s Its files are kept, and the "
              "next call starts it again.",
              why.message);
    protection->has_lost_guard = true;
}

/* This comes after the guards, so that code cannot change a worktree that was found harmless. */
static void report_repositories(const struct protection *protection, json_t *appeared,
                                struct mount_check *check)
{
    const char *path;
    json_t *index;
    json_object_foreach (appeared, path, index) {
        const struct mount *mount = &protection->mounts[json_integer_value(index)];
        json_int_t found = json_integer_value(json_object_get(protection->existing, path));
        if (!git_paths_is_plain_worktree(protection->existing, path, found))
            add_event(check, "repository", mount, path + strlen(mount->host_path));
    }
}

void protection_check(struct protection *given, struct mount_check *check)
{
    auto_unlock struct protection *protection = lock(given);
    json_auto_t *appeared = json_object();
    if (check->scans)
        rescan(protection, appeared, check);
    if (protection->is_running && !protection->has_lost_guard)
        restore_guards_or_give_up(protection, check);
    if (protection->has_lost_guard) { /* the next launch guards and reports new repositories */
        json_decref(check->repositories);
        check->repositories = NULL;
    }
    report_repositories(protection, appeared, check);
}
