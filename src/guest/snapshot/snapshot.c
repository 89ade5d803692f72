#include "guest/snapshot/snapshot.h"

#include <sys/file.h>
#include <sys/socket.h>

#include "archive/pack.h"
#include "archive/remove.h"
#include "archive/restore_layout.h"
#include "archive/unpack.h"
#include "base/text.h"
#include "guest/core/config.h"
#include "guest/core/privilege.h"
#include "guest/limits/disk.h"
#include "guest/net/tunnel.h"
#include "guest/snapshot/compression.h"
#include "guest/snapshot/in_use.h"
#include "guest/snapshot/stale_handles.h"
#include "guest/system/system.h"
#include "os/fd.h"

#define CHILD_FILES_FD 3
#define CHILD_REPLACED_FD 4

static unsigned children;

static void on_child_exited(struct child_process *child, int wait_status)
{
    free(child);
    children--;
    disk_invalidate();
}

const char *snapshot_busy_directory(void)
{
    return children > 0 ? RESTORES : NULL;
}

static json_t *save(uint64_t limit, bool everything)
{
    if (everything)
        system_save_now(CHILD_FILES_FD);
    struct packer packer = {
        .out = compression_open_writer(STDOUT_FILENO), .room = limit, .limit = limit, .exact = true
    };
    pack_directory(&packer, "", 0700);
    for (size_t i = 0; sandbox_directories[i] && (everything || i < SNAPSHOT_DIRECTORIES); i++)
        pack_path(&packer, CHILD_FILES_FD, sandbox_directories[i], sandbox_directories[i]);
    pack_up(&packer);
    if (fclose(packer.out) != 0 && !packer.err.code)
        error_set(&packer.err, ERR_UNAVAILABLE, "Saving the snapshot was interrupted. Try again.");
    return packer.err.code ? report_of_error(&packer.err) : json_object();
}

/* `replaces` is false for a sandbox that is starting, which has no files or processes yet. */
static int commit_restore(int work, bool replaces, uint64_t file_count, struct error *err)
{
    __attribute__((cleanup(restore_commit_clear))) struct restore_commit commit;
    __attribute__((cleanup(open_files_clear))) struct open_files replaced = { 0 };
    restore_commit_init(&commit, CHILD_FILES_FD, work, replaces, file_count);
    if (replaces)
        in_use_decide(&commit, &replaced);
    if (replaces && open_files_write(CHILD_REPLACED_FD, &replaced) < 0)
        error_set(err, ERR_UNAVAILABLE, "Cannot list the files in use: %m. Nothing was restored.");
    else if (restore_commit_begin(&commit, err) == 0)
        return restore_commit_finish(&commit, err);
    /* Nothing was replaced, so stop no process. */
    if (replaces && ftruncate(CHILD_REPLACED_FD, 0) < 0)
        log_line("cannot clear the list of files in use: %m");
    return -1;
}

static json_t *restore(int work, uint64_t limit, bool replaces)
{
    struct error err;
    struct unpack_options options = { .root = work,
                                      .path = "/" RESTORE_NEW,
                                      .shown_as = "the snapshot at ",
                                      .limit = limit,
                                      .exact = true };
    FILE *in = compression_open_reader(STDIN_FILENO);
    json_t *report = unpack_stream(in, &options);
    if (!compression_is_complete(in))
        error_set(&err, ERR_UNAVAILABLE,
                  "The snapshot is damaged, so nothing was restored. Save another, or delete it.");
    else if (json_object_get(report, "error") ||
             commit_restore(work, replaces, json_get_count(report, "files", 0), &err) == 0)
        return report;
    return report_of_error(&err);
}

static void send_report(const json_t *report)
{
    json_dumpfd(report, STDOUT_FILENO, JSON_COMPACT);
    shutdown(STDOUT_FILENO, SHUT_WR);
}

static void restore_and_report(uint64_t limit, bool replaces)
{
    char name[ID_SIZE];
    const char *last;
    id_generate(name, "");
    auto_free char *path = xasprintf("/" RESTORES "/%s/" RESTORE_NEW, name);
    int work = open_parent(CHILD_FILES_FD, path, &last);
    if (work < 0) {
        struct error err;
        error_set(&err, error_code_for_errno(errno),
                  "Cannot unpack the snapshot: %m. Free disk space on the host.");
        send_report(report_of_error(&err));
    } else {
        auto_dir DIR *lock = open_listing(work, ".");
        if (lock)
            flock(dirfd(lock), LOCK_EX);
        send_report(restore(work, limit, replaces));
    }
    /* Delete the old files after replying, so that the caller need not wait. */
    tree_remove(openat(CHILD_FILES_FD, RESTORES, O_PATH | O_CLOEXEC), name, NULL);
}

/* Runs in a child, which has the tunnel on stdin and stdout. */
static void save_or_restore(const void *args)
{
    uint64_t limit = json_get_count(args, "limit", guest.limits.disk ?: INT64_MAX);
    umask(0);
    privilege_raise();
    if (streq(json_get_string(args, "op", ""), "save"))
        send_report(save(limit, json_get_flag(args, "everything")));
    else
        restore_and_report(limit, json_get_flag(args, "replaces"));
    _exit(0);
}

/* The child stays outside the sandbox's cgroups, which are frozen meanwhile. It outlives the
 * tunnel, because a commit that has begun must finish. */
int open_snapshot(struct channel *channel, const json_t *args, struct error *err)
{
    if (guest.files < 0)
        return fail(err, ERR_UNAVAILABLE, "This backend cannot take snapshots.");
    bool replaces = json_get_flag(args, "replaces");
    int replaced = replaces ? stale_handles_open_list() : -1;
    if (replaces && replaced < 0)
        return fail(err, ERR_UNAVAILABLE, "Cannot begin the restore: %m. Try again.");
    if (json_get_flag(args, "everything"))
        system_leave_saving_to_child();
    struct child_process *child = xmalloc(sizeof *child);
    *child = (struct child_process){ .exited = on_child_exited };
    struct child_spec plan = { .fds = { TUNNEL_FD, TUNNEL_FD, STDERR_FILENO, guest.files,
                                        replaced },
                               .work = save_or_restore,
                               .ctx = args };
    if (tunnel_to_program(channel, &plan, child, false, err) < 0) {
        free(child);
        return -1;
    }
    children++;
    return 0;
}

void snapshot_recover(void)
{
    auto_dir DIR *listing = guest.files < 0 ? NULL : open_listing(guest.files, RESTORES);
    if (!listing)
        return;
    privilege_raise();
    for (struct dirent *entry; (entry = next_entry(listing));) {
        auto_fd int work = openat(dirfd(listing), entry->d_name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
        restore_commit_resume(guest.files, work);
        tree_remove(dirfd(listing), entry->d_name, NULL);
    }
    privilege_lower();
}
