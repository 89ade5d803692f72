/* Theory of operation
 *
 * The first use of sudo starts the preparation, in a child. That gives the system's directories to
 * the user (image_files.h), after having overlays mounted if the root is a whole machine's. No code
 * ever becomes root. The preparation also starts once code has written where a container's image
 * lets it (early_changes.h). The guest agent looks for that after each call, and at the stop.
 *
 * Such a root is thrown away at each stop. So from then on, its changes are copied to a mirror
 * (mirror.h) among the logs: by a child after each call, and by the guest agent itself once it has
 * killed all processes. The directory SAVED has:
 *
 *   root      the mirror
 *   image     a hash of the image's package database
 *   listings  what the directories with early changes held; absent after the next start
 *   unsaved   the paths that the latest pass failed on; absent after a complete, final pass
 *   replaced  the mirror is a snapshot's, and must not be saved over before it has been applied
 *
 * At the next start, the server asks for the preparation before any code runs, and that applies the
 * mirror. If the image has other packages by then, the mirror would corrupt it, and is set aside.
 * If applying it fails, nothing is saved, because that would replace the only good copy. */
#include "guest/system/system.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>

#include "archive/system_layers.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/text.h"
#include "guest/core/config.h"
#include "guest/core/loop.h"
#include "guest/core/privilege.h"
#include "guest/core/request.h"
#include "guest/core/stream.h"
#include "guest/limits/disk.h"
#include "guest/limits/events.h"
#include "guest/proc/child.h"
#include "guest/system/early_changes.h"
#include "guest/system/image_files.h"
#include "guest/system/mirror.h"
#include "os/fd.h"

#define SAVED SYSTEM_SAVED
#define SAVED_NAME "system-1"
#define FAILURES "logs/system-not-saved.txt"

#define CHILD_FILES_FD 3
#define CHILD_OVERLAYS_FD 4

#define SAVE_DELAY_MS 500
/* After a pass, the next waits this many times as long as that one took. */
#define REST_FACTOR 10
/* The clock that stamps files can be a tick behind the one that we read. */
#define CLOCK_TICK_MS 12
/* The disk limit is enforced loosely, and being a little over it must not cost the files. */
#define LIMIT_SLACK (256 * MIB)
#define MAX_PACKAGE_DATABASE (64 * MIB)
/* How many entries the event loop may look at for early changes. */
#define MAX_QUICK_SEARCH 2000
#define MAX_REPORT (256 * MIB)

/* What the preparation's child writes on its stdout, followed by the index. */
struct report {
    struct error err;
    const char *found; /* a constant, for the reply to "restore_system" */
    uint64_t image_ms;
    char image[17];
};

static struct {
    enum {
        UNSUPPORTED,
        READ_ONLY,
        PREPARING,
        WRITABLE,
        NOT_RESTORED
    } state;
    int overlays, report_fd;
    struct report report;
    struct mirror_baseline baseline;
    void (*done)(const char *error);
    struct request *restore;

    struct child_process child; /* for the preparation or a pass */
    struct timer timer;
    uint64_t began_ms, rest_until_ms;
    bool is_final, has_final_child;
    bool searches_after_calls;
} changes = { .overlays = -1 };

void system_init(void)
{
    changes.state = READ_ONLY;
    if (guest.made_own_namespaces)
        return;
    system_tree_init();
    early_changes_init();
    changes.searches_after_calls = true;
}

bool system_is_mirrored(void)
{
    return changes.state != UNSUPPORTED;
}

void system_use_overlays(int socket)
{
    changes.overlays = socket;
}

/* The saved directory */

static int write_saved(int saved, const char *name, const char *bytes, size_t length)
{
    unlinkat(saved, "new", 0);
    auto_fd int fd = openat(saved, "new", O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    return fd < 0 || write_all(fd, bytes, length) < 0 ? -1 : renameat(saved, "new", saved, name);
}

static int read_saved(int saved, const char *name, size_t limit, struct buffer *into)
{
    auto_fd int fd = openat(saved, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    return read_all(fd, limit, into);
}

/* Creates whatever is missing, since code may have cleared the logs. */
static int open_saved(int files)
{
    const char *name, *image = changes.report.image;
    auto_fd int saved = open_parent(files, "/" SAVED "/root", &name);
    if (saved < 0 || write_saved(saved, "image", image, strlen(image)) < 0 ||
        (mknodat(saved, "unsaved", S_IFREG | 0644, 0) < 0 && errno != EEXIST) ||
        (mkdirat(saved, name, 0755) < 0 && errno != EEXIST))
        return -1;
    return take_fd(&saved);
}

static bool has_mirror(int files)
{
    return faccessat(files, SAVED "/root", F_OK, 0) == 0;
}

/* Saving */

static void begin_preparation(void);
static int prepare(int files, struct report *report, struct buffer *index);

static void ask_server_to_wait_at_stop(void)
{
    stream_send_event(json_pack("{s:s}", "event", "system_writable"));
}

/* If the search is too long for the event loop, it is left to the stop. Under gVisor even a
 * short one would slow the next call, so it is not repeated. */
static void search_for_early_changes(void)
{
    if (has_mirror(guest.files))
        return;
    privilege_raise();
    json_auto_t *found = early_changes_find(1, MAX_QUICK_SEARCH);
    privilege_lower();
    changes.searches_after_calls = found && json_object_size(found) == 0 && !guest.is_in_gvisor;
    if (!found)
        ask_server_to_wait_at_stop();
    else if (json_object_size(found) > 0)
        begin_preparation();
}

/* For the final pass, when no process is left. Returns whether there is anything to save. */
static bool prepare_if_changed(int files, bool tells_server)
{
    if ((changes.state != READ_ONLY && changes.state != PREPARING) || has_mirror(files))
        return false;
    json_auto_t *found = early_changes_find(1, SIZE_MAX);
    if (json_object_size(found) == 0)
        return false;
    if (tells_server) {
        ask_server_to_wait_at_stop();
        stream_flush();
    }
    privilege_raise_all();
    changes.report = (struct report){ 0 };
    if (prepare(files, &changes.report, &changes.baseline.index) < 0)
        return false;
    changes.baseline.image_ms = changes.report.image_ms;
    return true;
}

static bool save(int files)
{
    if (faccessat(files, SYSTEM_MIRROR_REPLACED, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
        return true;
    auto_fd int saved = open_saved(files);
    auto_dir DIR *mirror = open_listing(saved, "root");
    if (!mirror)
        return false;
    auto_buffer struct buffer failures = { 0 };
    uint64_t limit = guest.limits.disk ? guest.limits.disk + LIMIT_SLACK : UINT64_MAX;
    mirror_save(dirfd(mirror), &changes.baseline, limit, &failures);
    if (changes.is_final && failures.length == 0)
        unlinkat(saved, "unsaved", 0);
    else
        write_saved(saved, "unsaved", buffer_text(&failures), failures.length);
    return failures.length == 0;
}

static void save_in_child(const void *ctx)
{
    privilege_raise();
    _exit(!save(CHILD_FILES_FD));
}

static void on_saved(struct child_process *child, int wait_status)
{
    changes.rest_until_ms = monotonic_ms() + ms_since(changes.began_ms) * REST_FACTOR;
    if (wait_status == 0)
        changes.baseline.saved_ms = changes.began_ms - CLOCK_TICK_MS;
    disk_recheck_if_over();
}

static void on_save_due(struct timer *timer)
{
    if (changes.child.pid > 0 || limit_hooks.staging_directory() ||
        monotonic_ms() < changes.rest_until_ms) {
        system_save_soon();
        return;
    }
    if (changes.state != WRITABLE) {
        if (changes.searches_after_calls)
            search_for_early_changes();
        return;
    }
    changes.began_ms = clock_ms(CLOCK_REALTIME);
    changes.child.exited = on_saved;
    struct child_spec spec = { .fds = { -1, -1, STDERR_FILENO, guest.files, -1 },
                               .work = save_in_child };
    if (child_start(&changes.child, &spec) < 0)
        system_save_soon();
}

bool system_is_catching_up(void)
{
    if (changes.state == READ_ONLY && changes.searches_after_calls)
        search_for_early_changes();
    return changes.state == PREPARING;
}

void system_save_soon(void)
{
    bool is_wanted =
        changes.state == WRITABLE || (changes.state == READ_ONLY && changes.searches_after_calls);
    if (is_wanted && !changes.is_final && !timer_is_running(&changes.timer))
        timer_start(&changes.timer, SAVE_DELAY_MS, on_save_due);
}

static void cancel_pass(void)
{
    if (changes.state != WRITABLE || changes.child.pid == 0)
        return;
    kill(changes.child.pid, SIGKILL);
    child_untrack(&changes.child);
}

void system_leave_saving_to_child(void)
{
    cancel_pass();
    changes.has_final_child = changes.is_final;
}

void system_save_now(int files)
{
    if (changes.state == WRITABLE || (changes.is_final && prepare_if_changed(files, false)))
        save(files);
}

void system_shut_down(void)
{
    cancel_pass();
    timer_stop(&changes.timer);
    changes.is_final = true;
}

void system_save_last(void)
{
    if (changes.state == UNSUPPORTED || changes.has_final_child)
        return;
    privilege_raise();
    if (changes.state == WRITABLE || prepare_if_changed(guest.files, true))
        save(guest.files);
}

/* The preparation's child */

static int mount_overlays(struct error *err)
{
    if (changes.overlays < 0)
        return 0;
    if (write_all(CHILD_OVERLAYS_FD, "", 1) < 0 ||
        read(CHILD_OVERLAYS_FD, err, sizeof *err) != sizeof *err)
        return fail(err, ERR_UNAVAILABLE,
                    "The process that mounts overlays is gone. Restart the sandbox.");
    return err->code ? -1 : 0;
}

static void identify_image(struct report *report)
{
    auto_buffer struct buffer text = { 0 };
    read_file_at(AT_FDCWD, "/etc/os-release", MAX_PACKAGE_DATABASE, &text);
    read_file_at(AT_FDCWD, "/var/lib/dpkg/status", MAX_PACKAGE_DATABASE, &text);
    snprintf(report->image, sizeof report->image, "%016" PRIx64,
             hash_bytes(text.data, text.length));
}

const char *system_image_id(void)
{
    if (!*changes.report.image)
        identify_image(&changes.report);
    return changes.report.image;
}

static void adopt_replaced_mirror(int saved)
{
    char image[sizeof changes.report.image];
    ssize_t length = readlinkat(saved, basename(SYSTEM_MIRROR_REPLACED), image, sizeof image);
    if (length <= 0 || write_saved(saved, "image", image, (size_t)length) < 0)
        return;
    unlinkat(saved, "unsaved", 0);
    unlinkat(saved, basename(SYSTEM_MIRROR_REPLACED), 0);
}

static bool is_for_image(int saved, const char *image)
{
    auto_buffer struct buffer text = { 0 };
    return read_saved(saved, "image", KIB, &text) == 0 && streq(buffer_text(&text), image);
}

static int set_aside(int files, int saved, struct error *err)
{
    auto_free char *name = set_aside_path(files);
    if (renameat(saved, "root", files, name) < 0)
        return fail(err, ERR_UNAVAILABLE,
                    "The changes to an earlier image cannot be set aside: %m. Free some disk "
                    "space, and restart the sandbox.");
    return 0;
}

static int restore(int files, struct report *report)
{
    auto_dir DIR *saved = open_listing(files, SAVED);
    auto_dir DIR *mirror = saved ? open_listing(dirfd(saved), "root") : NULL;
    if (!mirror)
        return 0;
    adopt_replaced_mirror(dirfd(saved));
    if (!is_for_image(dirfd(saved), report->image)) {
        report->found = "other_image";
        unlinkat(dirfd(saved), "listings", 0);
        return set_aside(files, dirfd(saved), &report->err);
    }
    auto_buffer struct buffer listings = { 0 }, failures = { 0 };
    if (read_saved(dirfd(saved), "listings", MAX_REPORT, &listings) == 0)
        early_changes_mark_deleted(&listings, dirfd(mirror));
    unlinkat(dirfd(saved), "listings", 0);
    mirror_restore(dirfd(mirror), &failures);
    if (failures.length > 0)
        return fail(&report->err, ERR_UNAVAILABLE,
                    "The system's earlier changes could not be restored (%.300s), so new ones will "
                    "not be kept. Restart the sandbox to try again, after removing that path "
                    "from " GUEST_LOGS "/" SAVED_NAME "/root if it keeps failing.",
                    strsep(&(char *){ failures.data }, "\n"));
    struct stat unsaved;
    if (fstatat(dirfd(saved), "unsaved", &unsaved, AT_SYMLINK_NOFOLLOW) < 0)
        report->found = "complete";
    else if (unsaved.st_size > 0 && renameat(dirfd(saved), "unsaved", files, FAILURES) == 0)
        report->found = "incomplete";
    else
        report->found = "interrupted";
    return 0;
}

static void adopt_early_changes(int files, const json_t *found)
{
    auto_buffer struct buffer listings = { 0 };
    early_changes_touch(found, &listings);
    auto_fd int saved = open_saved(files);
    write_saved(saved, "listings", buffer_text(&listings), listings.length);
}

static int prepare(int files, struct report *report, struct buffer *index)
{
    json_auto_t *early = has_mirror(files) ? NULL : early_changes_find(SIZE_MAX, SIZE_MAX);
    identify_image(report);
    if (mount_overlays(&report->err) < 0 || system_give_to_user(index, &report->err) < 0)
        return -1;
    usleep(CLOCK_TICK_MS * 1000);
    report->image_ms = clock_ms(CLOCK_REALTIME);
    usleep(CLOCK_TICK_MS * 1000);
    if (json_object_size(early) == 0)
        return restore(files, report);
    adopt_early_changes(files, early);
    return 0;
}

static void prepare_in_child(const void *ctx)
{
    struct report *report = &changes.report;
    struct buffer *index = &changes.baseline.index;
    *report = (struct report){ 0 };
    privilege_raise_all();
    if (prepare(CHILD_FILES_FD, report, index) == 0)
        close(open_saved(CHILD_FILES_FD)); /* for `unsaved`; the first pass tries again */
    _exit(write_all(STDOUT_FILENO, report, sizeof *report) < 0 ||
          write_all(STDOUT_FILENO, index->data, index->length) < 0);
}

/* The preparation, in the guest agent */

static void read_report(int wait_status)
{
    auto_fd int fd = take_fd(&changes.report_fd);
    auto_buffer struct buffer text = { 0 };
    if (wait_status != 0 || lseek(fd, 0, SEEK_SET) < 0 || read_all(fd, MAX_REPORT, &text) < 0 ||
        text.length < sizeof changes.report) {
        error_set(&changes.report.err, ERR_UNAVAILABLE,
                  "The process that makes the system writable was killed, or could not start. Try "
                  "again, or restart the sandbox.");
        return;
    }
    memcpy(&changes.report, text.data, sizeof changes.report);
    buffer_drop(&text, sizeof changes.report);
    if (!changes.report.err.code)
        changes.baseline = (struct mirror_baseline){ buffer_take(&text), changes.report.image_ms,
                                                     clock_ms(CLOCK_REALTIME) - CLOCK_TICK_MS };
}

static void answer(void)
{
    const struct error *err = &changes.report.err;
    const char *found = err->code ? "failed" : changes.report.found ?: "interrupted";
    if (changes.restore)
        request_reply(changes.restore, json_pack("{s:s}", "found", found), NULL);
    if (changes.done)
        changes.done(err->code ? err->message : NULL);
    changes.restore = NULL;
    changes.done = NULL;
}

static void on_prepared(struct child_process *child, int wait_status)
{
    read_report(wait_status);
    if (changes.report.err.code)
        changes.state = changes.restore ? NOT_RESTORED : READ_ONLY;
    else
        changes.state = WRITABLE;
    changes.searches_after_calls = false;
    if (changes.state == WRITABLE)
        ask_server_to_wait_at_stop();
    system_save_soon();
    /* Even a failed preparation may have left some directories writable. */
    disk_include_system(SAVED, (struct du_changes){ changes.report.image_ms ?: changes.began_ms,
                                                    system_has_directory, system_is_editable });
    answer();
}

static void begin_preparation(void)
{
    if (changes.state == WRITABLE || changes.state == NOT_RESTORED)
        answer();
    if (changes.state != READ_ONLY)
        return;
    system_tree_init();
    changes.state = PREPARING;
    changes.began_ms = clock_ms(CLOCK_REALTIME);
    changes.child.exited = on_prepared;
    changes.report_fd = memfd_create("report", MFD_CLOEXEC);
    struct child_spec spec = {
        .fds = { -1, changes.report_fd, STDERR_FILENO, guest.files, changes.overlays },
        .work = prepare_in_child,
    };
    if (changes.report_fd < 0 || child_start(&changes.child, &spec) < 0)
        on_prepared(NULL, -1);
}

void system_make_writable(void (*done)(const char *error))
{
    changes.done = done;
    begin_preparation();
}

bool system_needs_restore(void)
{
    return changes.state == READ_ONLY && has_mirror(guest.files);
}

static void on_restore_cancelled(void *owner)
{
    changes.restore = NULL;
}

int op_restore_system(struct request *request, struct error *err)
{
    if (!system_needs_restore()) {
        request_reply(request, json_pack("{s:s}", "found", "nothing"), NULL);
        return 0;
    }
    request->cancelled = on_restore_cancelled;
    request_block_later(request);
    changes.restore = request;
    begin_preparation();
    return 0;
}
