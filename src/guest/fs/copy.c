#include "guest/fs/copy.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "archive/merge.h"
#include "archive/pack.h"
#include "archive/unpack.h"
#include "base/clock.h"
#include "base/text.h"
#include "guest/core/config.h"
#include "guest/fs/copy_history.h"
#include "guest/fs/files.h"
#include "guest/fs/project.h"
#include "guest/limits/disk.h"
#include "guest/net/tunnel.h"
#include "os/fd.h"
#include "wire/protocol.h"

#define CLEAN_UP_MS 300

/* The children that write into the sandbox's directories. */
struct receiver {
    struct child_process process;
    LIST_ENTRY(receiver) link;
};
static LIST_HEAD(, receiver) receivers;

static void on_receiver_exited(struct child_process *process, int wait_status)
{
    struct receiver *receiver = container_of(process, struct receiver, process);
    LIST_REMOVE(receiver, link);
    free(receiver);
}

static int start_receiver(struct channel *channel, struct child_spec *plan, struct error *err)
{
    struct receiver *receiver = xzalloc(sizeof *receiver);
    receiver->process.exited = on_receiver_exited;
    if (tunnel_to_program(channel, plan, &receiver->process, false, err) < 0) {
        free(receiver);
        return -1;
    }
    LIST_INSERT_HEAD(&receivers, receiver, link);
    return 0;
}

void copy_abandon_all(void)
{
    uint64_t deadline_ms = monotonic_ms() + CLEAN_UP_MS;
    struct receiver *receiver;
    LIST_FOREACH (receiver, &receivers, link)
        kill(receiver->process.pid, SIGTERM);
    LIST_FOREACH (receiver, &receivers, link)
        while (waitpid(receiver->process.pid, NULL, WNOHANG) == 0 && monotonic_ms() < deadline_ms)
            usleep(1000);
}

/* The child then cleans up as it does when the server ends the copy. */
static void end_input(int number)
{
    shutdown(STDIN_FILENO, SHUT_RD);
}

int open_copy(struct channel *channel, const json_t *args, struct error *err)
{
    json_auto_t *resolved = json_deep_copy(args);
    auto_free char *path = files_path(args);
    const char *name = json_get_string(args, "name", NULL);
    struct stat status;
    bool goes_inside = name && stat(path, &status) == 0 && S_ISDIR(status.st_mode);
    auto_free char *inside = goes_inside ? path_join(path, name) : NULL;
    json_set_string(resolved, "path", inside ?: path);
    json_set_string(resolved, "logs", guest.logs);
    bool receives = streq(json_get_string(args, "op", ""), "unpack");
    if (receives)
        json_set_count(resolved, "room", disk_available());
    auto_buffer struct buffer text = { 0 };
    json_append_dump(&text, resolved);

    /* The child outlives the tunnel, so that at EOF it can remove a half-written file. */
    struct child_spec plan = { .argv = (char *[]){ "/proc/self/exe", "copy", text.data, NULL },
                               .fds = { TUNNEL_FD, TUNNEL_FD, STDERR_FILENO, -1, -1 } };
    return receives ? start_receiver(channel, &plan, err)
                    : tunnel_to_program(channel, &plan, NULL, false, err);
}

static struct copy_history open_history(const char *path, const json_t *args)
{
    uint64_t host = strtoull(json_get_string(args, "host", "0"), NULL, 16);
    return copy_history_open(path, host, json_get_string(args, "logs", GUEST_LOGS));
}

/* Reads the helper's receipt (docs/wire.md), records it in the history, and returns the report. */
static json_t *record_copied_out(struct copy_history *history, const char *shown_as)
{
    struct path_list edited = { 0 };
    auto_free char *line = NULL;
    for (size_t size = 0; getdelim(&line, &size, '\0', stdin) > 0 && !feof(stdin);) {
        char *path;
        uint64_t checksum = strtoull(line, &path, 16), replaced = strtoull(path, &path, 16);
        if (replaced && replaced != copy_history_find(history, path))
            path_list_add(&edited, *path ? path + 1 : shown_as, NULL);
        copy_history_add(history, COPIED_OUT, path, checksum);
        if (checksum != copy_history_last(history, COPIED_IN, path))
            copy_history_add(history, EXPORTED, path, checksum);
    }
    copy_history_save(history);
    json_t *report = json_object();
    path_list_report(&edited, report, "edited");
    return report;
}

static void send_tree(const char *path, uint64_t limit, const json_t *args)
{
    struct packer packer;
    struct stat status;
    auto_free char *resolved = path_resolve(path);
    struct copy_history history = open_history(resolved, args);
    pack_start(&packer, STDOUT_FILENO, limit);
    stat(history.directory, &packer.secret);
    int fd = files_open(path, O_RDONLY, &status, &packer.err);
    if (fd >= 0)
        pack_opened(&packer, fd);
    pack_flush(&packer);
    if (!packer.err.code)
        json_dumpfd(record_copied_out(&history, path), STDOUT_FILENO, JSON_COMPACT);
}

static int check_for_conflict(struct merge *merge, struct merge_entry *entry, int dir)
{
    uint64_t copied = copy_history_find(merge->options.ctx, merge_path(merge));
    if (!copied)
        merge_conflict(merge, "it differs, and is not known to have come from a copy");
    else if (merge_read_old(entry, dir, -1, NULL) < 0 || entry->old_checksum != copied)
        merge_conflict(merge, "it was changed in the sandbox since it was last copied");
    return 0;
}

/* A file that the sandbox wrote still counts as the sandbox's work when it is copied back in. It is
 * recorded for that host path only, so a copy from any other path is still a conflict. */
static int record_copied_in(struct merge *merge, struct merge_entry *entry, int dir)
{
    struct copy_history *history = merge->options.ctx;
    const char *path = merge_path(merge);
    if (strstr(path, "/.git/")) /* no later copy merges into .git */
        return 0;
    bool is_own_work = entry->action == MERGE_UNCHANGED
                           ? entry->checksum != copy_history_last(history, COPIED_IN, path)
                           : entry->checksum == copy_history_last(history, EXPORTED, path);
    copy_history_add(history, is_own_work ? COPIED_OUT : COPIED_IN, path, entry->checksum);
    return 0;
}

static json_t *receive_tree(const json_t *args)
{
    static struct merge merge;
    const char *path = json_get_string(args, "path", "/");
    uint64_t limit = json_get_count(args, "limit", 0);
    auto_free char *resolved = path_resolve(path);
    struct copy_history history = open_history(resolved, args);
    uint64_t room = MIN(limit, json_get_count(args, "room", limit));
    bool spares_changes = json_get_flag(args, "spare_changes");
    struct merge_options options = { .root = open("/", O_PATH | O_CLOEXEC),
                                     .path = streq(resolved, "/") ? "/." : resolved,
                                     .shown_as = path,
                                     .limit = limit,
                                     .used = limit - room,
                                     .overwrite = json_get_flag(args, "overwrite"),
                                     .spare_mounts = json_get_flag(args, "clone"),
                                     .secret = history.directory,
                                     .ctx = &history,
                                     .check = spares_changes ? check_for_conflict : NULL };
    json_t *report = merge_run(&merge, stdin, &options);
    merge_each_copied(&merge, record_copied_in);
    copy_history_save(&history);
    return report;
}

/* Sends each file after its length in 4 bytes. An unreadable file is sent with length 0. */
static void send_images(const json_t *paths)
{
    for (size_t i = 0; i < json_array_size(paths); i++) {
        struct stat status;
        struct error err;
        auto_buffer struct buffer file = { 0 };
        const char *path = json_string_value(json_array_get(paths, i)) ?: "";
        auto_fd int fd = files_open(path, O_RDONLY, &status, &err);
        if (fd < 0 || read_all(fd, MAX_PICTURE_FILE, &file) < 0)
            buffer_clear(&file);
        uint32_t length = htobe32((uint32_t)file.length);
        write_all(STDOUT_FILENO, &length, sizeof length);
        write_all(STDOUT_FILENO, file.data, file.length);
    }
}

/* Sends a line of JSON that describes the file, and then its bytes, for as long as they are read.
 */
static void send_file(const char *path, bool may_be_absent)
{
    static char chunk[64 * KIB];
    struct stat status = { 0 };
    struct error err;
    auto_fd int fd = files_open(path, O_RDONLY, &status, &err);
    if (S_ISDIR(status.st_mode)) {
        errno = EISDIR;
        files_fail(&err, "change", path);
    }
    bool has_failed =
        fd < 0 ? !may_be_absent || err.code != ERR_NOT_FOUND : S_ISDIR(status.st_mode);
    json_t *header = has_failed ? report_of_error(&err) : files_describe(path, status.st_size);
    json_object_set_new(header, "mtime_s", json_integer(status.st_mtim.tv_sec));
    json_set_count(header, "mtime_ns", (uint64_t)status.st_mtim.tv_nsec);
    json_dumpfd(header, STDOUT_FILENO, JSON_COMPACT);
    write_all(STDOUT_FILENO, "\n", 1);
    for (ssize_t count; (count = read(fd, chunk, sizeof chunk)) > 0;)
        if (write_all(STDOUT_FILENO, chunk, (size_t)count) < 0)
            break;
}

_Noreturn void copy_main(const char *text)
{
    static char buffer[64 * KIB];
    signal(SIGTERM, end_input);
    setvbuf(stdin, buffer, _IOFBF, sizeof buffer);
    json_t *args = json_parse_object(text, strlen(text));
    const char *path = json_get_string(args, "path", "/");
    uint64_t limit = json_get_count(args, "limit", 0);
    const char *op = json_get_string(args, "op", "");
    if (streq(op, "pictures"))
        send_images(json_object_get(args, "paths"));
    else if (streq(op, "send_file"))
        send_file(path, json_get_flag(args, "may_be_absent"));
    else if (streq(op, "pack"))
        send_tree(path, limit, args);
    else if (streq(op, "project"))
        project_serve(path, stdin, receive_tree, args);
    else
        json_dumpfd(receive_tree(args), STDOUT_FILENO, JSON_COMPACT);
    _exit(0);
}
