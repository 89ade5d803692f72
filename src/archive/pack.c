#include "archive/pack.h"

#include <endian.h>
#include <limits.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>

#include "archive/format.h"
#include "os/fd.h"

void pack_start(struct packer *packer, int fd, uint64_t limit)
{
    static char buffer[64 * KIB];
    *packer = (struct packer){ .out = fdopen(fd, "w"), .room = limit, .limit = limit };
    if (!packer->out || setvbuf(packer->out, buffer, _IOFBF, sizeof buffer) != 0)
        abort();
}

static int check_limit(struct packer *packer, uint64_t length)
{
    if (length > packer->room)
        return fail(&packer->err, ERR_LIMIT, TREE_LIMIT_MESSAGE, (int)(packer->limit / MIB));
    return 0;
}

static void write_record(FILE *out, struct record record, const char *name, const char *payload,
                         size_t length)
{
    record.name_length = (uint8_t)strlen(name);
    record.mode = htobe16(record.mode);
    record.payload_length = htobe32((uint32_t)length);
    record.modified = htobe64(record.modified);
    fwrite(&record, sizeof record, 1, out);
    fputs(name, out);
    fwrite(payload, 1, length, out);
}

static int put(struct packer *packer, struct record record, const char *name, const char *payload,
               size_t length)
{
    uint64_t cost = length + (*name ? TREE_ENTRY_COST : 0);
    if (packer->err.code || check_limit(packer, cost) < 0)
        return -1;
    if (strlen(name) > NAME_MAX || length > TREE_MAX_PAYLOAD)
        return fail(&packer->err, ERR_INVALID_ARGUMENT, "The name or link '%.80s' is too long.",
                    name);
    packer->room -= cost;
    write_record(packer->out, record, name, payload, length);
    if (ferror(packer->out))
        return fail(&packer->err, ERR_UNAVAILABLE, "The other end stopped reading. Try again.");
    return 0;
}

static int put_skipped(struct packer *packer, const char *name, const char *reason)
{
    if (packer->exact)
        return fail(&packer->err, ERR_INVALID_ARGUMENT, "Cannot save %.300s: %s. Remove it first.",
                    buffer_text(&packer->path), reason);
    return put(packer, (struct record){ .type = RECORD_SKIPPED }, name, reason, strlen(reason));
}

static struct record record_for(const struct packer *packer, enum record_type type,
                                const struct stat *status)
{
    return (struct record){ .type = (uint8_t)type,
                            .mode = (uint16_t)(status->st_mode & (packer->exact ? 07777 : 0777)),
                            .modified = (uint64_t)status->st_mtim.tv_sec * NS_PER_S +
                                        (uint64_t)status->st_mtim.tv_nsec };
}

static int put_part(struct packer *packer, const char *bytes, size_t length)
{
    return put(packer, (struct record){ .type = RECORD_BYTES }, "", bytes, length);
}

static int put_directory(struct packer *packer, const char *name, const struct stat *status)
{
    if (++packer->depth > TREE_MAX_DEPTH)
        return fail(&packer->err, ERR_LIMIT, "Its folders are nested more than %d deep.",
                    TREE_MAX_DEPTH);
    return put(packer, record_for(packer, RECORD_DIRECTORY, status), name, "", 0);
}

int pack_directory(struct packer *packer, const char *name, mode_t mode)
{
    return put_directory(packer, name, &(struct stat){ .st_mode = mode });
}

int pack_up(struct packer *packer)
{
    packer->depth--;
    return put(packer, (struct record){ .type = RECORD_UP }, "", "", 0);
}

int pack_file_start(struct packer *packer, const char *name, mode_t mode, uint64_t modified_ns)
{
    struct record record = { .type = RECORD_FILE, .mode = mode & 0777, .modified = modified_ns };
    return put(packer, record, name, "", 0);
}

int pack_file_add(struct packer *packer, const void *bytes, size_t length)
{
    for (size_t at = 0; at < length && !packer->err.code; at += TREE_MAX_PAYLOAD)
        put_part(packer, (const char *)bytes + at, MIN(length - at, TREE_MAX_PAYLOAD));
    return packer->err.code ? -1 : 0;
}

int pack_file_end(struct packer *packer)
{
    return put_part(packer, "", 0);
}

int pack_bytes(struct packer *packer, const char *name, mode_t mode, const char *bytes,
               size_t length)
{
    pack_file_start(packer, name, mode, (uint64_t)time(NULL) * NS_PER_S);
    pack_file_add(packer, bytes, length);
    return pack_file_end(packer);
}

int pack_link(struct packer *packer, const char *name, const char *target, size_t length)
{
    return put(packer, (struct record){ .type = RECORD_LINK }, name, target, length);
}

static int put_range(struct packer *packer, int fd, off_t at, off_t end, const char *name)
{
    static char part[TREE_MAX_PAYLOAD];
    for (ssize_t count = 1; at < end && count > 0; at += count) {
        count = pread(fd, part, (size_t)MIN(end - at, (off_t)sizeof part), at);
        if (count < 0)
            return fail(&packer->err, ERR_UNAVAILABLE, "Cannot read '%s': %m.", name);
        if (count > 0 && put_part(packer, part, (size_t)count) < 0)
            return -1;
    }
    return 0;
}

static int put_with_holes(struct packer *packer, int fd, off_t size, const char *name)
{
    for (off_t at = 0, end; at < size; at = end) {
        off_t data = lseek(fd, at, SEEK_DATA);
        data = data >= 0 ? data : errno == ENXIO ? size : at;
        end = data < size ? lseek(fd, data, SEEK_HOLE) : size;
        end = end > data ? MIN(end, size) : size;
        struct record hole = { .type = RECORD_HOLE, .modified = (uint64_t)(data - at) };
        if ((data > at && put(packer, hole, "", "", 0) < 0) ||
            put_range(packer, fd, data, end, name) < 0)
            return -1;
    }
    return 0;
}

/* Reads only up to the file's initial size, or a growing log would never end. */
static int put_contents(struct packer *packer, int fd, const struct stat *status, const char *name)
{
    off_t size = status->st_size;
    bool has_holes = packer->exact && status->st_blocks * 512 < size;
    if ((!has_holes && check_limit(packer, (uint64_t)size) < 0) ||
        put(packer, record_for(packer, RECORD_FILE, status), name, "", 0) < 0 ||
        (has_holes ? put_with_holes(packer, fd, size, name)
                   : put_range(packer, fd, 0, size, name)) < 0)
        return -1;
    return put_part(packer, "", 0);
}

static int put_entries(struct packer *packer, int *fd, const struct stat *status, const char *name)
{
    if (status->st_dev == packer->secret.st_dev && status->st_ino == packer->secret.st_ino)
        return put_skipped(packer, name, "it is sandpit's state folder");
    if (packer->depth == TREE_MAX_DEPTH)
        return put_skipped(packer, name, "it is nested too deep");

    auto_dir DIR *directory = fdopendir(*fd);
    if (!directory)
        return put_skipped(packer, name, strerror(errno));
    take_fd(fd);
    put_directory(packer, name, status);
    for (struct dirent *entry; !packer->err.code && (entry = next_entry(directory));)
        pack_path(packer, dirfd(directory), entry->d_name, entry->d_name);
    return pack_up(packer);
}

static const char not_copyable[] = "it is a pipe, a socket or a device";

static int put_opened(struct packer *packer, int given, const char *name)
{
    auto_fd int fd = given;
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return put_skipped(packer, name, strerror(errno));
    if (S_ISDIR(status.st_mode))
        return put_entries(packer, &fd, &status, name);
    if (!S_ISREG(status.st_mode))
        return put_skipped(packer, name, not_copyable);
    return put_contents(packer, fd, &status, name);
}

int pack_opened(struct packer *packer, int fd)
{
    return put_opened(packer, fd, "");
}

static int put_link(struct packer *packer, int dir, const char *name, const char *as_name,
                    const struct stat *status)
{
    auto_free char *target = xmalloc(PATH_MAX);
    ssize_t length = readlinkat(dir, name, target, PATH_MAX);
    return length < 0 ? put_skipped(packer, as_name, strerror(errno))
                      : put(packer, record_for(packer, RECORD_LINK, status), as_name, target,
                            (size_t)length);
}

/* Returns the path under which this inode was already packed, or NULL. */
static const char *earlier_name(struct packer *packer, const struct stat *status)
{
    if (!packer->exact || S_ISDIR(status->st_mode) || status->st_nlink < 2)
        return NULL;
    auto_free char *inode =
        xasprintf("%jx %jx", (uintmax_t)status->st_dev, (uintmax_t)status->st_ino);
    packer->linked = packer->linked ?: json_object();
    const char *path = json_string_value(json_object_get(packer->linked, inode));
    if (!path)
        json_object_set_new(packer->linked, inode, json_string_nocheck(packer->path.data));
    return path;
}

static int put_entry(struct packer *packer, int dir, const char *name, const char *as_name)
{
    struct stat status;
    if (fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return put_skipped(packer, as_name, strerror(errno));
    if (packer->exact && S_ISSOCK(status.st_mode)) /* a socket is useless without its server */
        return 0;
    const char *first = earlier_name(packer, &status);
    if (first)
        return put(packer, (struct record){ .type = RECORD_HARD_LINK }, as_name, first,
                   strlen(first));
    if (packer->exact && (status.st_uid != geteuid() || status.st_gid != getegid()))
        put(packer,
            (struct record){ .type = RECORD_OWNER,
                             .modified = (uint64_t)status.st_uid << 32 | status.st_gid },
            "", "", 0);

    if (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode))
        return put_opened(
            packer, openat(dir, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC),
            as_name);
    if (S_ISLNK(status.st_mode))
        return put_link(packer, dir, name, as_name, &status);
    if (packer->exact && S_ISFIFO(status.st_mode))
        return put(packer, record_for(packer, RECORD_FIFO, &status), as_name, "", 0);
    return put_skipped(packer, as_name, not_copyable);
}

int pack_path(struct packer *packer, int dir, const char *name, const char *as_name)
{
    size_t length = packer->path.length;
    buffer_puts(&packer->path, *as_name ? "/" : "");
    buffer_puts(&packer->path, as_name);
    int result = put_entry(packer, dir, name, as_name);
    buffer_truncate(&packer->path, length);
    return result;
}

void pack_flush(struct packer *packer)
{
    const struct error *err = &packer->err;
    if (err->code)
        write_record(packer->out,
                     (struct record){ .type = RECORD_ERROR, .mode = (uint16_t)err->code }, "",
                     err->message, strlen(err->message));
    fflush(packer->out);
}

void pack_finish(struct packer *packer)
{
    pack_flush(packer);
    shutdown(fileno(packer->out), SHUT_WR);
}
