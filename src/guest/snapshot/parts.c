#include "guest/snapshot/parts.h"

#include <endian.h>
#include <stdint.h>

#include "archive/format.h"
#include "os/fd.h"

static int tunnel;

static int send_part(const char *bytes, size_t length)
{
    uint32_t header = htobe32((uint32_t)length);
    return write_all(tunnel, &header, sizeof header) < 0 ? -1 : write_all(tunnel, bytes, length);
}

static ssize_t on_write(void *cookie, const char *bytes, size_t length)
{
    for (size_t at = 0; at < length; at += TREE_MAX_PAYLOAD)
        if (send_part(bytes + at, MIN(length - at, TREE_MAX_PAYLOAD)) < 0)
            return 0;
    return (ssize_t)length;
}

static int on_close(void *cookie)
{
    return send_part("", 0);
}

FILE *parts_open(int fd)
{
    static char buffer[TREE_MAX_PAYLOAD];
    tunnel = fd;
    FILE *stream =
        fopencookie(NULL, "w", (cookie_io_functions_t){ .write = on_write, .close = on_close });
    if (!stream || setvbuf(stream, buffer, _IOFBF, sizeof buffer) != 0)
        abort();
    return stream;
}
