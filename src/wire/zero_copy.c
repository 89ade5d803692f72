#include "wire/zero_copy.h"

#include "os/fd.h"

#define SHORT_READ (4 * KIB)
#define SHORT_READS 4

static int pipe_fds[2] = { -1, -1 };

static size_t fill_pipe(int from, size_t limit)
{
    if (limit > 0 && pipe_fds[0] < 0 && pipe2(pipe_fds, O_CLOEXEC) == 0)
        fcntl(pipe_fds[0], F_SETPIPE_SZ, (int)MUX_MAX_DATA);
    ssize_t count = limit > 0 ? splice(from, NULL, pipe_fds[1], NULL, limit, SPLICE_F_NONBLOCK) : 0;
    return (size_t)MAX(count, 0);
}

void zero_copy_write(int to, struct buffer *queue, size_t length)
{
    if (write_some(to, queue) == 0 && queue->length == 0) {
        ssize_t count = splice(pipe_fds[0], NULL, to, NULL, length, SPLICE_F_NONBLOCK);
        length -= (size_t)MAX(count, 0);
    }
    if (length > 0 && read(pipe_fds[0], buffer_reserve(queue, length), length) != (ssize_t)length)
        abort(); /* bytes left in the pipe would go to another socket */
    if (length > 0)
        buffer_commit(queue, length);
}

size_t zero_copy_send(struct mux *mux, int stream, struct channel *channel, int from, size_t limit)
{
    size_t length = fill_pipe(from, MIN(limit, channel_zero_copy_room(channel)));
    if (length > 0) {
        channel_begin_zero_copy(channel, length);
        zero_copy_write(stream, mux_output(mux), length);
    }
    return length;
}

/* More zero-copy data is likely to follow a zero-copy frame, so the next few reads are kept short:
 * a long read would copy that data. */
ssize_t zero_copy_receive(struct mux *mux, int stream, const char **bytes)
{
    static unsigned short_reads;
    static char copied[2 * MUX_MAX_PAYLOAD];
    size_t room = mux_zero_copy_room(mux), taken = fill_pipe(stream, room < SHORT_READ ? 0 : room);
    *bytes = taken > 0 ? NULL : copied;
    if (taken > 0) {
        short_reads = SHORT_READS;
        return (ssize_t)taken;
    }
    size_t limit = short_reads > 0 ? SHORT_READ : sizeof copied;
    if (short_reads > 0)
        short_reads--;
    return read(stream, copied, limit);
}
