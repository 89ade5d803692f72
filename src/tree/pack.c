#include "tree/pack.h"

#include <endian.h>
#include <limits.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>

#include "base/fd.h"
#include "tree/format.h"

void pack_start(struct packer *packer, int fd, uint64_t limit)
{
    static char buffer[64 * KIB];
    *packer = (struct packer){ .out = fdopen(fd, "w"), .room = limit, .limit = limit };
    if (!packer->out || setvbuf(packer->out, buffer, _IOFBF, sizeof buffer) != 0)
        abort();
}

int pack_check_room(struct packer *packer, uint64_t length)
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
    if (packer->err.code || pack_check_room(packer, cost) < 0)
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
    return put(packer, (struct record){ .type = RECORD_SKIPPED }, name, reason, strlen(reason));
}

static int put_file(struct packer *packer, const char *name, mode_t mode, time_t modified)
{
    return put(
        packer,
        (struct record){ .type = RECORD_FILE, .mode = mode & 0777, .modified = (uint64_t)modified },
        name, "", 0);
}

static int put_part(struct packer *packer, const char *bytes, size_t length)
{
    return put(packer, (struct record){ .type = RECORD_BYTES }, "", bytes, length);
}

int pack_folder(struct packer *packer, const char *name, mode_t mode)
{
    if (++packer->depth > TREE_MAX_DEPTH)
        return fail(&packer->err, ERR_LIMIT, "It has folders over %d deep.", TREE_MAX_DEPTH);
    return put(packer, (struct record){ .type = RECORD_FOLDER, .mode = mode & 0777 }, name, "", 0);
}

int pack_up(struct packer *packer)
{
    packer->depth--;
    return put(packer, (struct record){ .type = RECORD_UP }, "", "", 0);
}

int pack_bytes(struct packer *packer, const char *name, mode_t mode, const char *bytes,
               size_t length)
{
    put_file(packer, name, mode, time(NULL));
    for (size_t at = 0; at < length; at += TREE_MAX_PAYLOAD)
        put_part(packer, bytes + at, MIN(length - at, TREE_MAX_PAYLOAD));
    return put_part(packer, "", 0);
}

int pack_link(struct packer *packer, const char *name, const char *target, size_t length)
{
    return put(packer, (struct record){ .type = RECORD_LINK }, name, target, length);
}

static int put_contents(struct packer *packer, int fd, const struct stat *status, const char *name)
{
    static char part[TREE_MAX_PAYLOAD];
    if (pack_check_room(packer, (uint64_t)status->st_size) < 0 ||
        put_file(packer, name, status->st_mode, status->st_mtime) < 0)
        return -1;

    /* No further than its size at the start, or a growing log would never end. */
    ssize_t count = 1;
    for (off_t left = status->st_size; left > 0 && count > 0; left -= count) {
        count = read(fd, part, (size_t)MIN(left, (off_t)sizeof part));
        if (count < 0)
            return fail(&packer->err, ERR_UNAVAILABLE, "Cannot read '%s': %m.", name);
        if (count > 0 && put_part(packer, part, (size_t)count) < 0)
            return -1;
    }
    return put_part(packer, "", 0);
}

static int put_entries(struct packer *packer, int *fd, const struct stat *status, const char *name)
{
    if (status->st_dev == packer->secret.st_dev && status->st_ino == packer->secret.st_ino)
        return put_skipped(packer, name, "it is sandpit's state folder");
    if (packer->depth == TREE_MAX_DEPTH)
        return put_skipped(packer, name, "it is nested too deep");

    auto_dir DIR *folder = fdopendir(*fd);
    if (!folder)
        return put_skipped(packer, name, strerror(errno));
    take_fd(fd);
    pack_folder(packer, name, status->st_mode);
    for (struct dirent *entry; !packer->err.code && (entry = next_entry(folder));)
        pack_path(packer, dirfd(folder), entry->d_name, entry->d_name);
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

int pack_path(struct packer *packer, int dir, const char *name, const char *as_name)
{
    struct stat status;
    if (fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return put_skipped(packer, as_name, strerror(errno));
    if (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode))
        return put_opened(
            packer, openat(dir, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC),
            as_name);
    if (!S_ISLNK(status.st_mode))
        return put_skipped(packer, as_name, not_copyable);

    auto_free char *target = xmalloc(PATH_MAX);
    ssize_t length = readlinkat(dir, name, target, PATH_MAX);
    return length < 0 ? put_skipped(packer, as_name, strerror(errno))
                      : pack_link(packer, as_name, target, (size_t)length);
}

void pack_finish(struct packer *packer)
{
    const struct error *err = &packer->err;
    if (err->code)
        write_record(packer->out,
                     (struct record){ .type = RECORD_ERROR, .mode = (uint16_t)err->code }, "",
                     err->message, strlen(err->message));
    fflush(packer->out);
    shutdown(fileno(packer->out), SHUT_WR);
}
