#include <endian.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

#include "archive/format.h"
#include "archive/pack_range.h"
#include "archive/unpack.h"
#include "base/text.h"
#include "helper/jail.h"
#include "helper/light/jobs.h"
#include "os/fd.h"
#include "wire/helper_control.h"

#define WRITEBACK_STEP (8 * MIB)

static const struct error interrupted = { ERR_UNAVAILABLE,
                                          "The sandbox interrupted the snapshot. Try again." };

static json_t *read_report(void)
{
    json_t *written = helper_control_read_guest_report();
    return written ? json_pack("{s:o}", "written", written) : report_of_error(&interrupted);
}

static bool receive_exactly(void *into, size_t length)
{
    return length == 0 || recv(HELPER_TUNNEL_FD, into, length, MSG_WAITALL) == (ssize_t)length;
}

static json_t *report_write_failure(void)
{
    struct error err;
    error_set(&err, error_code_for_errno(errno),
              "Cannot write the snapshot in the state folder: %m. Make room on the host; "
              "earlier snapshots are as they were.");
    return report_of_error(&err);
}

/* Starts writeback while the sandbox is still packing, to shorten the final sync. */
static void start_writeback(int file, size_t length)
{
    static size_t unwritten;
    unwritten += length;
    if (unwritten < WRITEBACK_STEP)
        return;
    unwritten = 0;
    sync_file_range(file, 0, 0, SYNC_FILE_RANGE_WRITE);
}

/* The helper does the slow fdatasync, so that it does not occupy one of the server's threads. */
static json_t *receive_file(int file, uint64_t limit)
{
    static char part[TREE_MAX_PAYLOAD];
    struct error err = interrupted;
    uint64_t room = limit + limit / 100 + MIB; /* incompressible data grows a little */
    for (uint32_t length; receive_exactly(&length, sizeof length); room -= length) {
        length = be32toh(length);
        if (length == 0)
            return fdatasync(file) < 0 ? report_write_failure() : read_report();
        if (length > room)
            error_set(&err, ERR_LIMIT, TREE_LIMIT_MESSAGE, (int)(limit / MIB));
        if (length > MIN(room, sizeof part) || !receive_exactly(part, length))
            break;
        if (write_all(file, part, length) < 0)
            return report_write_failure();
        start_writeback(file, length);
    }
    return report_of_error(&err);
}

/* A read error needs no handling here: the guest sees a truncated archive and reports it. */
static json_t *send_archive(int file)
{
    off_t offset = lseek(file, 0, SEEK_CUR); /* other helpers may have the same description */
    while (sendfile(HELPER_TUNNEL_FD, file, &offset, 16 * MIB) > 0)
        ;
    shutdown(HELPER_TUNNEL_FD, SHUT_WR);
    return read_report();
}

static struct pack {
    char id[PACK_ID_LENGTH];
    int fd;
} packs[MAX_PACKS];
static size_t pack_count;

static void open_packs(int dir)
{
    auto_dir DIR *listing = open_listing(dir, ".");
    for (struct dirent *entry;
         listing && pack_count < MAX_PACKS && (entry = next_entry(listing));) {
        if (!id_is_valid(entry->d_name, ""))
            continue;
        memcpy(packs[pack_count].id, entry->d_name, PACK_ID_LENGTH);
        packs[pack_count++].fd = openat(dir, entry->d_name, O_RDONLY | O_CLOEXEC);
    }
    close(dir);
}

static bool send_range(const struct pack_range *range)
{
    const struct pack *pack = packs;
    while (pack < packs + pack_count && memcmp(pack->id, range->pack, PACK_ID_LENGTH) != 0)
        pack++;
    if (pack == packs + pack_count)
        return false;
    off_t offset = (off_t)range->offset;
    for (uint64_t left = range->length; left > 0;) {
        ssize_t count = sendfile(HELPER_TUNNEL_FD, pack->fd, &offset, MIN(left, 16 * MIB));
        if (count <= 0)
            return false;
        left -= (uint64_t)count;
    }
    return true;
}

/* After a range that cannot be sent, the guest gets no more data, and reports that. A whole request
 * is read first, or both sides could be waiting to write. */
static json_t *serve_packs(void)
{
    for (uint32_t count; receive_exactly(&count, sizeof count) && count <= MAX_PACK_RANGES;) {
        if (count == 0)
            return read_report();
        auto_free struct pack_range *ranges = xmalloc(count * sizeof *ranges);
        if (!receive_exactly(ranges, count * sizeof *ranges))
            break;
        uint32_t sent = 0;
        while (sent < count && send_range(&ranges[sent]))
            sent++;
        if (sent < count)
            shutdown(HELPER_TUNNEL_FD, SHUT_WR);
    }
    return report_of_error(&interrupted);
}

json_t *snapshot_job(const json_t *job, int file)
{
    struct error err;
    const char *kind = json_get_string(job, "kind", "");
    if (streq(kind, "packs"))
        open_packs(file);
    if (jail_enter(NULL, NULL, NULL, &err) < 0)
        return report_of_error(&err);
    if (streq(kind, "receive"))
        return receive_file(file,
                            json_get_count(job, "max_received", json_get_count(job, "limit", 0)));
    return streq(kind, "packs") ? serve_packs() : send_archive(file);
}
