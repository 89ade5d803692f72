#include "wire/bulk.h"

#include "base/fd.h"
#include "wire/link.h"

static int ends[2] = { -1, -1 };

size_t bulk_take(int from, size_t most)
{
    if (most > 0 && ends[0] < 0 && pipe2(ends, O_CLOEXEC) == 0)
        fcntl(ends[0], F_SETPIPE_SZ, (int)LINK_MAX_DATA);
    ssize_t count = most > 0 ? splice(from, NULL, ends[1], NULL, most, SPLICE_F_NONBLOCK) : 0;
    return (size_t)MAX(count, 0);
}

void bulk_give(int to, struct buffer *queue, size_t length)
{
    if (write_some(to, queue) == 0 && queue->length == 0) {
        ssize_t count = splice(ends[0], NULL, to, NULL, length, SPLICE_F_NONBLOCK);
        length -= (size_t)MAX(count, 0);
    }
    if (length > 0 && read(ends[0], buffer_reserve(queue, length), length) != (ssize_t)length)
        abort(); /* else the rest would go to the next taker */
    if (length > 0)
        buffer_commit(queue, length);
}
