/* Theory of operation
 *
 * The work directory (archive/restore_layout.h) holds the patch in RESTORE_NEW, and receives the
 * old files. The journal is a file there with the plan's steps, and its name records the state:
 *
 *   no journal        Nothing has changed, or the restore is complete.
 *   RESTORE_CLEARING  The steps are being carried out.
 *   RESTORE_FILLING   The steps are done, and the patch is being moved in.
 *
 * Creating the journal is the commit point. Each pass can be repeated, so a guest agent that finds
 * a journal at startup finishes the job, and code sees either all old files or all new ones. That
 * holds after a power cut too: the patch is synced before the journal is created, and each pass is
 * synced before the journal is renamed. After the commit point, an error is recorded but stops
 * nothing.
 *
 * An overlay or a separate volume makes rename fail with EXDEV. Old files are then deleted in
 * place, and the patch is copied.
 *
 * An empty journal is of version 1, whose patch is a whole snapshot. Its one implied step is to
 * clear the directories that the patch has. */
#include "guest/snapshot/journal.h"

#include <stdio.h>

#include "archive/format.h"
#include "archive/restore_layout.h"
#include "base/text.h"
#include "guest/core/config.h"
#include "guest/snapshot/fetch.h"
#include "guest/snapshot/places.h"
#include "guest/system/mirror.h"
#include "guest/tree/listing.h"
#include "guest/tree/scan.h"
#include "guest/tree/write.h"
#include "os/fd.h"
#include "os/file_copy.h"
#include "os/sync.h"

#define MAGIC "sandpit journal 2" /* the number is the format's version */
#define DRAFT "journal"
#define MAX_JOURNAL (2048 * MIB)

/* Up to this many entries are synced one by one. More are quicker with syncfs, although that also
 * waits for whatever other programs have written to the file system. */
#define MAX_SYNCED_SINGLY 256

/* A path and a NUL follow. */
struct step {
    uint8_t kind;
    uint16_t mode;
    uint32_t uid, gid, path_length;
    int64_t mtime_ns;
} __attribute__((packed));

enum phase {
    PHASE_CLEARING,
    PHASE_BEFORE_FILL,
    PHASE_AFTER_FILL,
};

struct commit {
    int work; /* -1 if nothing needs to be durable */
    size_t sync_count;
    bool needs_syncfs;
    const char *path; /* of the step under way, or NULL */
    struct error err; /* the first */
};

void journal_add_step(struct restore_plan *plan, enum step_kind kind, const char *path,
                      const struct node *metadata)
{
    struct step step = { .kind = (uint8_t)kind, .path_length = (uint32_t)strlen(path) };
    if (metadata) {
        step.mode = (uint16_t)metadata->mode;
        step.uid = metadata->uid;
        step.gid = metadata->gid;
        step.mtime_ns = metadata->mtime_ns;
    }
    buffer_append(&plan->steps, &step, sizeof step);
    buffer_append(&plan->steps, path, step.path_length + 1);
}

static int open_directory(int dir, const char *name)
{
    return openat(dir, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

static void record_error(struct commit *commit, int result)
{
    if (result < 0 && errno != EBUSY && !commit->err.code) /* EBUSY is a mount point, which stays */
        error_set(&commit->err, error_code_for_errno(errno), "%.300s%s%m.", commit->path ?: "",
                  commit->path ? ": " : "");
}

static int check_commit(const struct commit *commit, struct error *err)
{
    if (!commit->err.code)
        return 0;
    return fail(err, commit->err.code,
                "Some files could not be restored. %.600s Restore the snapshot again.",
                commit->err.message);
}

/* Syncing */

static int sync_file_system(int dir)
{
    auto_dir DIR *directory = open_listing(dir, ".");
    return directory ? syncfs(dirfd(directory)) : -1;
}

static int start_writeback(int fd)
{
    sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    return 0;
}

static int sync_each(int dir, const struct node *directory, int (*sync)(int fd))
{
    for (uint32_t i = 0; i < directory->count; i++) {
        const struct node *child = directory->children[i];
        if (!S_ISREG(child->mode) && !S_ISDIR(child->mode))
            continue;
        auto_fd int fd = openat(dir, child->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
        if (fd >= 0 && (S_ISDIR(child->mode) ? sync_each(fd, child, sync) : sync(fd)) < 0)
            return -1;
    }
    return sync == fsync ? sync_directory(dir, ".") : 0;
}

/* gVisor's syncfs reaches only the files that it has open. */
static int sync_tree(int dir, const struct node *directory, uint64_t entry_count)
{
    if (entry_count > MAX_SYNCED_SINGLY && !guest.is_in_gvisor)
        return sync_file_system(dir);
    /* With all writes already started, the first fsync commits the journal for most files. */
    sync_each(dir, directory, start_writeback);
    return sync_each(dir, directory, fsync);
}

static bool should_sync_singly(struct commit *commit)
{
    commit->needs_syncfs |= ++commit->sync_count > MAX_SYNCED_SINGLY && !guest.is_in_gvisor;
    return !commit->needs_syncfs;
}

/* The system's overlays ignore fsync. */
static void sync_change(struct commit *commit, int dir, bool is_in_system)
{
    if (commit->work < 0)
        return;
    commit->needs_syncfs |= is_in_system;
    if (should_sync_singly(commit))
        record_error(commit, sync_directory(dir, "."));
}

static void end_pass(struct commit *commit)
{
    if (commit->needs_syncfs) { /* on an engine, the two are separate volumes */
        auto_fd int workspace = places_open_top(TOP_WORKSPACE);
        record_error(commit, sync_file_system(commit->work));
        if (places_is_separate_mount(workspace))
            record_error(commit, sync_file_system(workspace));
    }
    commit->needs_syncfs = false;
}

/* The first pass */

static int move_out(const struct commit *commit, int dir, const char *name)
{
    char old_name[ID_SIZE];
    id_generate(old_name, "");
    if (commit->work >= 0 && (renameat(dir, name, commit->work, old_name) == 0 || errno == ENOENT))
        return 0;
    return tree_delete(dir, name);
}

/* Deleting through the overlay makes it forget the name, and leaves a whiteout if a lower layer has
 * it too. Without that whiteout, the overlay's next lookup finds the lower entry. Returns 1 if
 * anything changed. */
static int revert(int dir, const char *name, const char *path, bool only_if_empty)
{
    struct stat status;
    auto_fd int upper = places_open_upper_parent(path, &name);
    if (upper < 0 || fstatat(upper, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return 0;
    if (S_ISCHR(status.st_mode) && mknodat(dir, name, S_IFREG, 0) < 0 && errno != EEXIST)
        return -1;
    if (only_if_empty && !S_ISCHR(status.st_mode)) {
        if (unlinkat(dir, name, AT_REMOVEDIR) < 0)
            return 0;
    } else if (tree_delete(dir, name) < 0) {
        return -1;
    }
    /* A lookup through the overlay before this would cache the name as deleted. */
    if (fstatat(upper, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISCHR(status.st_mode) &&
        unlinkat(upper, name, 0) < 0)
        return -1;
    return 1;
}

static int set_metadata(int dir, const char *name, const struct step *step)
{
    struct node node = {
        .mode = step->mode, .uid = step->uid, .gid = step->gid, .mtime_ns = step->mtime_ns
    };
    return tree_set_metadata(dir, name, &node);
}

static int open_staged_parent(const struct commit *commit, const char *path, const char **name)
{
    auto_free char *staged = xasprintf("/" RESTORE_NEW "/%s", path);
    int dir = open_parent(commit->work, staged, name);
    *name = basename(path);
    return dir;
}

/* The patch keeps its copy until this pass is synced. If this fails, that copy is moved in. */
static void overwrite(struct commit *commit, int dir, const struct step *step, const char *path)
{
    const char *name;
    const int flags = O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    auto_fd int staged = open_staged_parent(commit, path, &name);
    auto_fd int from = openat(staged, name, O_RDONLY | flags);
    auto_fd int to = from < 0 ? -1 : openat(dir, name, O_WRONLY | O_TRUNC | flags);
    if (to < 0 || file_copy_contents(from, to) < 0 || set_metadata(dir, name, step) < 0)
        unlinkat(dir, name, 0);
    else if (should_sync_singly(commit))
        record_error(commit, fsync(to));
}

static void drop_staged_copy(const struct commit *commit, const char *path)
{
    const char *name;
    auto_fd int dir = places_open_parent(path, &name),
                staged = open_staged_parent(commit, path, &name);
    if (faccessat(dir, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
        unlinkat(staged, name, 0);
}

static void run_step(struct commit *commit, const struct step *step, const char *path)
{
    const char *name;
    auto_fd int dir = places_open_parent(path, &name);
    if (dir < 0) /* it is gone already, or below a mount */
        return;
    int result = 0;
    switch (step->kind) {
    case STEP_REMOVE:
        result = move_out(commit, dir, name);
        break;
    case STEP_SET_METADATA:
        result = set_metadata(dir, name, step);
        break;
    case STEP_REVERT:
    case STEP_REVERT_IF_EMPTY:
        if ((result = revert(dir, name, path, step->kind == STEP_REVERT_IF_EMPTY)) == 0)
            return;
        break;
    case STEP_OVERWRITE:
        if (commit->work >= 0)
            overwrite(commit, dir, step, path);
        return;
    default:
        return;
    }
    record_error(commit, result);
    sync_change(commit, dir, starts_with(path, TOP_SYSTEM "/"));
}

static void finish_directory(const struct step *step, const char *path)
{
    const char *name;
    auto_free char *inside = xasprintf("%s/.", path);
    auto_fd int dir = places_open_parent(inside, &name);
    set_metadata(dir, name, step);
}

static void run_steps(struct commit *commit, struct cursor steps, enum phase phase)
{
    for (const struct step *step; (step = cursor_take(&steps, sizeof *step));) {
        const char *path = cursor_take(&steps, step->path_length + 1ULL);
        if (!path || path[step->path_length] != '\0')
            continue;
        commit->path = path;
        if (phase == PHASE_CLEARING)
            run_step(commit, step, path);
        else if (phase == PHASE_BEFORE_FILL && step->kind == STEP_OVERWRITE)
            drop_staged_copy(commit, path);
        else if (phase == PHASE_AFTER_FILL && step->kind == STEP_FINISH_DIRECTORY)
            finish_directory(step, path);
    }
    commit->path = NULL;
}

/* Returns false if the journal is of version 1. */
static bool run_journal(struct commit *commit, enum phase phase)
{
    const char *name = phase == PHASE_CLEARING ? RESTORE_CLEARING : RESTORE_FILLING;
    auto_buffer struct buffer journal = { 0 };
    record_error(commit, read_file_at(commit->work, name, MAX_JOURNAL, &journal));
    struct cursor steps = { journal.data, journal.length };
    const char *magic = cursor_take(&steps, sizeof MAGIC);
    if (magic && memcmp(magic, MAGIC, sizeof MAGIC) == 0)
        run_steps(commit, steps, phase);
    return journal.length > 0 || commit->err.code;
}

static void clear_whole_directories(struct commit *commit, int patch)
{
    for (const char *const *top = sandbox_directories; *top; top++) {
        auto_dir DIR *old =
            faccessat(patch, *top, F_OK, 0) == 0 ? open_listing(places_files(), *top) : NULL;
        for (struct dirent *entry; old && (entry = next_entry(old));)
            record_error(commit, move_out(commit, dirfd(old), entry->d_name));
    }
    commit->needs_syncfs = true;
}

/* The second pass */

static void move_in(struct commit *commit, int dir, const struct node *patch)
{
    for (uint32_t i = 0; i < patch->count; i++) {
        const struct node *child = patch->children[i];
        auto_fd int below = S_ISDIR(child->mode) ? open_directory(dir, child->name) : -1;
        if (below >= 0)
            move_in(commit, below, child);
        else
            record_error(commit,
                         renameat(node_borrow_parent(child), child->name, dir, child->name));
    }
    record_error(commit, tree_set_metadata(dir, ".", patch));
    sync_change(commit, dir, false);
}

static void copy_in(struct commit *commit, int dir, struct node *patch)
{
    struct tree_writer writer = { .may_enter = places_mount_filter(patch->name) };
    struct error err;
    scan_link_groups(patch);
    if (tree_write(&writer, dir, patch, &err) < 0 && !commit->err.code)
        commit->err = err;
    if (streq(patch->name, TOP_SYSTEM))
        commit->needs_syncfs = true;
    else
        record_error(commit, sync_tree(dir, patch, writer.entry_count));
}

static void fill(struct commit *commit)
{
    struct node *patch;
    struct error err;
    if (scan_tree(&(struct scan_spec){ .directory = commit->work,
                                       .name = RESTORE_NEW,
                                       .depth = DEPTH_OF_PATCH },
                  &patch, &err) < 0) {
        commit->err = err;
        return;
    }
    for (uint32_t i = 0; node_is_directory(patch) && i < patch->count; i++) {
        struct node *top = patch->children[i];
        auto_fd int dir = S_ISDIR(top->mode) ? places_open_top(top->name) : -1;
        if (dir >= 0 && places_is_separate_mount(dir))
            copy_in(commit, dir, top);
        else if (dir >= 0)
            move_in(commit, dir, top);
    }
}

int journal_finish(int work, struct error *err)
{
    struct commit commit = { .work = work };
    if (faccessat(work, RESTORE_CLEARING, F_OK, 0) == 0) {
        auto_fd int patch = open_directory(work, RESTORE_NEW);
        if (!run_journal(&commit, PHASE_CLEARING))
            clear_whole_directories(&commit, patch);
        end_pass(&commit);
        record_error(&commit, renameat(work, RESTORE_CLEARING, work, RESTORE_FILLING));
        record_error(&commit, sync_directory(work, "."));
    }
    if (faccessat(work, RESTORE_FILLING, F_OK, 0) == 0) {
        run_journal(&commit, PHASE_BEFORE_FILL);
        fill(&commit);
        run_journal(&commit, PHASE_AFTER_FILL);
        end_pass(&commit);
        unlinkat(work, RESTORE_FILLING, 0);
        record_error(&commit, sync_directory(work, "."));
    }
    return check_commit(&commit, err);
}

/* Beginning */

static int write_top(struct tree_writer *writer, int dir, const struct node *top, struct error *err)
{
    auto_buffer struct buffer contents = { 0 };
    writer->read_chunk = fetch_chunk;
    writer->whiteout = streq(top->name, TOP_LOGS) ? MIRROR_DELETED : NULL;
    tree_list_chunks(top, &contents);
    return fetch_request(&contents, err) < 0 ? -1 : tree_write(writer, dir, top, err);
}

int journal_apply_directly(const struct restore_plan *plan, struct error *err)
{
    struct commit commit = { .work = -1 };
    run_steps(&commit, (struct cursor){ plan->steps.data, plan->steps.length }, PHASE_CLEARING);
    for (uint32_t i = 0; i < plan->patch->count; i++) {
        const struct node *top = plan->patch->children[i];
        auto_fd int dir = places_open_top(top->name);
        struct tree_writer writer = { .may_enter = places_mount_filter(top->name) };
        if (write_top(&writer, dir, top, err) < 0)
            return -1;
    }
    return check_commit(&commit, err);
}

static int write_journal(int work, const struct buffer *steps)
{
    auto_fd int fd = openat(work, DRAFT, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || write_all(fd, MAGIC, sizeof MAGIC) < 0 ||
        write_all(fd, steps->data, steps->length) < 0 || fsync(fd) < 0 ||
        renameat(work, DRAFT, work, RESTORE_CLEARING) < 0)
        return -1;
    return sync_directory(work, ".");
}

int journal_cannot_begin(struct error *err)
{
    return fail(
        err, error_code_for_errno(errno),
        "Cannot restore the snapshot: %m. No file was changed. Free disk space on the host.");
}

static int make_directory(int dir, const char *name)
{
    return mkdirat(dir, name, 0700) < 0 ? -1 : open_directory(dir, name);
}

int journal_begin(int work, const struct restore_plan *plan, struct error *err)
{
    struct tree_writer writer = { 0 };
    auto_fd int patch = make_directory(work, RESTORE_NEW);
    if (patch < 0)
        return journal_cannot_begin(err);
    for (uint32_t i = 0; i < plan->patch->count; i++) {
        const struct node *top = plan->patch->children[i];
        auto_fd int dir = make_directory(patch, top->name);
        if (dir < 0)
            return journal_cannot_begin(err);
        if (write_top(&writer, dir, top, err) < 0)
            return -1;
    }
    if (sync_tree(patch, plan->patch, writer.entry_count) == 0 &&
        write_journal(work, &plan->steps) == 0)
        return 0;
    journal_cannot_begin(err);
    unlinkat(work, RESTORE_CLEARING, 0);
    return -1;
}
