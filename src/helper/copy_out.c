/* The jobs that copy a tree from a sandbox to a share or to the outbox. archive/merge.c does the
 * writing. This file confines the process, protects git's configuration and backs up the files that
 * are replaced. */
#include <inttypes.h>
#include <poll.h>
#include <sys/socket.h>

#include "archive/git_layout.h"
#include "archive/merge.h"
#include "archive/unpack.h"
#include "helper/git/config_paths.h"
#include "helper/jail.h"
#include "helper/jobs.h"
#include "helper/zip.h"
#include "os/fd.h"
#include "wire/helper_control.h"

/* The files are already in place when the receipt is sent, so an unresponsive guest only delays the
 * result. */
#define RECEIPT_TIMEOUT_S 15

struct destination {
    const char *path; /* resolved */
    struct config_paths config_paths;
    int backup, backup_parent;
    const char *backup_name; /* the subdirectory of `backup` for this copy */
    FILE *receipt;
};

/* Returns the part of `path` below `share`, or NULL if it is outside. */
static const char *below(const char *path, const char *share)
{
    if (!path_is_within(path, share))
        return NULL;
    path += streq(share, "/") ? 0 : strlen(share);
    return *path && !streq(path, "/") ? path : "/.";
}

static bool is_cancelled(void)
{
    return poll(&(struct pollfd){ .fd = HELPER_CONTROL_FD }, 1, 0) > 0;
}

/* Git's configuration */

static const char *forbid_git_config(struct merge *merge, enum record_type type)
{
    struct destination *to = merge->options.ctx;
    auto_free char *path =
        xasprintf("%s%s", streq(to->path, "/") ? "" : to->path, merge_path(merge));
    if (config_paths_contain(&to->config_paths, path, type == RECORD_LINK))
        return "git on the host takes its configuration or hooks from there, so it could run code";
    if (type == RECORD_DIRECTORY && *merge_path(merge))
        config_paths_add_worktree(&to->config_paths, path);
    return NULL;
}

/* Refuses a share that lies inside a git directory. The merge cannot detect that, since it sees
 * only the share. */
static int check_above_share(const char *share, struct error *err)
{
    auto_free char *path = xstrdup(share);
    for (char *end; (end = strrchr(path, '/')) && end > path;) {
        *end = '\0';
        auto_fd int dir = open(path, O_PATH | O_CLOEXEC);
        if (git_is_repository(dir))
            return fail(err, ERR_DENIED,
                        "%.300s is in the git repository %.300s, where a file could run code on "
                        "the host. Choose another place.",
                        share, path);
    }
    return 0;
}

/* Backups */

static int fail_to_back_up(struct merge *merge)
{
    return fail(&merge->reader.err, error_code_for_errno(errno),
                "Nothing was copied, as the files that would be replaced cannot be kept in the "
                "state folder: %m. Make room there, or copy to another path.");
}

static int back_up(struct merge *merge, struct merge_entry *entry, int dir)
{
    const struct destination *to = merge->options.ctx;
    const char *name, *path = *merge_path(merge) ? merge_path(merge) : strrchr(to->path, '/');
    auto_free char *kept = xasprintf("/%s%s", to->backup_name, path);
    auto_fd int parent = open_parent(to->backup, kept, &name);
    if (parent < 0)
        return fail_to_back_up(merge);
    if (merge_read_old(entry, dir, parent, name) == 0)
        return 0;
    /* A file that cannot be read cannot be backed up, so it is not replaced. */
    return errno == EACCES || errno == ENOENT ? merge_give_up_on(merge, entry, dir)
                                              : fail_to_back_up(merge);
}

static int sync_tree(int dir, const char *name)
{
    auto_fd int fd = openat(dir, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return errno == ELOOP ? 0 : -1; /* syncing its directory covers a symlink */
    auto_dir DIR *listing = open_listing(fd, ".");
    for (struct dirent *entry; listing && (entry = next_entry(listing));)
        if (sync_tree(fd, entry->d_name) < 0)
            return -1;
    return fsync(fd);
}

static int sync_backup(struct merge *merge)
{
    const struct destination *to = merge->options.ctx;
    bool is_synced = merge->replacements > MERGE_MAX_FSYNCS
                         ? syncfs(to->backup) == 0
                         : sync_tree(to->backup, ".") == 0 && fsync(to->backup_parent) == 0;
    return is_synced || errno == EINVAL ? 0 : fail_to_back_up(merge);
}

/* The receipt */

static int add_to_receipt(struct merge *merge, struct merge_entry *entry, int dir)
{
    const struct destination *to = merge->options.ctx;
    return fprintf(to->receipt, "%" PRIx64 " %" PRIx64 "%s%c", entry->checksum, entry->old_checksum,
                   merge_path(merge), '\0');
}

/* Tells the guest which of its files the host now has, and waits until it has recorded them. The
 * guest replies with the replaced files that did not come from an earlier copy. */
static void send_receipt(struct merge *merge, json_t *report)
{
    struct destination *to = merge->options.ctx;
    helper_control_set_timeout(HELPER_TUNNEL_FD, RECEIPT_TIMEOUT_S);
    to->receipt = fdopen(HELPER_TUNNEL_FD, "w");
    if (!to->receipt || merge_each_copied(merge, add_to_receipt) < 0 || fflush(to->receipt) != 0)
        return;
    shutdown(HELPER_TUNNEL_FD, SHUT_WR);
    json_auto_t *answer = helper_control_read_guest_report();
    json_t *paths = json_object_get(answer, "edited");
    struct path_list edited = { 0 };
    for (size_t i = 0; i < json_array_size(paths); i++)
        path_list_add(&edited, json_string_value(json_array_get(paths, i)) ?: "", NULL);
    edited.count = MIN(json_get_count(answer, "edited_count", 0), merge->replacements);
    path_list_report(&edited, report, "edited");
}

/* Confines the process in two steps. Git's configuration may be anywhere, so reads are restricted
 * only after it has been found. Both steps come before anything is read from the sandbox. */
static int confine(const json_t *job, struct destination *to, int root, struct error *err)
{
    const char *share = json_get_string(job, "share", "");
    struct stat owner;
    if (root < 0 || fstat(root, &owner) < 0)
        return fail(err, ERR_UNAVAILABLE,
                    "Cannot open the shared folder %.300s: %m. Restart the server.", share);
    if (to->backup >= 0) {
        to->backup_parent = openat(to->backup, "..", O_RDONLY | O_CLOEXEC);
        if (geteuid() == 0 && fchown(to->backup, owner.st_uid, owner.st_gid) < 0)
            return fail(err, ERR_UNAVAILABLE, "Cannot prepare a backup in the state folder: %m.");
    }

    json_t *homes = config_paths_homes(owner.st_uid);
    json_auto_t *everything = json_pack("[s]", "/");
    int writable[] = { root, to->backup };
    if (check_above_share(share, err) < 0 ||
        jail_restrict_files(everything, writable, to->backup >= 0 ? 2 : 1, err) < 0 ||
        jail_drop_privileges(&owner, err) < 0)
        return -1;
    config_paths_init(&to->config_paths, homes);
    config_paths_add_enclosing(&to->config_paths, to->path);
    return jail_restrict_files(NULL, writable, to->backup >= 0 ? 2 : 1, err);
}

static json_t *receive(struct merge *merge, const struct merge_options *options)
{
    static char buffer[64 * KIB];
    FILE *in = fdopen(HELPER_TUNNEL_FD, "r");
    if (!in || setvbuf(in, buffer, _IOFBF, sizeof buffer) != 0)
        abort(); /* out of memory */
    json_t *report = merge_run(merge, in, options);
    if (!json_object_get(report, "error"))
        send_receipt(merge, report);
    return report;
}

json_t *copy_out(const json_t *job, int backup)
{
    static struct merge merge;
    const char *share = json_get_string(job, "share", ""), *path = json_get_string(job, "path", "");
    struct destination to = { .path = path,
                              .backup = backup,
                              .backup_name = json_get_string(job, "backup_name", "") };
    struct merge_options options = { .root = open_without_links(share, O_PATH | O_DIRECTORY),
                                     .path = below(path, share),
                                     .shown_as = path,
                                     .limit = json_get_count(job, "limit", 0),
                                     .overwrite = backup >= 0,
                                     .secret = below(json_get_string(job, "state_dir", ""), share),
                                     .on_host = true,
                                     .ctx = &to,
                                     .forbids = forbid_git_config,
                                     .check = back_up,
                                     .before_commit = sync_backup,
                                     .is_cancelled = is_cancelled };
    struct error err;
    if (confine(job, &to, options.root, &err) < 0)
        return report_of_error(&err);
    return json_pack("{s:o}", "written", receive(&merge, &options));
}

/* The outbox */

/* Whether the merge failed on a record that exceeded its room, and not on some other limit. */
static bool ran_out_of_room(const struct tree_reader *reader)
{
    return reader->err.code == ERR_LIMIT && reader->record.type != RECORD_ERROR &&
           reader->room < (uint64_t)reader->record.payload_length + TREE_ENTRY_COST;
}

/* A merge succeeds even if it skips its top entry, which would leave nothing to hand over. */
static int check_delivered(const struct merge *merge, const json_t *report, struct error *err)
{
    if (merge->top && merge->top->action == MERGE_ADDED)
        return 0;
    const json_t *skipped = json_array_get(json_object_get(report, "skipped"), 0);
    return fail(err, ERR_INVALID_ARGUMENT, "Cannot copy %.300s: %.300s. Name a file or a folder.",
                merge->options.shown_as, json_get_string(skipped, "reason", ""));
}

json_t *copy_out_to_outbox(const json_t *job)
{
    static struct merge merge;
    const char *name = json_get_string(job, "name", ""), *zip = json_get_string(job, "zip", NULL);
    auto_free char *path = xasprintf("/%s", name);
    uint64_t limit = json_get_count(job, "limit", 0);
    int root = open_without_links(json_get_string(job, "directory", ""), O_PATH | O_DIRECTORY);
    struct merge_options options = { .root = root,
                                     .path = path,
                                     .shown_as = name,
                                     .limit = limit,
                                     .used = limit - MIN(json_get_count(job, "room", 0), limit),
                                     .on_host = true,
                                     .ctx = &(struct destination){ 0 },
                                     .is_cancelled = is_cancelled };
    struct error err, zip_error = { 0 }; /* the latter matters only if a directory arrives */
    if (zip)
        zip_init(&zip_error);
    if (jail_restrict_files(NULL, &root, 1, &err) < 0 || jail_drop_privileges(NULL, &err) < 0)
        return report_of_error(&err);

    json_auto_t *report = receive(&merge, &options);
    if (json_object_get(report, "error")) {
        json_set_flag(report, "is_full", ran_out_of_room(&merge.reader));
    } else if (check_delivered(&merge, report, &err) < 0) {
        return report_of_error(&err);
    } else if (zip && merge.top->is_directory) {
        if (zip_error.code || zip_directory(root, name, zip, is_cancelled, &zip_error) < 0)
            return report_of_error(&zip_error);
        json_set_flag(report, "zipped", true);
    }
    return json_pack("{s:O}", "written", report);
}
