/* The `write` op, whose body is the content, and the atomic replacement that `edit` also uses. */
#include "guest/fs/files.h"
#include "guest/limits/disk.h"
#include "os/fd.h"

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

static json_t *reply_for(const char *path, off_t size)
{
    return json_pack("{s:o, s:I}", "path", json_from_text(path), "size", (json_int_t)size);
}

int op_write(struct request *request, struct error *err)
{
    auto_free char *path = files_path(request->args);
    bool executable = json_get_flag(request->args, "executable");
    if (disk_check_room(request->body.length, err) < 0)
        return -1;
    if (!json_get_flag(request->args, "append") || access(path, F_OK) < 0) {
        struct replacement replacement = { .path = path,
                                           .content = &request->body,
                                           .executable = executable,
                                           .reply = reply_for(path, (off_t)request->body.length) };
        return files_replace(request, &replacement, err);
    }

    struct stat old;
    auto_fd int fd = files_open(path, O_WRONLY | O_APPEND, &old, err);
    if (fd < 0)
        return -1;
    off_t size = append(fd, &old, &request->body, executable);
    if (size < 0)
        return files_fail(err, "append to", path);
    request_reply(request, reply_for(path, size), NULL);
    return 0;
}
