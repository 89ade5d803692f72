#include "helper/project/baseline_log.h"

#include <string.h>
#include <sys/file.h>

#include "archive/checksum.h"
#include "archive/format.h"
#include "base/memory.h"
#include "os/fd.h"
#include "worktree/project_layout.h"

#define MAGIC "sandpit baseline"
#define VERSION 1
#define IN_SCRATCH ((uint64_t)1 << 63)
#define IS_APPLIED 0x8000
#define IS_RENAMED 0x4000
#define FLUSH_BYTES (256 * KIB)
#define LIMIT_FACTOR 4

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the log is little-endian");

struct stored_header {
    char magic[sizeof MAGIC - 1];
    uint64_t version, first_table;
};

/* The files follow, and then their paths, each with a NUL. The checksum covers both. */
struct stored_table {
    uint64_t parent, count, length, checksum, is_undone;
};

struct stored_file {
    unsigned char id[OID_SIZE];
    uint16_t mode, flags; /* the permissions, IS_APPLIED and IS_RENAMED */
    uint64_t size, offset;
};

static int fail_to_write(struct log *log)
{
    return fail(log->err, error_code_for_errno(errno),
                "Cannot write the project's baseline in the state directory: %m. Make room there.");
}

static int fail_as_damaged(struct log *log)
{
    return fail(log->err, ERR_UNAVAILABLE,
                "The project's baseline is damaged, perhaps by a power cut. The sandbox's files "
                "are untouched: get them with copy_files, and create a new sandbox.");
}

static int flush(struct log *log, struct appender *to)
{
    if (lseek(to->fd, (off_t)to->written, SEEK_SET) < 0 ||
        write_all(to->fd, to->pending.data, to->pending.length) < 0)
        return fail_to_write(log);
    to->written += to->pending.length;
    buffer_truncate(&to->pending, 0);
    return 0;
}

static uint64_t end_of(const struct appender *to)
{
    return to->written + to->pending.length;
}

static int append(struct log *log, struct appender *to, const void *bytes, size_t length)
{
    buffer_append(&to->pending, bytes, length);
    return to->pending.length < FLUSH_BYTES ? 0 : flush(log, to);
}

static int read_header(struct log *log)
{
    struct stored_header header;
    if (pread(log->kept.fd, &header, sizeof header, 0) != sizeof header ||
        memcmp(header.magic, MAGIC, sizeof header.magic) != 0)
        return fail_as_damaged(log);
    if (header.version != VERSION)
        return fail(log->err, ERR_UNAVAILABLE,
                    "The project's baseline was stored by a newer sandpit; upgrade to use it.");
    log->first_table = header.first_table;
    return 0;
}

int log_open(struct log *log, int dir, bool is_new, uint64_t limit, struct error *err)
{
    int flags = O_RDWR | O_NOFOLLOW | O_CLOEXEC;
    *log = (struct log){ .is_new = is_new, .limit = limit, .err = err };
    log->kept.fd = openat(dir, PROJECT_LOG, is_new ? flags | O_CREAT | O_EXCL : flags, 0600);
    log->kept.written = sizeof(struct stored_header);
    log->scratch.fd = openat(dir, "scratch", flags | O_CREAT | O_TRUNC, 0600);
    unlinkat(dir, "scratch", 0);
    if (log->kept.fd < 0 && errno == ENOENT)
        return fail_as_damaged(log);
    if (log->kept.fd < 0 || log->scratch.fd < 0)
        return fail_to_write(log);
    return is_new ? 0 : read_header(log);
}

/* Contents */

int log_add(struct log *log, struct file *file, uint64_t offset, const char *bytes, size_t length)
{
    struct appender *to = log->is_new ? &log->kept : &log->scratch;
    if (offset == 0) {
        if (file->size > log->limit || end_of(to) + file->size > 2 * log->limit)
            return fail(log->err, ERR_LIMIT,
                        "The changed files, such as %.300s, exceed the sandbox's disk limit of %d "
                        "MB. Remove the largest, or have git on the host ignore them.",
                        file->path, (int)(log->limit / MIB));
        file->offset = log->is_new ? end_of(to) : end_of(to) | IN_SCRATCH;
        sha1_start_object(&log->sha, "blob", file->size);
    }
    SHA1_Update(&log->sha, bytes, length);
    if (offset + length == file->size)
        SHA1_Final(file->id.id, &log->sha);
    return append(log, to, bytes, length);
}

void log_drop(struct log *log, const struct file *file)
{
    struct appender *from = log->is_new ? &log->kept : &log->scratch;
    uint64_t offset = file->offset & ~IN_SCRATCH;
    from->written = MIN(from->written, offset);
    buffer_truncate(&from->pending, offset - from->written);
}

int log_read(struct log *log, const struct file *file, worktree_sink *sink, void *ctx)
{
    static char chunk[WORKTREE_CHUNK];
    struct appender *from = file->offset & IN_SCRATCH ? &log->scratch : &log->kept;
    if (from->pending.length > 0 && flush(log, from) < 0)
        return -1;
    SHA_CTX sha;
    sha1_start_object(&sha, "blob", file->size);
    for (uint64_t at = 0; at < file->size;) {
        ssize_t count = pread(from->fd, chunk, MIN(file->size - at, sizeof chunk),
                              (off_t)((file->offset & ~IN_SCRATCH) + at));
        if (count <= 0)
            return fail_as_damaged(log);
        SHA1_Update(&sha, chunk, (size_t)count);
        if (sink(ctx, at, chunk, (size_t)count) < 0)
            return -1;
        at += (uint64_t)count;
    }
    git_oid id;
    SHA1_Final(id.id, &sha);
    return git_oid_equal(&id, &file->id) ? 0 : fail_as_damaged(log);
}

static int to_buffer(void *buffer, uint64_t offset, const char *bytes, size_t length)
{
    buffer_append(buffer, bytes, length);
    return 0;
}

int log_load(struct log *log, const struct file *file, struct buffer *into)
{
    buffer_reserve(into, file->size);
    buffer_commit(into, 0);
    return file_exists(file) ? log_read(log, file, to_buffer, into) : 0;
}

/* Tables */

static uint64_t checksum_of(const struct stored_table *table, const char *body)
{
    return checksum_bytes(table->parent ^ table->count, body, table->length);
}

int log_read_table(struct log *log, uint64_t offset, struct table *out)
{
    struct stored_table table;
    struct stat status;
    int fd = log->kept.fd;
    if (fstat(fd, &status) < 0 || pread(fd, &table, sizeof table, (off_t)offset) != sizeof table ||
        table.parent >= offset || table.length > (uint64_t)status.st_size ||
        table.count > table.length / sizeof(struct stored_file))
        return fail_as_damaged(log);
    auto_free char *body = xmalloc(table.length + 1);
    if (pread(fd, body, table.length, (off_t)(offset + sizeof table)) != (ssize_t)table.length ||
        checksum_of(&table, body) != table.checksum)
        return fail_as_damaged(log);
    body[table.length] = '\0';

    const struct stored_file *stored = (const void *)body;
    const char *path = (const char *)(stored + table.count);
    auto_free struct file *files = xmalloc((table.count + 1) * sizeof *files);
    for (size_t i = 0; i < table.count; i++, path += strlen(path) + 1) {
        if (path >= body + table.length)
            return fail_as_damaged(log);
        files[i] = (struct file){ .path = path,
                                  .mode = stored[i].mode,
                                  .is_applied = stored[i].flags & IS_APPLIED,
                                  .is_renamed = stored[i].flags & IS_RENAMED,
                                  .permissions = stored[i].flags & 0777,
                                  .size = stored[i].size,
                                  .offset = stored[i].offset };
        memcpy(files[i].id.id, stored[i].id, OID_SIZE);
    }
    *out = (struct table){ table.parent, files, table.count, table.is_undone };
    files = NULL;
    body = NULL; /* the paths are in it */
    return 0;
}

int log_begin(struct log *log)
{
    struct stat status;
    if (flock(log->kept.fd, LOCK_EX) < 0 || fstat(log->kept.fd, &status) < 0)
        return fail_to_write(log);
    log->kept.written = (uint64_t)status.st_size;
    if (log->kept.written / LIMIT_FACTOR > log->limit)
        return fail(log->err, ERR_LIMIT,
                    "The versions that this sandbox has applied and pulled take %d times its disk "
                    "limit. Save its changes with `sandpit diff`, and create a new one.",
                    LIMIT_FACTOR);
    return 0;
}

static int to_log(void *log, uint64_t offset, const char *bytes, size_t length)
{
    return append(log, &((struct log *)log)->kept, bytes, length);
}

int log_write_table(struct log *log, const struct table *table, uint64_t *offset)
{
    auto_buffer struct buffer body = { 0 };
    for (const struct file *file = table->files; file < table->files + table->count; file++) {
        struct stored_file stored = { .flags = (file->permissions & 0777) |
                                               (file->is_applied ? IS_APPLIED : 0) |
                                               (file->is_renamed ? IS_RENAMED : 0) };
        if (file_exists(file)) {
            stored.mode = (uint16_t)file->mode;
            stored.size = file->size;
            stored.offset = file->offset & IN_SCRATCH ? end_of(&log->kept) : file->offset;
            memcpy(stored.id, file->id.id, OID_SIZE);
            if (file->offset & IN_SCRATCH && log_read(log, file, to_log, log) < 0)
                return -1;
        }
        buffer_append(&body, &stored, sizeof stored);
    }
    for (size_t i = 0; i < table->count; i++)
        buffer_append(&body, table->files[i].path, strlen(table->files[i].path) + 1);

    struct stored_table stored = { table->parent, table->count, body.length, 0, 0 };
    stored.checksum = checksum_of(&stored, buffer_text(&body));
    *offset = end_of(&log->kept);
    buffer_append(&log->kept.pending, &stored, sizeof stored);
    return append(log, &log->kept, body.data, body.length);
}

int log_commit(struct log *log)
{
    if (flush(log, &log->kept) < 0)
        return -1;
    flock(log->kept.fd, LOCK_UN);
    return fdatasync(log->kept.fd) < 0 ? fail_to_write(log) : 0;
}

int log_mark_undone(struct log *log, uint64_t offset)
{
    uint64_t mark = 1;
    off_t at = (off_t)(offset + offsetof(struct stored_table, is_undone));
    if (pwrite(log->kept.fd, &mark, sizeof mark, at) != sizeof mark || fdatasync(log->kept.fd) < 0)
        return fail_to_write(log);
    return 0;
}

int log_write_first_table(struct log *log, const struct table *table)
{
    if (log_write_table(log, table, &log->first_table) < 0 || flush(log, &log->kept) < 0)
        return -1;
    struct stored_header header = { MAGIC, VERSION, log->first_table };
    return pwrite(log->kept.fd, &header, sizeof header, 0) == sizeof header ? 0
                                                                            : fail_to_write(log);
}
