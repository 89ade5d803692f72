#include "archive/unpack.h"

#include "archive/reader.h"
#include "base/text.h"
#include "os/fd.h"

struct unpacker {
    const struct unpack_options *options;
    struct tree_reader *reader;
    int dir; /* where the next entry goes */
};

json_t *report_of_error(const struct error *err)
{
    return json_pack("{s:{s:i, s:o}}", "error", "code", err->code, "message",
                     json_from_text(err->message));
}

int report_check(const json_t *report, struct error *err)
{
    const json_t *error = json_object_get(report, "error");
    if (!error)
        return 0;
    return fail(err, known_error_code(json_get_count(error, "code", 0)), "%s",
                json_get_string(error, "message", ""));
}

static int receive_file(struct tree_reader *reader, int dir, const char *name)
{
    const struct record *record = &reader->record;
    auto_fd int fd =
        openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, (record->mode & 0777) | 0400);
    if (fd < 0)
        return reader_fail_to_write(reader);
    while (reader_next_part(reader) > 0) {
        int result = record->type == RECORD_HOLE
                         ? ftruncate(fd, lseek(fd, (off_t)record->modified, SEEK_CUR))
                         : write_all(fd, reader->payload, record->payload_length);
        if (result < 0)
            return reader_fail_to_write(reader);
    }
    return reader->err.code ? -1 : 0;
}

static int receive_hard_link(const struct unpacker *u, const char *name)
{
    struct tree_reader *reader = u->reader;
    auto_free char *path = xasprintf("%s%s", u->options->path, reader->payload);
    auto_free char *terminated = xasprintf("%s/", path);
    if (reader->payload[0] != '/' || strstr(terminated, "/../"))
        return reader_fail_as_damaged(reader);
    const char *first;
    auto_fd int dir = open_parent(u->options->root, path, &first);
    return dir < 0 || linkat(dir, first, u->dir, name, 0) < 0 ? reader_fail_to_write(reader) : 0;
}

static int receive_entry(void *unpacker, const char *name);

static int receive_directory(const struct unpacker *u, const char *name)
{
    auto_fd int dir = -1;
    if (mkdirat(u->dir, name, (u->reader->record.mode & 0777) | 0700) == 0 || errno == EEXIST)
        dir = openat(u->dir, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (dir < 0)
        return reader_fail_to_write(u->reader);
    return reader_each_entry(u->reader, receive_entry,
                             &(struct unpacker){ u->options, u->reader, dir });
}

static int make_entry(const struct unpacker *u, const char *name)
{
    struct tree_reader *reader = u->reader;
    if (u->options->overwrite && reader->record.type != RECORD_DIRECTORY)
        unlinkat(u->dir, name, 0);

    switch (reader->record.type) {
    case RECORD_DIRECTORY:
        return receive_directory(u, name);
    case RECORD_FILE:
        return receive_file(reader, u->dir, name);
    case RECORD_LINK:
        return symlinkat(reader->payload, u->dir, name) < 0 ? reader_fail_to_write(reader) : 0;
    case RECORD_HARD_LINK:
        return receive_hard_link(u, name);
    case RECORD_FIFO:
        return mkfifoat(u->dir, name, reader->record.mode & 0777) < 0 ? reader_fail_to_write(reader)
                                                                      : 0;
    default:
        return reader_fail_as_damaged(reader);
    }
}

/* An owner or a set-id bit that this sandbox cannot set is dropped. */
static int receive_entry(void *unpacker, const char *name)
{
    const struct unpacker *u = unpacker;
    int dir = u->dir;
    struct record record = u->reader->record;
    uint64_t owner = u->reader->owner;
    if (make_entry(u, name) < 0)
        return -1;
    if (!u->options->exact || record.type == RECORD_HARD_LINK)
        return 0;

    if (owner != TREE_NO_OWNER &&
        fchownat(dir, name, (uid_t)(owner >> 32), (gid_t)owner, AT_SYMLINK_NOFOLLOW) < 0)
        record.mode &= (uint16_t) ~(S_ISUID | S_ISGID);
    mode_t always = record.type == RECORD_DIRECTORY ? 0700 : 0400;
    if (record.type != RECORD_LINK && (record.mode & (07000 | always)) != always &&
        fchmodat(dir, name, record.mode, AT_SYMLINK_NOFOLLOW) < 0 &&
        fchmodat(dir, name, record.mode & 01777, AT_SYMLINK_NOFOLLOW) < 0)
        return reader_fail_to_write(u->reader);
    utimensat(dir, name, (struct timespec[]){ { .tv_nsec = UTIME_OMIT }, record_time(&record) },
              AT_SYMLINK_NOFOLLOW);
    return 0;
}

static int receive_tree(struct tree_reader *reader, const struct unpack_options *options)
{
    if (reader_next(reader) < 0)
        return -1;
    const char *name;
    auto_fd int dir = open_parent(options->root, options->path, &name);
    return dir < 0 ? reader_fail_to_write(reader)
                   : receive_entry(&(struct unpacker){ options, reader, dir }, name);
}

json_t *unpack_stream(FILE *in, const struct unpack_options *options)
{
    static struct tree_reader reader;
    buffer_clear(&reader.path);
    reader = (struct tree_reader){ .in = in,
                                   .exact = options->exact,
                                   .room = options->limit,
                                   .limit = options->limit,
                                   .shown_as = options->shown_as };
    return receive_tree(&reader, options) < 0 ? report_of_error(&reader.err) : json_object();
}
