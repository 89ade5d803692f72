#include "guest/snapshot/snapshot.h"

#include <signal.h>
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
#include "guest/snapshot/fetch.h"
#include "guest/snapshot/journal.h"
#include "guest/snapshot/parts.h"
#include "guest/snapshot/places.h"
#include "guest/snapshot/restore.h"
#include "guest/snapshot/save.h"
#include "guest/snapshot/sharing.h"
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

/* The rest of this section runs in a child, which has the tunnel on stdin and stdout. */

static void send_report(const json_t *report)
{
    auto_buffer struct buffer text = { 0 };
    json_append_dump(&text, report);
    write_all(STDOUT_FILENO, text.data, text.length);
    shutdown(STDOUT_FILENO, SHUT_WR);
}

static void send_archive(const json_t *args)
{
    uint64_t limit = json_get_count(args, "limit", 0);
    system_save_now(CHILD_FILES_FD);
    struct packer packer = { .out = compression_open_writer(parts_open(STDOUT_FILENO)),
                             .room = limit,
                             .limit = limit,
                             .exact = true };
    pack_directory(&packer, "", 0700);
    for (const char *const *name = sandbox_directories; *name; name++)
        pack_path(&packer, CHILD_FILES_FD, *name, *name);
    pack_up(&packer);
    if (fclose(packer.out) != 0 && !packer.err.code)
        error_set(&packer.err, ERR_UNAVAILABLE, SAVE_INTERRUPTED);
    send_report(packer.err.code ? report_of_error(&packer.err) : json_object());
}

/* The machine is new, and is thrown away if this fails, so the files are unpacked in place. */
static void receive_archive(const json_t *args)
{
    struct unpack_options options = { .root = CHILD_FILES_FD,
                                      .path = "/.",
                                      .shown_as = "the saved files at ",
                                      .limit = json_get_count(args, "limit", 0),
                                      .overwrite = true,
                                      .exact = true };
    struct stat before;
    fstat(CHILD_FILES_FD, &before);
    FILE *in = compression_open_reader(STDIN_FILENO);
    json_t *report = unpack_stream(in, &options);
    if (fchmodat(CHILD_FILES_FD, ".", before.st_mode & 07777, 0) < 0)
        log_line("cannot reset the mode of the files' directory: %m");
    static const struct error damaged = { ERR_UNAVAILABLE, "Their archive is damaged." };
    send_report(compression_is_complete(in) ? report : report_of_error(&damaged));
}

static struct current begin(const json_t *args)
{
    const char *image = system_is_mirrored() ? system_image_id() : NULL;
    struct current current = { .base = image ?: json_get_string(args, "base", "unknown"),
                               .has_tmp = json_get_flag(args, "tmp") };
    current_begin(&current);
    return current;
}

/* Whatever follows the report is off the caller's clock. */
static void save(const json_t *args)
{
    struct current current = begin(args);
    send_report(save_snapshot(&current, STDOUT_FILENO, args));
    current_end(&current);
}

/* The lock keeps the server's gc from removing the work directory. */
static void restore_with(int work, const json_t *args)
{
    auto_dir DIR *lock = open_listing(work, ".");
    if (lock)
        flock(dirfd(lock), LOCK_EX);
    struct restore restore = { args, STDIN_FILENO, work,
                               json_get_flag(args, "replaces") ? CHILD_REPLACED_FD : -1 };
    struct current current = begin(args);
    current.is_for_restore = true;
    send_report(restore_snapshot(&current, &restore));
    current_end(&current);
}

static void restore(const json_t *args)
{
    char name[ID_SIZE];
    const char *last;
    struct error err;
    id_generate(name, "");
    auto_free char *path = xasprintf("/" RESTORES "/%s/" RESTORE_NEW, name);
    auto_fd int work = open_parent(CHILD_FILES_FD, path, &last);
    if (work < 0) {
        journal_cannot_begin(&err);
        send_report(report_of_error(&err));
    } else {
        restore_with(work, args);
    }
    tree_remove(openat(CHILD_FILES_FD, RESTORES, O_PATH | O_CLOEXEC), name, NULL);
}

static void extract(const json_t *args)
{
    struct error err;
    fetch_open(STDIN_FILENO);
    int result = sharing_extract(args, &err);
    fetch_close();
    send_report(result < 0 ? report_of_error(&err) : json_object());
}

static void run_in_child(const void *args)
{
    static const char *const ops[] = { "send_archive", "receive_archive", "save", "restore" };
    static void (*const actions[])(const json_t *) = { send_archive, receive_archive, save, restore,
                                                       extract };
    umask(0);
    signal(SIGIO, SIG_IGN); /* scanning takes leases */
    privilege_raise();
    places_init(CHILD_FILES_FD);
    actions[json_get_choice(args, "op", ops, ARRAY_LEN(ops))](args);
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
    system_leave_saving_to_child();
    struct child_process *child = xmalloc(sizeof *child);
    *child = (struct child_process){ .exited = on_child_exited };
    struct child_spec plan = { .fds = { TUNNEL_FD, TUNNEL_FD, STDERR_FILENO, guest.files,
                                        replaced },
                               .work = run_in_child,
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
    mode_t mask = umask(0);
    privilege_raise();
    places_init(guest.files);
    for (struct dirent *entry; (entry = next_entry(listing));) {
        struct error err;
        auto_fd int work = openat(dirfd(listing), entry->d_name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
        if (journal_finish(work, &err) < 0)
            log_line("cannot finish a restore: %s", err.message);
        tree_remove(dirfd(listing), entry->d_name, NULL);
    }
    node_free_all();
    privilege_lower();
    umask(mask);
}
