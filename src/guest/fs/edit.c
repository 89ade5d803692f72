/* The `edit` op, which replaces text in a UTF-8 file. The request's body is the old text, then the
 * new. */
#include "guest/fs/files.h"
#include "guest/fs/write.h"
#include "guest/limits/disk.h"
#include "os/fd.h"
#include "text/encoding.h"
#include "text/replace.h"

static int load(const char *path, struct stat *status, struct buffer *file, struct error *err)
{
    auto_fd int fd = files_open(path, O_RDONLY, status, err);
    if (fd < 0)
        return -1;
    if ((size_t)status->st_size > EDIT_MAX_FILE)
        return fail(err, ERR_LIMIT, "%.500s is over 64 MiB. Edit it from run_code.", path);
    return read_all(fd, EDIT_MAX_FILE, file) < 0 ? files_fail(err, "edit", path) : 0;
}

int op_edit(struct request *request, struct error *err)
{
    struct stat status;
    auto_free char *path = files_path(request->args);
    auto_buffer struct buffer file = { 0 };
    if (load(path, &status, &file, err) < 0)
        return -1;
    if (has_wide_bom(file.data, file.length))
        return files_reply_as_encoded(request, path);

    struct text_replaced replaced = { 0 };
    struct text_change change =
        text_change_of(path, &request->body, json_get_count(request->args, "old_length", 0),
                       json_get_flag(request->args, "replace_all"));
    bool failed = encoding_check_start(path, file.data, file.length, err) < 0 ||
                  text_replace(&file, &change, &replaced, err) < 0;
    auto_buffer struct buffer result = replaced.contents;
    if (failed ||
        (result.length > file.length && disk_require_space(result.length - file.length, err) < 0))
        return -1;

    struct replacement replacement = {
        .path = path,
        .content = &result,
        .based_on = &status,
        .reply = json_pack("{s:o, s:I, s:I}", "path", json_from_text(path), "replacements",
                           (json_int_t)replaced.count, "line", (json_int_t)replaced.first_line),
    };
    return files_replace(request, &replacement, err);
}
