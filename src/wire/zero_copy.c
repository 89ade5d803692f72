#include "wire/zero_copy.h"

#include "os/fd.h"

#define SHORT_READ (4 * KIB)
#define SHORT_READS 4

static int ends[2] = { -1, -1 };

static size_t take(int from, size_t most)
{
    if (most > 0 && ends[0] < 0 && pipe2(ends, O_CLOEXEC) == 0)
        fcntl(ends[0], F_SETPIPE_SZ, (int)MUX_MAX_DATA);
    ssize_t count = most > 0 ? splice(from, NULL, ends[1], NULL, most, SPLICE_F_NONBLOCK) : 0;
    return (size_t)MAX(count, 0);
}

void zero_copy_give(int to, struct buffer *queue, size_t length)
{
    if (write_some(to, queue) == 0 && queue->length == 0) {
        ssize_t count = splice(ends[0], NULL, to, NULL, length, SPLICE_F_NONBLOCK);
        length -= (size_t)MAX(count, 0);
    }
    if (length > 0 && read(ends[0], buffer_reserve(queue, length), length) != (ssize_t)length)
        abort(); /* bytes left in the pipe would go to another socket */
    if (length > 0)
        buffer_commit(queue, length);
}

size_t zero_copy_send(struct mux *link, int stream, struct channel *channel, int from, size_t most)
{
    size_t length = take(from, MIN(most, channel_bulk_room(channel)));
    if (length > 0) {
        channel_announce(channel, length);
        zero_copy_give(stream, mux_output(link), length);
    }
    return length;
}

/* More zero-copy data is likely to follow a zero-copy frame, so the next few reads are kept short:
 * a long read would copy that data. */
ssize_t zero_copy_receive(struct mux *link, int stream, const char **bytes)
{
    static unsigned short_reads;
    static char copied[2 * MUX_MAX_PAYLOAD];
    size_t room = mux_bulk_room(link), taken = take(stream, room < SHORT_READ ? 0 : room);
    *bytes = taken > 0 ? NULL : copied;
    if (taken > 0) {
        short_reads = SHORT_READS;
        return (ssize_t)taken;
    }
    size_t most = short_reads > 0 ? SHORT_READ : sizeof copied;
    short_reads -= short_reads > 0;
    return read(stream, copied, most);
}
