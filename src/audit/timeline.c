#include "audit/timeline.h"

#include <stdio.h>

#include "base/memory.h"
#include "os/fd.h"

#define TIMELINE "timeline"
#define HEADER "{\"version\":1}\n"
#define FILE_SIZE (2 * MIB)
#define FILES_KEPT 8

static const char *const prefixes[] = {
    [TIMELINE_CALLS] = "calls.", [TIMELINE_IMAGES] = "images."
};

static char *file_path(const char *id, enum timeline_log log, uint32_t number)
{
    return xasprintf("%s/" TIMELINE "/%s%u", id, prefixes[log], number);
}

static uint64_t cursor_at(uint32_t number, off_t offset)
{
    return (uint64_t)number << 32 | (uint64_t)offset;
}

/* Both are 0 if the log has no file. */
struct numbers {
    uint32_t first, last;
};

static struct numbers list_files(const struct store *store, const char *id, enum timeline_log log)
{
    struct numbers found = { 0 };
    auto_free char *path = xasprintf("%s/" TIMELINE, id);
    auto_dir DIR *listing = open_listing(store->sandboxes, path);
    for (struct dirent *entry; listing && (entry = next_entry(listing));) {
        if (!starts_with(entry->d_name, prefixes[log]))
            continue;
        uint32_t number = (uint32_t)strtoul(entry->d_name + strlen(prefixes[log]), NULL, 10);
        found = (struct numbers){ MIN(found.first ?: number, number), MAX(found.last, number) };
    }
    return found;
}

bool timeline_exists(const struct store *store, const char *id)
{
    return list_files(store, id, TIMELINE_CALLS).last > 0;
}

/* Writing */

void timeline_writer_close(struct timeline_writer *writer)
{
    if (writer->number > 0)
        closep(&writer->fd);
    writer->number = 0;
}

/* Gives a new file its header, and ends a line that a crash left unfinished. Returns the size. */
static off_t prepare_to_append(int fd)
{
    char last = '\n';
    off_t size = lseek(fd, 0, SEEK_END);
    if (size > 0 && pread(fd, &last, 1, size - 1) == 1 && last == '\n')
        return size;
    const char *missing = size == 0 ? HEADER : "\n";
    return write_all(fd, missing, strlen(missing)) < 0 ? -1 : size;
}

static int open_newest(struct timeline_writer *writer, const struct store *store, const char *id,
                       enum timeline_log log)
{
    auto_free char *directory = xasprintf("%s/" TIMELINE, id);
    bool is_new = mkdirat(store->sandboxes, directory, 0700) == 0;
    for (uint32_t number = is_new ? 1 : list_files(store, id, log).last ?: 1;; number++) {
        auto_free char *path = file_path(id, log, number);
        auto_fd int fd =
            openat(store->sandboxes, path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
        off_t size = fd < 0 ? -1 : prepare_to_append(fd);
        if (size < 0)
            return -1;
        if ((size_t)size >= FILE_SIZE)
            continue;
        if (size == 0 && number > FILES_KEPT) {
            auto_free char *oldest = file_path(id, log, number - FILES_KEPT);
            unlinkat(store->sandboxes, oldest, 0);
        }
        *writer = (struct timeline_writer){ take_fd(&fd), number };
        return 0;
    }
}

uint64_t timeline_append(struct timeline_writer *writer, const struct store *store, const char *id,
                         enum timeline_log log, const json_t *record)
{
    auto_buffer struct buffer line = { 0 };
    json_append_dump(&line, record);
    buffer_puts(&line, "\n");
    if (writer->number == 0 && open_newest(writer, store, id, log) < 0)
        return 0;
    off_t end =
        write_all(writer->fd, line.data, line.length) < 0 ? -1 : lseek(writer->fd, 0, SEEK_CUR);
    uint64_t cursor = end < 0 ? 0 : cursor_at(writer->number, end - (off_t)line.length);
    if (end < 0 || (size_t)end >= FILE_SIZE)
        timeline_writer_close(writer);
    return cursor;
}

/* Reading */

static void close_file(FILE **file)
{
    if (*file)
        fclose(*file);
}
#define auto_file __attribute__((cleanup(close_file)))

/* Returns NULL also for a file of another version. */
static FILE *open_to_read(const struct store *store, const char *id, enum timeline_log log,
                          uint32_t number)
{
    auto_free char *path = file_path(id, log, number);
    auto_fd int fd = openat(store->sandboxes, path, O_RDONLY | O_CLOEXEC);
    char header[sizeof HEADER] = "";
    if (fd < 0 || read(fd, header, strlen(HEADER)) < 0 || !streq(header, HEADER))
        return NULL;
    return fdopen(take_fd(&fd), "r");
}

/* Adds the complete lines that begin from `from` and before `to`, and returns where they end. */
static off_t read_lines(FILE *file, uint32_t number, off_t from, off_t to, json_t *records)
{
    auto_free char *line = NULL;
    size_t size = 0;
    fseeko(file, from, SEEK_SET);
    for (ssize_t length; from < to && (length = getline(&line, &size, file)) > 0; from += length) {
        if (line[length - 1] != '\n')
            break;
        json_t *record = json_loadb(line, (size_t)length, JSON_ALLOW_NUL, NULL);
        json_set_count(record, "cursor", cursor_at(number, from));
        json_array_append_new(records, record);
    }
    return from;
}

struct timeline_page timeline_read_from(const struct store *store, const char *id,
                                        enum timeline_log log, uint64_t cursor, size_t size)
{
    struct timeline_page page = { json_array(), cursor, cursor, false };
    struct numbers files = list_files(store, id, log);
    for (uint32_t number = MAX((uint32_t)(cursor >> 32), files.first);
         number <= files.last && json_array_size(page.records) == 0; number++) {
        auto_file FILE *file = open_to_read(store, id, log, number);
        if (!file)
            continue;
        off_t from = number == cursor >> 32 ? (off_t)(uint32_t)cursor : (off_t)strlen(HEADER);
        page.start = cursor_at(number, from);
        page.end =
            cursor_at(number, read_lines(file, number, from, from + (off_t)size, page.records));
    }
    return page;
}

/* Goes back from `to` by about `size` bytes, to the start of a line. */
static off_t find_earlier_line(FILE *file, off_t to, size_t size)
{
    for (off_t back = (off_t)size, first = (off_t)strlen(HEADER);; back *= 2) {
        if (to - back <= first)
            return first;
        fseeko(file, to - back, SEEK_SET);
        for (int byte = 0; byte != '\n' && byte != EOF;)
            byte = getc(file);
        if (ftello(file) < to)
            return ftello(file);
    }
}

struct timeline_page timeline_read_before(const struct store *store, const char *id,
                                          uint64_t cursor, size_t size)
{
    struct timeline_page page = { json_array(), cursor, cursor, false };
    struct numbers files = list_files(store, id, TIMELINE_CALLS);
    for (uint32_t number = cursor ? MIN((uint32_t)(cursor >> 32), files.last) : files.last;
         number >= MAX(files.first, 1) && json_array_size(page.records) == 0; number--) {
        auto_file FILE *file = open_to_read(store, id, TIMELINE_CALLS, number);
        if (!file || fseeko(file, 0, SEEK_END) < 0)
            continue;
        off_t to = number == cursor >> 32 ? (off_t)(uint32_t)cursor : ftello(file);
        off_t from = find_earlier_line(file, to, size);
        page.start = cursor_at(number, from);
        page.end = cursor_at(number, read_lines(file, number, from, to, page.records));
        page.has_earlier = number > files.first || from > (off_t)strlen(HEADER);
    }
    return page;
}
