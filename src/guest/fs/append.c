#include "guest/fs/append.h"

#include "base/text.h"
#include "base/utf8.h"
#include "guest/fs/files.h"
#include "os/fd.h"
#include "text/encoding.h"

/* Of a longer file, half of this is checked at each end. */
#define MAX_CHECKED (64 * MIB)
#define CHUNK_SIZE (256 * KIB)

/* The last file that was found to be UTF-8, as our append left it. Without this, filling a file
 * line by line would take quadratic time. */
static struct stat checked;

static bool is_unchanged(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
           a->st_ctim.tv_sec == b->st_ctim.tv_sec && a->st_ctim.tv_nsec == b->st_ctim.tv_nsec;
}

/* A character that is cut by either end of the range is passed over. */
static int check_range(int fd, const char *path, off_t from, off_t to, off_t size,
                       struct error *err)
{
    auto_free char *chunk = xmalloc(CHUNK_SIZE);
    for (off_t at = from; at < to;) {
        ssize_t count = pread(fd, chunk, CHUNK_SIZE, at);
        if (count <= 0)
            return 0;
        size_t start = 0, end = (size_t)count;
        while (at == from && from > 0 && start < 3 && (chunk[start] & 0xc0) == 0x80)
            start++;
        if (at + count < size && end == CHUNK_SIZE)
            end -= utf8_unfinished(chunk, end);
        size_t valid = start + utf8_valid_length(chunk + start, end - MIN(start, end));
        if (valid < end)
            return encoding_refuse_byte(path, (unsigned char)chunk[valid], (uint64_t)at + valid,
                                        err);
        at += (off_t)end;
    }
    return 0;
}

static int check_utf8(int fd, const char *path, off_t size, struct error *err)
{
    off_t half = MAX_CHECKED / 2;
    if (size <= 2 * half)
        return check_range(fd, path, 0, size, size, err);
    return check_range(fd, path, 0, half, size, err) < 0
               ? -1
               : check_range(fd, path, size - half, size, size, err);
}

/* A notebook that is being written in pieces does not yet end with its outermost brace. */
static int refuse_notebook(int fd, const char *path, off_t size, struct error *err)
{
    char end[4] = "";
    if (!streq(strrchr(path, '.') ?: "", ".ipynb") || pread(fd, end, 3, MAX(size, 3) - 3) != 3 ||
        !strstr(end, "\n}"))
        return 0;
    return fail(err, ERR_INVALID_ARGUMENT,
                "Nothing was changed: text after the JSON of %.500s would damage the notebook. "
                "Change a cell with edit_file, or add one with nbformat from run_code.",
                path);
}

static bool has_bare_lf(const char *text, size_t length)
{
    const char *newline = length ? memchr(text, '\n', length) : NULL;
    return newline && (newline == text || newline[-1] != '\r');
}

/* Returns the new size. A failed append is undone. */
static off_t append(int fd, const struct stat *old, const struct buffer *content, bool executable)
{
    if (write_all(fd, content->data, content->length) < 0) {
        int cause = errno;
        if (ftruncate(fd, old->st_size) == 0)
            errno = cause;
        return -1;
    }
    if (executable && fchmod(fd, (old->st_mode & 0777) | (old->st_mode & 0444) >> 2) < 0)
        return -1;
    return lseek(fd, 0, SEEK_END);
}

int files_append(struct request *request, const char *path, struct error *err)
{
    struct stat old;
    const struct buffer *content = &request->body;
    bool is_text = json_get_flag(request->args, "is_text") && access(path, R_OK) == 0;
    auto_fd int fd = files_open(path, (is_text ? O_RDWR : O_WRONLY) | O_APPEND, &old, err);
    if (fd < 0)
        return -1;

    char start[ENCODING_SAMPLE_SIZE];
    size_t length = is_text ? files_read_start(fd, start) : 0;
    if (has_wide_bom(start, length))
        return files_reply_as_encoded(request, path);
    bool is_utf8 = is_text && is_unchanged(&old, &checked);
    bool must_check = is_text && !is_utf8 && !is_ascii(content->data, content->length);
    if (encoding_check_start(path, start, length, err) < 0 ||
        (is_text && content->length > strspn(buffer_text(content), " \r\n") &&
         refuse_notebook(fd, path, old.st_size, err) < 0) ||
        (must_check && check_utf8(fd, path, old.st_size, err) < 0))
        return -1;

    off_t size = append(fd, &old, content, json_get_flag(request->args, "executable"));
    if (size < 0)
        return files_fail(err, "append to", path);
    if (is_utf8 || must_check)
        fstat(fd, &checked);
    json_t *reply = files_describe(path, size);
    if (memchr(start, '\n', length) && !has_bare_lf(start, length) &&
        has_bare_lf(content->data, content->length))
        json_set_string(reply, "note", " Its first lines end in CRLF, and the new ones in LF.");
    request_reply(request, reply, NULL);
    return 0;
}
