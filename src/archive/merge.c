/* A merge has three stages, so that a failure or a conflict leaves the destination's files
 * unchanged:
 *
 * 1. Receive. Each file is written under a temporary name beside its destination, and compared
 *    with what is there. In a directory that the merge has just created, a file gets its final
 *    name at once, so a first copy needs no rename and no fsync.
 * 2. Check. The caller sees each file that is about to be replaced, and may back it up or report
 *    a conflict. The new versions are then synced to disk.
 * 3. Commit. The temporary files are renamed into place. This stage never fails as a whole,
 *    because earlier renames cannot be undone; an entry that cannot be renamed is skipped.
 *
 * The tree of merge_entry records what was done, so that a failure in the first two stages can
 * remove the entries that were created. An error on one entry below the top only skips that
 * entry, unless it is a full disk, another exhausted limit, or an I/O error.
 *
 * An existing file is only ever replaced by a rename, after its new version is on disk. The
 * destination may change during the merge, so the commit repeats the git checks, and skips a
 * file that has changed since the caller read it. */
#include "archive/merge.h"

#include <inttypes.h>
#include <limits.h>

#include "archive/checksum.h"
#include "archive/git_layout.h"
#include "archive/unpack.h"
#include "os/fd.h"

/* Bounds the entry tree, at about three million entries. */
#define MAX_MEMORY (256 * MIB)

static const char in_repository[] =
    "nothing is written to a git repository (.git) on the host, where it could run code";
static const char makes_repository[] =
    "git on the host would take its folder for a repository, which could run code";
static const char existing_git[] = "a copy never merges into a .git that exists; use git to bring "
                                   "in commits, or remove that one first";
static const char linked_worktree[] =
    "it points to a repository outside the copy, as in a linked worktree or a submodule, so git "
    "will not work here; for that, use create_sandbox's project";
static const char directory_in_place[] =
    "the destination has a directory of this name, which a copy never replaces with a file; remove "
    "or rename that directory, then copy again";
static const char file_in_place[] =
    "the destination has a file or link of this name, which a copy never replaces with a "
    "directory; remove or rename that file, then copy again";
static const char changed_meanwhile[] = "it changed during the copy; copy it again";

/* A directory that is being filled. If `fd` is -1, its entries are read and discarded. */
struct target {
    struct merge *merge;
    int fd;
    bool is_new;
    struct merge_entry **tail;
};

static int open_directory(int dir, const char *name)
{
    return openat(dir, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

static const char *name_on_disk(const struct merge_entry *entry)
{
    return *entry->temporary ? entry->temporary : entry->name;
}

static bool is_top(const struct merge *merge)
{
    return merge->reader.path.length == 0;
}

static void list_current(struct merge *merge, struct path_list *list, const char *reason)
{
    path_list_add(list, is_top(merge) ? merge->options.shown_as : merge_path(merge) + 1, reason);
}

static int skip(struct merge *merge, const char *reason)
{
    list_current(merge, &merge->skipped, reason);
    return 0;
}

static int refuse(struct merge *merge, const char *reason)
{
    if (!is_top(merge))
        return skip(merge, reason);
    return fail(&merge->reader.err, ERR_DENIED, "Cannot write %.300s: %s. Choose another place.",
                merge->options.shown_as, reason);
}

static const char *reason_for(int error)
{
    if (error == EISDIR)
        return directory_in_place;
    return error == ENOTDIR ? file_in_place : strerror(error);
}

/* An error on one entry skips it. An error on the top entry, or from the disk, ends the copy. */
static int cannot_write(struct merge *merge)
{
    if (!is_top(merge) && error_code_for_errno(errno) != ERR_LIMIT && errno != EIO)
        return skip(merge, reason_for(errno));
    return reader_fail_to_write(&merge->reader);
}

/* Walking what has been received */

/* Visits a directory after its entries. If `dir` is -1, no directories are opened. */
static int walk(struct merge *merge, struct merge_entry *entry, int dir, merge_visitor *visit)
{
    struct buffer *path = &merge->reader.path;
    size_t length = path->length;
    auto_fd int inside =
        dir < 0 || !entry->children ? -1 : open_directory(dir, name_on_disk(entry));
    for (struct merge_entry *child = entry->children; child; child = child->next) {
        buffer_puts(path, "/");
        buffer_puts(path, child->name);
        int result = walk(merge, child, inside, visit);
        buffer_truncate(path, length);
        if (result < 0)
            return -1;
    }
    return entry->action == MERGE_SKIPPED ? 0 : visit(merge, entry, dir);
}

static int walk_all(struct merge *merge, int dir, merge_visitor *visit)
{
    buffer_truncate(&merge->reader.path, 0);
    return merge->top ? walk(merge, merge->top, dir, visit) : 0;
}

/* Removes what the merge created for an entry, and preserves errno. */
static int undo(struct merge *merge, struct merge_entry *entry, int dir)
{
    int saved = errno;
    if (entry->action == MERGE_ADDED || *entry->temporary)
        unlinkat(dir, name_on_disk(entry), entry->is_directory ? AT_REMOVEDIR : 0);
    entry->action = MERGE_SKIPPED;
    *entry->temporary = '\0';
    errno = saved;
    return 0;
}

int merge_give_up_on(struct merge *merge, struct merge_entry *entry, int dir)
{
    undo(merge, entry, dir);
    return cannot_write(merge);
}

/* What may be written */

static bool is_excluded(const struct merge *merge)
{
    const struct merge_options *options = &merge->options;
    if (!options->secret)
        return false;
    const char *top = streq(options->path, "/.") ? "" : options->path;
    return starts_with(options->secret, top) &&
           streq(options->secret + strlen(top), merge_path(merge));
}

static const char *git_refusal(const struct merge *merge, int dir, const char *name,
                               bool is_directory)
{
    if (!merge->options.on_host) {
        bool exists = streq(name, ".git") &&
                      fstatat(dir, name, &(struct stat){ 0 }, AT_SYMLINK_NOFOLLOW) == 0;
        return exists ? existing_git : NULL;
    }
    auto_fd int inside = is_directory ? open_directory(dir, name) : -1;
    if (git_is_dot_git(name) || (inside >= 0 && git_is_repository(inside)))
        return in_repository;
    return git_completes_layout(dir, name, is_directory) ? makes_repository : NULL;
}

/* Two concurrent copies could each add part of a repository without seeing the other's part. So
 * each checks again after writing, and at least one of them removes its part. */
static bool undo_if_repository(const struct merge *merge, int dir, const char *name,
                               bool is_directory)
{
    if (!merge->options.on_host || !git_completes_layout(dir, name, is_directory))
        return false;
    unlinkat(dir, name, is_directory ? AT_REMOVEDIR : 0);
    return true;
}

static const char *caller_refusal(struct merge *merge, enum record_type type)
{
    return merge->options.forbids ? merge->options.forbids(merge, type) : NULL;
}

static const char *refusal_for(struct merge *merge, int dir, const char *name)
{
    const struct tree_reader *reader = &merge->reader;
    bool is_directory = reader->record.type == RECORD_DIRECTORY;
    if (is_excluded(merge))
        return "it is sandpit's state folder";
    if (merge->options.spare_mounts && is_directory && !is_top(merge) && is_mount_point(dir, name))
        return "a host folder is mounted there";
    if (merge->options.on_host && reader->record.type == RECORD_LINK &&
        !git_link_stays_inside(reader->payload, reader->depth))
        return "it is a link that leads out of what is copied";
    return git_refusal(merge, dir, name, is_directory)
               ?: caller_refusal(merge, reader->record.type);
}

/* Stage 1: receive */

static int skip_contents(struct merge *merge);

/* Compares a new version, written under a temporary name, with the existing file, and sets the
 * action. */
static int compare_with_old(struct merge *merge, struct merge_entry *entry, int dir,
                            const struct stat *old)
{
    struct stat status;
    uint64_t checksum;
    bool is_same = (S_ISLNK(old->st_mode) || (uint64_t)old->st_size == entry->bytes) &&
                   checksum_entry(dir, entry->name, -1, NULL, &status, &checksum) == 0 &&
                   checksum == entry->checksum;
    if (!is_same && merge->options.overwrite) {
        entry->action = MERGE_REPLACED;
        merge->replacements++;
        return 0;
    }
    undo(merge, entry, dir);
    if (!is_same)
        return skip(merge, "it exists and differs; set overwrite to replace it");
    entry->action = MERGE_UNCHANGED;
    return 0;
}

/* Returns a file's descriptor, or 0 for a link. */
static int create(const struct tree_reader *reader, int dir, const char *name)
{
    if (reader->record.type == RECORD_LINK)
        return symlinkat(reader->payload, dir, name);
    return openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                  (reader->record.mode & 0777) | 0400);
}

/* Creates a file or a symlink, and returns as `create` does. `old` gets the status of the
 * existing entry, or a mode of 0. */
static int stage(const struct target *target, struct merge_entry *entry, struct stat *old)
{
    const struct tree_reader *reader = &target->merge->reader;
    old->st_mode = 0;
    /* Names such as HEAD wait for the commit, when it is known whether they complete a
     * repository. */
    if (target->is_new && !git_layout_part(entry->name, false)) {
        int fd = create(reader, target->fd, entry->name);
        if (fd >= 0 || errno != EEXIST)
            return fd;
    }
    if (fstatat(target->fd, entry->name, old, AT_SYMLINK_NOFOLLOW) < 0 && errno != ENOENT)
        return -1;
    if (old->st_mode && !S_ISREG(old->st_mode) && !S_ISLNK(old->st_mode)) {
        errno = S_ISDIR(old->st_mode) ? EISDIR : EEXIST;
        return -1;
    }
    id_generate(entry->temporary, ".~");
    return create(reader, target->fd, entry->temporary);
}

static int receive_bytes(struct tree_reader *reader, struct merge_entry *entry, int fd)
{
    struct timespec times[2] = { { .tv_nsec = UTIME_OMIT }, record_time(&reader->record) };
    struct checksum sum = checksum_start(checksum_seed_for(reader->record.mode & 0777));
    while (reader_next_part(reader) > 0) {
        if (write_all(fd, reader->payload, reader->record.payload_length) < 0)
            return reader_fail_to_write(reader);
        checksum_add(&sum, reader->payload, reader->record.payload_length);
    }
    entry->bytes = sum.length;
    entry->checksum = checksum_value(&sum);
    futimens(fd, times);
    return reader->err.code ? -1 : 0;
}

/* Whether a .git file names a repository that is neither in the copy nor at the destination. */
static bool is_dangling_git_file(const struct merge *merge, const struct merge_entry *entry,
                                 int dir)
{
    static const char prefix[] = "gitdir: ";
    auto_buffer struct buffer file = { 0 };
    if (is_top(merge) || !streq(entry->name, ".git") ||
        read_file_at(dir, name_on_disk(entry), PATH_MAX, &file) < 0 ||
        !starts_with(buffer_text(&file), prefix))
        return false;
    buffer_truncate(&file, strcspn(file.data, "\r\n"));
    const char *target = file.data + strlen(prefix), *rest = target;
    unsigned levels_up = 0;
    for (; starts_with(rest, "../"); rest += strlen("../"))
        levels_up++;
    bool is_in_copy = *target != '/' && levels_up < merge->reader.depth;
    return !is_in_copy && faccessat(dir, target, F_OK, 0) < 0;
}

static int receive_file_or_link(const struct target *target, struct merge_entry *entry)
{
    struct merge *merge = target->merge;
    struct tree_reader *reader = &merge->reader;
    struct stat old;
    int created = stage(target, entry, &old);
    if (created < 0)
        return cannot_write(merge) < 0 ? -1 : skip_contents(merge);
    entry->action = MERGE_ADDED;

    if (reader->record.type == RECORD_LINK) {
        entry->checksum =
            checksum_bytes(checksum_seed_for(S_IFLNK), reader->payload, strlen(reader->payload));
    } else {
        auto_fd int fd = created;
        if (S_ISREG(old.st_mode))
            fchmod(fd, (old.st_mode & 0666) | (reader->record.mode & 0111));
        if (receive_bytes(reader, entry, fd) < 0)
            return -1;
        if (is_dangling_git_file(merge, entry, target->fd)) {
            undo(merge, entry, target->fd);
            return skip(merge, linked_worktree);
        }
    }
    return old.st_mode ? compare_with_old(merge, entry, target->fd, &old) : 0;
}

static int receive_entry(void *target, const char *name);

static int receive_directory(const struct target *target, struct merge_entry *entry)
{
    struct merge *merge = target->merge;
    /* Use a temporary name: a partial .git left by a killed copy would block the next copy. */
    if (streq(entry->name, ".git"))
        id_generate(entry->temporary, ".~");
    bool is_new =
        mkdirat(target->fd, name_on_disk(entry), (merge->reader.record.mode & 0777) | 0700) == 0;
    if (is_new && undo_if_repository(merge, target->fd, entry->name, true))
        return refuse(merge, makes_repository) < 0 ? -1 : skip_contents(merge);
    auto_fd int fd =
        is_new || errno == EEXIST ? open_directory(target->fd, name_on_disk(entry)) : -1;
    if (fd < 0)
        return cannot_write(merge) < 0 ? -1 : skip_contents(merge);

    entry->is_directory = true;
    entry->action = is_new ? MERGE_ADDED : MERGE_UNCHANGED;
    return reader_each_entry(&merge->reader, receive_entry,
                             &(struct target){ merge, fd, is_new, &entry->children });
}

/* Discards the remaining records of the current entry. */
static int skip_contents(struct merge *merge)
{
    struct tree_reader *reader = &merge->reader;
    if (reader->record.type == RECORD_DIRECTORY)
        return reader_each_entry(reader, receive_entry,
                                 &(struct target){ .merge = merge, .fd = -1 });
    if (reader->record.type == RECORD_FILE)
        while (reader_next_part(reader) > 0)
            ;
    return reader->err.code ? -1 : 0;
}

static int receive_entry(void *ctx, const char *name)
{
    struct target *target = ctx;
    struct merge *merge = target->merge;
    struct tree_reader *reader = &merge->reader;
    enum record_type type = reader->record.type;
    if (type == RECORD_SKIPPED)
        return target->fd < 0 ? 0 : skip(merge, reader->payload);
    if (type != RECORD_DIRECTORY && type != RECORD_FILE && type != RECORD_LINK)
        return reader_fail_as_damaged(reader);
    if (target->fd < 0)
        return skip_contents(merge);
    const char *refusal = refusal_for(merge, target->fd, name);
    if (refusal)
        return refuse(merge, refusal) < 0 ? -1 : skip_contents(merge);

    size_t size = sizeof(struct merge_entry) + strlen(name) + 1;
    merge->memory += size;
    if (merge->memory > MAX_MEMORY)
        return fail(&reader->err, ERR_LIMIT, "It has too many files. Copy it in parts.");
    struct merge_entry *entry = xzalloc(size);
    memcpy(entry->name, name, strlen(name) + 1);
    *target->tail = entry;
    target->tail = &entry->next;
    return type == RECORD_DIRECTORY ? receive_directory(target, entry)
                                    : receive_file_or_link(target, entry);
}

/* Moves merge->parent down one component of the destination, and creates it if it is missing. */
static int enter_parent(struct merge *merge, const char *name)
{
    /* In a sandbox, a single file such as a hook may be copied into .git by naming its path. */
    bool is_checked = merge->options.on_host || merge->reader.record.type == RECORD_DIRECTORY;
    auto_fd int above = take_fd(&merge->parent);
    const char *refusal = is_checked ? git_refusal(merge, above, name, true) : NULL;
    if (refusal)
        return refuse(merge, refusal);

    merge->parent = open_directory(above, name);
    if (merge->parent >= 0)
        return 0;
    if (errno != ENOENT || (mkdirat(above, name, 0755) < 0 && errno != EEXIST))
        return cannot_write(merge);
    if (undo_if_repository(merge, above, name, true))
        return refuse(merge, makes_repository);
    merge->parent = open_directory(above, name);
    return merge->parent < 0 ? cannot_write(merge) : 0;
}

/* The destination's parents are created only once there is something to put in them. */
static int receive_tree(struct merge *merge)
{
    struct tree_reader *reader = &merge->reader;
    if (reader_next(reader) < 0)
        return -1;
    if (reader->record.type == RECORD_SKIPPED)
        return skip(merge, reader->payload);
    const char *refusal = caller_refusal(merge, reader->record.type);
    if (refusal)
        return refuse(merge, refusal);

    auto_free char *path = xasprintf(".%s", merge->options.path);
    char *rest = path, *name;
    merge->parent = fcntl(merge->options.root, F_DUPFD_CLOEXEC, 0);
    for (name = strsep(&rest, "/"); rest; name = strsep(&rest, "/"))
        if (enter_parent(merge, name) < 0)
            return -1;
    return receive_entry(&(struct target){ merge, merge->parent, false, &merge->top }, name);
}

/* Stage 2: check */

/* Leaves out the ctime, which also changes when the merge replaces another hard link to the
 * file. */
static uint64_t stamp_of(const struct stat *status)
{
    uint64_t fields[] = { status->st_ino, (uint64_t)status->st_size,
                          (uint64_t)status->st_mtim.tv_sec, (uint64_t)status->st_mtim.tv_nsec };
    return checksum_bytes(0, fields, sizeof fields);
}

int merge_read_old(struct merge_entry *entry, int dir, int copy_dir, const char *copy_name)
{
    struct stat status;
    if (checksum_entry(dir, entry->name, copy_dir, copy_name, &status, &entry->old_checksum) < 0)
        return -1;
    entry->old_stamp = stamp_of(&status);
    return 0;
}

void merge_conflict(struct merge *merge, const char *reason)
{
    list_current(merge, &merge->conflicts, reason);
}

static int check_cancelled(struct merge *merge)
{
    if (merge->options.is_cancelled && merge->options.is_cancelled())
        return fail(&merge->reader.err, ERR_UNAVAILABLE, "The copy was cancelled.");
    return 0;
}

static int check_entry(struct merge *merge, struct merge_entry *entry, int dir)
{
    if (entry->action != MERGE_REPLACED || !merge->options.check)
        return 0;
    return check_cancelled(merge) < 0 ? -1 : merge->options.check(merge, entry, dir);
}

static int sync_new_version(struct merge *merge, const struct merge_entry *entry, int dir)
{
    /* A symlink cannot be opened, so its directory is synced instead. */
    auto_fd int fd = openat(dir, entry->temporary, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 && errno == ELOOP)
        fd = openat(dir, ".", O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return -1;
    if (merge->replacements > MERGE_MAX_FSYNCS) {
        if (status.st_dev == merge->synced_device || syncfs(fd) == 0) {
            merge->synced_device = status.st_dev;
            return 0;
        }
    }
    return fsync(fd) < 0 && errno != EINVAL ? -1 : 0; /* some file systems cannot sync */
}

static int sync_entry(struct merge *merge, struct merge_entry *entry, int dir)
{
    if (entry->action != MERGE_REPLACED)
        return 0;
    if (sync_new_version(merge, entry, dir) < 0)
        return merge_give_up_on(merge, entry, dir);
    return check_cancelled(merge);
}

static int check_replacements(struct merge *merge)
{
    if (merge->replacements == 0)
        return 0;
    if (walk_all(merge, merge->parent, check_entry) < 0)
        return -1;
    uint64_t count = merge->conflicts.count;
    if (count > 0)
        return fail(&merge->reader.err, ERR_CONFLICT,
                    "Nothing was copied, as that could erase the sandbox's own changes to %" PRIu64
                    " file%s. Copy to another path and merge, or set overwrite to discard them.",
                    count, count == 1 ? "" : "s");
    if (merge->options.before_commit && merge->options.before_commit(merge) < 0)
        return -1;
    return walk_all(merge, merge->parent, sync_entry);
}

/* Stage 3: commit */

static bool has_changed(const struct merge_entry *entry, int dir)
{
    struct stat status;
    return entry->old_stamp && fstatat(dir, entry->name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           stamp_of(&status) != entry->old_stamp;
}

/* Renames the entry to its final name. Returns NULL, or the reason that it could not. */
static const char *put_in_place(struct merge *merge, struct merge_entry *entry, int dir)
{
    const char *refusal = git_refusal(merge, dir, entry->name, entry->is_directory)
                              ?: caller_refusal(merge, RECORD_FILE);
    if (refusal)
        return refusal;
    if (entry->action == MERGE_REPLACED) {
        if (has_changed(entry, dir))
            return changed_meanwhile;
        return renameat(dir, entry->temporary, dir, entry->name) < 0 ? strerror(errno) : NULL;
    }
    if (rename_without_replacing(dir, entry->temporary, entry->name) < 0)
        return errno == EEXIST ? changed_meanwhile : strerror(errno);
    return undo_if_repository(merge, dir, entry->name, entry->is_directory) ? makes_repository
                                                                            : NULL;
}

/* Always returns 0, because earlier entries are already in place and cannot be undone. */
static int commit_entry(struct merge *merge, struct merge_entry *entry, int dir)
{
    const char *reason = *entry->temporary ? put_in_place(merge, entry, dir) : NULL;
    if (reason) {
        walk(merge, entry, dir, undo);
        skip(merge, reason);
    }
    *entry->temporary = '\0';
    return 0;
}

static int count_entry(struct merge *merge, struct merge_entry *entry, int dir)
{
    if (entry->action == MERGE_UNCHANGED) {
        merge->unchanged++;
        return 0;
    }
    merge->files++;
    merge->bytes += entry->bytes;
    if (entry->action == MERGE_REPLACED)
        list_current(merge, &merge->replaced, NULL);
    return 0;
}

static int visit_if_copied(struct merge *merge, struct merge_entry *entry, int dir)
{
    return entry->is_directory ? 0 : merge->visit_copied(merge, entry, dir);
}

int merge_each_copied(struct merge *merge, merge_visitor *visit)
{
    merge->visit_copied = visit;
    return walk_all(merge, -1, visit_if_copied);
}

json_t *merge_run(struct merge *merge, FILE *in, const struct merge_options *options)
{
    *merge = (struct merge){ .options = *options,
                             .reader = { .in = in,
                                         .room = options->limit - options->used,
                                         .limit = options->limit,
                                         .shown_as = options->shown_as },
                             .parent = -1 };
    if (receive_tree(merge) < 0 || check_replacements(merge) < 0) {
        walk_all(merge, merge->parent, undo);
        json_t *report = report_of_error(&merge->reader.err);
        if (merge->reader.err.code == ERR_CONFLICT)
            path_list_report(&merge->conflicts, report, "conflicts");
        return report;
    }
    walk_all(merge, merge->parent, commit_entry);

    merge_each_copied(merge, count_entry);
    json_t *report = json_object();
    json_set_count(report, "files", merge->files);
    json_set_count(report, "bytes", merge->bytes);
    json_set_count(report, "unchanged", merge->unchanged);
    path_list_report(&merge->replaced, report, "replaced");
    path_list_report(&merge->skipped, report, "skipped");
    return report;
}

static void free_entries(struct merge_entry *entry)
{
    for (struct merge_entry *next; entry; entry = next) {
        next = entry->next;
        free_entries(entry->children);
        free(entry);
    }
}

void merge_clear(struct merge *merge)
{
    free_entries(merge->top);
    json_decref(merge->skipped.items);
    json_decref(merge->conflicts.items);
    buffer_clear(&merge->reader.path);
    closep(&merge->parent);
}
