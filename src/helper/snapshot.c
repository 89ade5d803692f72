/* The jobs that move a snapshot's archive between the tunnel and a file. */
#include <endian.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

#include "archive/format.h"
#include "archive/unpack.h"
#include "helper/jobs.h"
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
json_t *snapshot_receive(int file, uint64_t limit)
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
json_t *snapshot_send(int file)
{
    while (sendfile(HELPER_TUNNEL_FD, file, NULL, 16 * MIB) > 0)
        ;
    shutdown(HELPER_TUNNEL_FD, SHUT_WR);
    return read_report();
}
