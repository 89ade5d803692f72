/* The `upload` action. Its input is a series of chunks: for each file, its path, its content and an
 * end. A file whose end does not come is left as it was.
 *
 * Files are written in place, so that their links, owners and watchers stay. The content for one
 * that exists is first collected in a temporary file. */
#define ZLIB_CONST
#include <endian.h>
#include <stdio.h>
#include <zlib.h>

#include "base/text.h"
#include "guest/fs/action.h"
#include "os/fd.h"
#include "os/file_copy.h"
#include "wire/protocol.h"

struct upload {
    json_t *args;
    struct buffer chunk;
    uint64_t room;
    z_stream inflater;
    int inflater_status;
};

static bool read_exactly(struct buffer *into, size_t length)
{
    buffer_truncate(into, 0);
    for (ssize_t count; into->length < length; buffer_commit(into, (size_t)count))
        if ((count = read(STDIN_FILENO, buffer_reserve(into, length - into->length),
                          length - into->length)) <= 0)
            return false;
    return true;
}

/* Returns its kind, or 0 at the end. It reads no further, as sudo's new process goes on from here.
 */
static int read_chunk(struct upload *upload)
{
    uint32_t length;
    if (!read_exactly(&upload->chunk, CHUNK_HEADER_SIZE))
        return 0;
    int kind = (unsigned char)upload->chunk.data[0];
    memcpy(&length, upload->chunk.data + 1, sizeof length);
    return read_exactly(&upload->chunk, be32toh(length)) ? kind : 0;
}

static int store(struct upload *upload, int fd, const char *bytes, size_t length)
{
    errno = EDQUOT;
    if (length > upload->room)
        return -1;
    upload->room -= length;
    return write_all(fd, bytes, length);
}

static int store_inflated(struct upload *upload, int fd)
{
    static char plain[256 * KIB];
    z_stream *stream = &upload->inflater;
    stream->next_in = (const Bytef *)upload->chunk.data;
    stream->avail_in = (uInt)upload->chunk.length;
    do {
        if (upload->inflater_status == Z_STREAM_END) /* a further member follows */
            inflateReset(stream);
        stream->next_out = (Bytef *)plain;
        stream->avail_out = sizeof plain;
        int status = upload->inflater_status = inflate(stream, Z_NO_FLUSH);
        errno = EBADMSG;
        if ((status < 0 && status != Z_BUF_ERROR) ||
            store(upload, fd, plain, sizeof plain - stream->avail_out) < 0)
            return -1;
    } while (stream->avail_in > 0 ||
             (stream->avail_out == 0 && upload->inflater_status != Z_STREAM_END));
    return 0;
}

static int receive(struct upload *upload, int fd)
{
    bool is_gzip = json_get_flag(upload->args, "gzip");
    int kind;
    while ((kind = read_chunk(upload)) == UPLOAD_DATA)
        if ((is_gzip ? store_inflated(upload, fd)
                     : store(upload, fd, upload->chunk.data, upload->chunk.length)) < 0)
            return -1;
    errno = EBADMSG;
    return kind == UPLOAD_END && (!is_gzip || upload->inflater_status == Z_STREAM_END) ? 0 : -1;
}

static void replace(struct upload *upload, const char *path)
{
    char temporary[] = "/tmp/.upload-XXXXXX";
    struct stat status;
    auto_fd int fd = open(path, O_WRONLY | O_CREAT | O_NONBLOCK | O_CLOEXEC, 0644);
    auto_fd int staged = fd < 0 ? -1 : mkostemp(temporary, O_CLOEXEC);
    if (staged < 0 || unlink(temporary) < 0 || fstat(fd, &status) < 0)
        action_fail(upload->args, "write", path);
    json_set_flag(upload->args, "is_under_sudo", true); /* too late for that from here */
    upload->room += (uint64_t)status.st_size;
    errno = EINVAL;
    if (!S_ISREG(status.st_mode) || receive(upload, staged) < 0 || ftruncate(fd, 0) < 0 ||
        file_copy_contents(staged, fd) < 0)
        action_fail(upload->args, "write", path);
}

static void write_file(struct upload *upload, const char *path)
{
    json_t *args = upload->args;
    auto_free char *parent = path_parent(path);
    json_set_string(args, "path", path); /* for sudo's new process */
    if (action_make_directories(args, parent) < 0)
        action_fail(args, "write", path);
    auto_fd int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (fd < 0 && errno != EEXIST)
        action_fail(args, "write", path);
    bool is_under_sudo = json_get_flag(args, "is_under_sudo");
    if (fd < 0) {
        replace(upload, path);
        json_set_flag(args, "is_under_sudo", is_under_sudo);
        return;
    }
    action_give_to_user(args, path);
    if (receive(upload, fd) == 0)
        return;
    int cause = errno;
    unlink(path);
    errno = cause;
    json_set_flag(args, "is_under_sudo", true);
    action_fail(args, "write", path);
}

void action_upload(json_t *args)
{
    static struct upload upload;
    upload = (struct upload){ args, .room = json_get_count(args, "room", 0) };
    inflateInit2(&upload.inflater, MAX_WBITS + 16);
    for (bool is_resumed = json_object_get(args, "path");
         is_resumed || read_chunk(&upload) == UPLOAD_PATH; is_resumed = false) {
        auto_free char *path =
            xstrdup(is_resumed ? json_get_string(args, "path", "") : buffer_text(&upload.chunk));
        write_file(&upload, path);
        json_set_count(args, "room", upload.room);
        action_send(json_pack("{s:o}", "path", json_from_text(path)));
    }
}
