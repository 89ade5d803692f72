/* The `read` op, which returns a page of a file, a whole file, or a page of a directory's sorted
 * entries. */
#include "base/text.h"
#include "base/utf8.h"
#include "guest/core/config.h"
#include "guest/core/loop.h"
#include "guest/fs/files.h"
#include "os/fd.h"
#include "wire/picture_format.h"

/* The search for a line yields to the event loop after this many bytes. */
#define SEARCH_SLICE MIB
#define MAX_UTF8_BYTES 4
#define MAX_DIRECTORY_ENTRIES 2000000
/* The bytes that an entry adds to a listing, apart from its name. */
#define ENTRY_OVERHEAD 24

struct reading {
    struct request *request;
    char *path;
    int fd;
    uint64_t size, offset;
    uint64_t line, start_line; /* the line at `offset`, and the one wanted */
    enum content_kind content;
    struct timer slice;
};

static void reading_free(void *owner)
{
    struct reading *reading = owner;
    timer_stop(&reading->slice);
    closep(&reading->fd);
    free(reading->path);
    free(reading);
}

static size_t budget_of(const struct request *request)
{
    size_t budget = json_get_count(request->args, "room", guest.max_output);
    return MAX(MIN(budget, guest.max_output), MAX_UTF8_BYTES);
}

/* Returns the length of the first `*lines` lines, or `length` if there are fewer. Subtracts the
 * lines found from `*lines`. */
static size_t span_of_lines(const char *bytes, size_t length, uint64_t *lines)
{
    size_t span = 0;
    for (const char *end; *lines > 0; --*lines) {
        if (!(end = memchr(bytes + span, '\n', length - span)))
            return length;
        span = (size_t)(end - bytes) + 1;
    }
    return span;
}

/* Returns the length of a page of text. The page ends between characters and, unless the caller
 * chose its length, between lines. */
static size_t cut_text(const struct buffer *page, size_t wanted, size_t budget)
{
    size_t length = MIN(wanted, utf8_fit_start(page->data, page->length, budget));
    bool is_over_budget = length < wanted;
    size_t split = length < page->length ? utf8_unfinished(page->data, length) : 0;
    length -= split;
    for (size_t bytes = 2; length == 0 && bytes <= MIN(page->length, MAX_UTF8_BYTES); bytes++)
        if (utf8_is_valid(page->data, bytes)) /* every page must make progress */
            return bytes;
    if (length == 0)
        return split;
    const char *newline = is_over_budget ? memrchr(page->data, '\n', length) : NULL;
    return newline && (size_t)(newline - page->data) >= length / 2
               ? (size_t)(newline - page->data) + 1
               : length;
}

static bool is_text(const char *bytes, size_t length)
{
    return !memchr(bytes, '\0', length) && utf8_is_valid(bytes, length);
}

static size_t append_part(const struct reading *reading, uint64_t offset, size_t length,
                          struct buffer *into)
{
    ssize_t count =
        length ? pread(reading->fd, buffer_reserve(into, length), length, (off_t)offset) : 0;
    if (count > 0)
        buffer_commit(into, (size_t)count);
    return (size_t)MAX(count, 0);
}

/* Adds the bytes on either side of the page, so that the server can mask a secret that crosses its
 * edge. */
static void add_context(const struct reading *reading, struct buffer *page, json_t *reply)
{
    uint64_t start = reading->offset, end = start + page->length;
    size_t before = MIN(start, guest.margin), after = end < reading->size ? guest.margin : 0;
    if (page->length == 0 || before + after == 0)
        return;
    auto_buffer struct buffer shown = buffer_take(page);
    json_set_count(reply, "before", append_part(reading, start - before, before, page));
    buffer_append(page, shown.data, shown.length);
    json_set_count(reply, "after", append_part(reading, end, after, page));
}

static int reply_with_page(struct reading *reading, struct error *err)
{
    const json_t *args = reading->request->args;
    size_t budget = budget_of(reading->request);
    auto_buffer struct buffer page = { 0 };
    ssize_t count = pread(reading->fd, buffer_reserve(&page, budget + MAX_UTF8_BYTES),
                          budget + MAX_UTF8_BYTES, (off_t)reading->offset);
    if (count < 0)
        return files_fail(err, "read", reading->path);
    buffer_commit(&page, (size_t)count);

    uint64_t lines = json_get_count(args, "line_count", UINT64_MAX);
    size_t wanted = span_of_lines(page.data, page.length, &lines);
    wanted = MIN(wanted, json_get_count(args, "byte_count", UINT64_MAX));

    const char *encoding = json_get_string(args, "encoding", "");
    size_t length = cut_text(&page, wanted, budget);
    bool binary = *encoding ? streq(encoding, "base64") : !is_text(page.data, length);
    buffer_truncate(&page, binary ? MIN(wanted, budget / 4 * 3) : length);

    json_t *reply =
        json_pack("{s:o, s:b}", "path", json_from_text(reading->path), "binary", binary);
    json_set_count(reply, "size",
                   MAX(reading->size, page.length ? reading->offset + page.length : 0));
    json_set_count(reply, "offset", reading->offset);
    json_set_count(reply, "line", reading->line);
    json_set_count(reply, "content", reading->content);
    add_context(reading, &page, reply);
    request_reply(reading->request, reply, &page);
    return 0;
}

/* Advances toward start_line. Returns the number of bytes read, which is 0 at EOF. */
static ssize_t search_slice(struct reading *reading)
{
    auto_free char *slice = xmalloc(SEARCH_SLICE);
    ssize_t count = pread(reading->fd, slice, SEARCH_SLICE, (off_t)reading->offset);
    uint64_t to_skip = reading->start_line - reading->line;
    if (count > 0)
        reading->offset += span_of_lines(slice, (size_t)count, &to_skip);
    reading->line = reading->start_line - to_skip;
    return count;
}

static void continue_reading(struct timer *timer)
{
    struct reading *reading = container_of(timer, struct reading, slice);
    if (reading->line < reading->start_line && search_slice(reading) > 0 &&
        reading->line < reading->start_line) {
        timer_start(timer, 0, continue_reading);
        return;
    }
    struct error err;
    if (reply_with_page(reading, &err) < 0)
        request_fail(reading->request, &err);
    reading_free(reading);
}

static int reply_with_entire_file(struct request *request, const char *path, int fd,
                                  struct error *err)
{
    auto_buffer struct buffer content = { 0 };
    size_t limit = json_get_count(request->args, "whole", 0);
    if (read_all(fd, limit, &content) < 0)
        return errno == EFBIG ? fail(err, ERR_LIMIT,
                                     "%.500s has over %zu bytes. Read it in parts with read_file, "
                                     "or copy it with copy_files.",
                                     path, limit)
                              : files_fail(err, "read", path);
    request_reply(request, json_object(), &content);
    return 0;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static json_t *describe_entry(DIR *directory, const char *name)
{
    struct stat status = { 0 };
    fstatat(dirfd(directory), name, &status, AT_SYMLINK_NOFOLLOW);
    const char *type = S_ISREG(status.st_mode)   ? "file"
                       : S_ISDIR(status.st_mode) ? "directory"
                       : S_ISLNK(status.st_mode) ? "symlink"
                                                 : "other";
    return json_pack("{s:o, s:s, s:I}", "name", json_from_text(name), "type", type, "size",
                     (json_int_t)(S_ISREG(status.st_mode) ? status.st_size : 0));
}

static json_t *page_of_entries(const json_t *args, DIR *directory, char **names, size_t count,
                               size_t budget)
{
    json_t *entries = json_array();
    size_t used = 0;
    uint64_t limit = json_get_count(args, "line_count", UINT64_MAX);
    uint64_t first = MAX(json_get_count(args, "start_line", 1), 1) - 1;

    for (uint64_t i = first; i < count && i - first < limit; i++) {
        json_t *entry = describe_entry(directory, names[i]);
        used += json_string_length(json_object_get(entry, "name")) + ENTRY_OVERHEAD;
        if (used > budget && i > first) {
            json_decref(entry);
            break;
        }
        json_array_append_new(entries, entry);
    }
    return entries;
}

/* Takes ownership of the open directory. The page must fit in `room` bytes of a result. */
static int listing_reply(struct request *request, const char *path, int opened, size_t budget,
                         struct error *err)
{
    auto_fd int fd = opened;
    auto_dir DIR *directory = fdopendir(fd);
    if (!directory)
        return files_fail(err, "list", path);
    take_fd(&fd);

    auto_buffer struct buffer pool = { 0 };
    size_t count = 0;
    for (struct dirent *entry; (entry = next_entry(directory)); count++) {
        if (count == MAX_DIRECTORY_ENTRIES)
            return fail(err, ERR_LIMIT, "%.500s has over %d entries. List it from run_code.", path,
                        MAX_DIRECTORY_ENTRIES);
        buffer_append(&pool, entry->d_name, strlen(entry->d_name) + 1);
    }
    auto_free char **names = xmalloc(count * sizeof *names);
    for (size_t i = 0, at = 0; i < count; at += strlen(names[i++]) + 1)
        names[i] = pool.data + at;
    qsort(names, count, sizeof *names, compare_names);

    json_auto_t *page = json_pack("{s:o}", "entries",
                                  page_of_entries(request->args, directory, names, count, budget));
    struct buffer body = { 0 };
    json_append_dump(&body, page);
    request_reply(
        request,
        json_pack("{s:o, s:I}", "path", json_from_text(path), "entry_count", (json_int_t)count),
        &body);
    return 0;
}

int op_read(struct request *request, struct error *err)
{
    auto_free char *path = files_path(request->args);
    struct stat status;
    auto_fd int fd = files_open(path, O_RDONLY, &status, err);
    if (fd < 0)
        return -1;
    if (json_object_get(request->args, "whole"))
        return reply_with_entire_file(request, path, fd, err);
    if (S_ISDIR(status.st_mode))
        return listing_reply(request, path, take_fd(&fd), budget_of(request), err);
    char start[ENCODING_SAMPLE_SIZE];
    size_t length = files_read_start(fd, start);
    const char *encoding = json_get_string(request->args, "encoding", "");
    if (streq(encoding, "other") || (!*encoding && has_wide_bom(start, length)))
        return files_reply_as_encoded(request, path);
    if (json_get_flag(request->args, "pictures") && length >= PICTURE_MAGIC_SIZE &&
        picture_format(start, PICTURE_MAGIC_SIZE) != PICTURE_NONE) {
        request_reply(request,
                      json_pack("{s:o, s:I, s:b}", "path", json_from_text(path), "size",
                                (json_int_t)status.st_size, "picture", true),
                      NULL);
        return 0;
    }

    struct reading *reading = xmalloc(sizeof *reading);
    *reading = (struct reading){ .request = request,
                                 .path = xstrdup(path),
                                 .fd = take_fd(&fd),
                                 .size = (uint64_t)status.st_size,
                                 .offset = json_get_count(request->args, "byte_offset", 0),
                                 .content = content_kind_of(start, length),
                                 .line = 1,
                                 .start_line = json_get_count(request->args, "start_line", 1) };
    request->owner = reading;
    request->cancelled = reading_free;
    continue_reading(&reading->slice);
    return 0;
}
