#include "guest/proc/open_files.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>

#include "base/memory.h"
#include "base/text.h"
#include "guest/core/config.h"
#include "guest/proc/maps.h"
#include "guest/proc/procfs.h"
#include "os/fd.h"
#include "wire/protocol.h"

#define MAX_PROC_FILE (64 * MIB)
#define MAX_PID_FILE (4 * KIB)

void open_files_add(struct open_files *list, const struct open_file *file)
{
    if (list->count == list->capacity) {
        list->capacity = 2 * list->capacity + 16;
        list->items = xrealloc(list->items, list->capacity * sizeof *list->items);
    }
    list->items[list->count] = *file;
    list->items[list->count++].path = xstrdup(file->path);
}

void open_files_clear(struct open_files *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i].path);
    free(list->items);
    *list = (struct open_files){ 0 };
}

static bool includes_system;

void open_files_include_system(void)
{
    includes_system = true;
}

static bool is_in_snapshots(const char *path)
{
    return (includes_system && *path == '/') || path_is_within(path, guest.workspace) ||
           path_is_within(path, GUEST_HOME) ||
           path_is_within(path, guest.start_directory ?: GUEST_HOME);
}

/* Removes the suffix that /proc gives a deleted file's path. False if it has none. */
static bool strip_deleted(char *path)
{
    char *suffix = strrchr(path, ' ');
    if (!suffix || !streq(suffix, " (deleted)"))
        return false;
    *suffix = '\0';
    return true;
}

static int stat_descriptor(const struct open_file *file, struct stat *status)
{
    auto_free char *link = xasprintf("/proc/%d/fd/%d", file->pid, file->fd);
    return stat(link, status);
}

static void add_if_in_snapshots(struct open_files *list, struct open_file file)
{
    struct stat status = { .st_ino = file.inode };
    if (!is_in_snapshots(file.path))
        return;
    if (lstat(file.path, &status) < 0) {
        file.is_deleted = strip_deleted(file.path);
        if (!file.is_deleted ||
            (file.kind == OPEN_DESCRIPTOR && stat_descriptor(&file, &status) < 0))
            return;
    }
    file.inode = status.st_ino;
    file.size = status.st_size;
    file.mode = status.st_mode;
    open_files_add(list, &file);
}

static void read_proc_file(pid_t pid, const char *name, struct buffer *into)
{
    auto_free char *path = xasprintf("/proc/%d/%s", pid, name);
    read_file_at(AT_FDCWD, path, MAX_PROC_FILE, into);
}

void open_files_find_mappings(pid_t pid, struct open_files *list)
{
    auto_buffer struct buffer maps = { 0 };
    read_proc_file(pid, "maps", &maps);
    for (char *rest = maps.data, *line; (line = strsep(&rest, "\n"));) {
        struct open_file file = { .pid = pid };
        if (maps_parse_line(line, &file))
            add_if_in_snapshots(list, file);
    }
}

bool open_file_position(const struct open_file *file, int *flags, off_t *offset)
{
    static const char label[] = "flags:";
    auto_free char *name = xasprintf("fdinfo/%d", file->fd);
    auto_buffer struct buffer info = { 0 };
    read_proc_file(file->pid, name, &info);
    const char *found = strstr(buffer_text(&info), label);
    *flags = found ? (int)strtol(found + strlen(label), NULL, 8) : 0;
    /* gVisor gives no offset. */
    *offset = strstr(buffer_text(&info), "pos:") ? (off_t)procfs_field(&info, "pos:") : -1;
    return found;
}

static void read_working_directory(pid_t pid, char path[static PATH_MAX])
{
    auto_free char *link = xasprintf("/proc/%d/cwd", pid);
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    path[MAX(length, 0)] = '\0';
}

/* A line of the table is "SLOT: REFS PROTOCOL FLAGS TYPE STATE INODE PATH". */
static void add_socket(pid_t pid, uint64_t inode, const struct buffer *table,
                       struct open_files *list)
{
    auto_free char *key = xasprintf(" %" PRIu64 " ", inode);
    const char *found = strstr(buffer_text(table), key);
    if (!found)
        return;
    found += strlen(key);
    char directory[PATH_MAX] = "";
    /* The socket was bound by a relative path, most likely from the current directory. */
    if (*found != '/')
        read_working_directory(pid, directory);
    auto_free char *joined = xasprintf("%s/%.*s", directory, (int)strcspn(found, "\n"), found);
    auto_free char *path = realpath(joined, NULL);
    struct stat status;
    if (path && stat(path, &status) == 0 && S_ISSOCK(status.st_mode))
        add_if_in_snapshots(list,
                            (struct open_file){ .kind = OPEN_SOCKET, .pid = pid, .path = path });
}

/* Returns false if the process's descriptors are hidden from us. */
static bool find_descriptors(pid_t pid, struct open_files *list)
{
    static const char socket_prefix[] = "socket:[";
    auto_free char *directory = xasprintf("/proc/%d/fd", pid);
    auto_dir DIR *listing = opendir(directory);
    if (!listing)
        return errno != EACCES && errno != EPERM;

    auto_buffer struct buffer sockets = { 0 };
    read_proc_file(pid, "net/unix", &sockets);
    for (struct dirent *entry; (entry = next_entry(listing));) {
        char path[PATH_MAX];
        ssize_t length = readlinkat(dirfd(listing), entry->d_name, path, sizeof path - 1);
        if (length < 0 && (errno == EACCES || errno == EPERM))
            return false;
        path[MAX(length, 0)] = '\0';
        if (starts_with(path, socket_prefix))
            add_socket(pid, strtoull(path + strlen(socket_prefix), NULL, 10), &sockets, list);
        if (!is_in_snapshots(path))
            continue;

        struct open_file file = { .kind = OPEN_DESCRIPTOR,
                                  .pid = pid,
                                  .fd = (int)strtol(entry->d_name, NULL, 10),
                                  .path = path };
        int flags;
        off_t offset;
        file.is_read_write =
            !open_file_position(&file, &flags, &offset) || (flags & O_ACCMODE) == O_RDWR;
        add_if_in_snapshots(list, file);
    }
    return true;
}

static bool is_pid_file_of(pid_t pid, int dir, const struct dirent *entry)
{
    if (entry->d_type != DT_REG || !streq(strrchr(entry->d_name, '.') ?: "", ".pid"))
        return false;
    auto_buffer struct buffer text = { 0 };
    read_file_at(dir, entry->d_name, MAX_PID_FILE, &text);
    return strtol(buffer_text(&text), NULL, 10) == pid;
}

static bool has_pid_file(pid_t pid, const char *directory)
{
    auto_dir DIR *listing = opendir(directory);
    for (struct dirent *entry; listing && (entry = next_entry(listing));)
        if (is_pid_file_of(pid, dirfd(listing), entry))
            return true;
    return false;
}

/* Redis keeps its file closed, and would write its memory over the restored one. */
static void find_redis_dump(pid_t pid, const char *directory, struct open_files *list)
{
    auto_buffer struct buffer name = { 0 };
    read_proc_file(pid, "comm", &name);
    auto_free char *path = xasprintf("%s/dump.rdb", directory);
    if (streq(buffer_text(&name), "redis-server\n") || streq(buffer_text(&name), "valkey-server\n"))
        add_if_in_snapshots(
            list, (struct open_file){ .kind = OPEN_DATA_DIRECTORY, .pid = pid, .path = path });
}

/* A server's data directory counts as in use even with no file open: an idle PostgreSQL still
 * caches its tables' pages in memory. */
static void find_data_directory(pid_t pid, struct open_files *list)
{
    char path[PATH_MAX];
    read_working_directory(pid, path);
    find_redis_dump(pid, path, list);
    if (!is_in_snapshots(path) || streq(path, guest.workspace) || streq(path, GUEST_HOME) ||
        streq(path, GUEST_USER_HOME) || streq(path, "/"))
        return;
    if (access(path, F_OK) < 0 || has_pid_file(pid, path))
        add_if_in_snapshots(
            list, (struct open_file){ .kind = OPEN_DATA_DIRECTORY, .pid = pid, .path = path });
}

void open_files_find(pid_t pid, struct open_files *list)
{
    if (!find_descriptors(pid, list) && !procfs_is_dying(pid))
        open_files_add(list, &(struct open_file){ .kind = OPEN_UNKNOWN, .pid = pid, .path = "" });
    open_files_find_mappings(pid, list);
    find_data_directory(pid, list);
}

static bool is_still_mapped(const struct open_file *file)
{
    auto_buffer struct buffer maps = { 0 };
    read_proc_file(file->pid, "maps", &maps);
    for (char *rest = maps.data, *line; (line = strsep(&rest, "\n"));) {
        struct open_file now;
        if (maps_parse_line(line, &now) && now.start == file->start)
            return now.inode == file->inode;
    }
    return false;
}

bool open_file_is_stale(const struct open_file *file)
{
    struct stat status;
    if (lstat(file->path, &status) == 0 && status.st_ino == file->inode)
        return false;
    if (file->kind == OPEN_PRIVATE_MAPPING || file->kind == OPEN_SHARED_MAPPING)
        return is_still_mapped(file);
    return file->kind == OPEN_DESCRIPTOR && stat_descriptor(file, &status) == 0 &&
           status.st_ino == file->inode && (status.st_mode & S_IFMT) == (file->mode & S_IFMT);
}

/* Each entry is the struct, and then its path with the NUL. */
int open_files_write(int fd, const struct open_files *list)
{
    auto_buffer struct buffer bytes = { 0 };
    for (const struct open_file *file = list->items; file < list->items + list->count; file++) {
        buffer_append(&bytes, file, sizeof *file);
        buffer_append(&bytes, file->path, strlen(file->path) + 1);
    }
    return write_all(fd, bytes.data, bytes.length);
}

void open_files_read(int fd, struct open_files *list)
{
    auto_buffer struct buffer bytes = { 0 };
    if (lseek(fd, 0, SEEK_SET) < 0 || read_all(fd, SSIZE_MAX, &bytes) < 0)
        return;
    for (size_t at = 0; at + sizeof(struct open_file) < bytes.length;) {
        struct open_file file;
        memcpy(&file, bytes.data + at, sizeof file);
        file.path = bytes.data + at + sizeof file;
        open_files_add(list, &file);
        at += sizeof file + strlen(file.path) + 1;
    }
}
