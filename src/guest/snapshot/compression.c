#include "guest/snapshot/compression.h"

#include <endian.h>
#include <stdint.h>
#include <zstd.h>

#include "base/memory.h"
#include "os/fd.h"

/* The fastest level that still uses entropy coding. Snapshots are for undo, so speed matters more
 * than size. */
#define LEVEL 1
#define PART_SIZE (128 * KIB)

static struct {
    int fd;
    ZSTD_CCtx *compressor;
    ZSTD_DCtx *decompressor;
    ZSTD_inBuffer received;
    bool ended; /* the input so far ends a frame whose checksum matched */
    struct {
        uint32_t length;
        char bytes[PART_SIZE];
    } part;
    char stdio[PART_SIZE];
} state;

static int send_part(size_t length)
{
    state.part.length = htobe32((uint32_t)length);
    return write_all(state.fd, &state.part, sizeof state.part.length + length);
}

static int compress(ZSTD_inBuffer *in, ZSTD_EndDirective how)
{
    for (size_t left = 1; how == ZSTD_e_end ? left > 0 : in->pos < in->size;) {
        ZSTD_outBuffer out = { state.part.bytes, PART_SIZE, 0 };
        left = ZSTD_compressStream2(state.compressor, &out, in, how);
        if (ZSTD_isError(left) || (out.pos > 0 && send_part(out.pos) < 0))
            return -1;
    }
    return 0;
}

static ssize_t on_write(void *cookie, const char *bytes, size_t length)
{
    return compress(&(ZSTD_inBuffer){ bytes, length, 0 }, ZSTD_e_continue) < 0 ? 0
                                                                               : (ssize_t)length;
}

static int on_close(void *cookie)
{
    return compress(&(ZSTD_inBuffer){ 0 }, ZSTD_e_end) < 0 ? -1 : send_part(0);
}

static ssize_t on_read(void *cookie, char *into, size_t length)
{
    ZSTD_inBuffer *in = &state.received;
    ZSTD_outBuffer out = { into, length, 0 };
    for (;;) {
        size_t before = in->pos, wanted = ZSTD_decompressStream(state.decompressor, &out, in);
        if (ZSTD_isError(wanted))
            return -1;
        if (in->pos > before || out.pos > 0)
            state.ended = wanted == 0;
        if (out.pos > 0)
            return (ssize_t)out.pos;
        if (in->pos < in->size)
            continue;
        ssize_t count = read(state.fd, state.part.bytes, PART_SIZE);
        if (count <= 0)
            return count;
        *in = (ZSTD_inBuffer){ state.part.bytes, (size_t)count, 0 };
    }
}

static FILE *open_stream(int fd, const char *mode, cookie_io_functions_t functions)
{
    state.fd = fd;
    FILE *stream = fopencookie(NULL, mode, functions);
    if (!stream || !(state.compressor || state.decompressor))
        abort();
    setvbuf(stream, state.stdio, _IOFBF, sizeof state.stdio);
    return stream;
}

FILE *compression_open_writer(int fd)
{
    state.compressor = ZSTD_createCCtx();
    FILE *stream =
        open_stream(fd, "w", (cookie_io_functions_t){ .write = on_write, .close = on_close });
    ZSTD_CCtx_setParameter(state.compressor, ZSTD_c_compressionLevel, LEVEL);
    ZSTD_CCtx_setParameter(state.compressor, ZSTD_c_checksumFlag, 1);
    return stream;
}

FILE *compression_open_reader(int fd)
{
    state.decompressor = ZSTD_createDCtx();
    return open_stream(fd, "r", (cookie_io_functions_t){ .read = on_read });
}

bool compression_is_complete(FILE *reader)
{
    for (char rest[16 * KIB]; !ferror(reader) && !feof(reader);)
        if (fread(rest, 1, sizeof rest, reader) == 0)
            break;
    return !ferror(reader) && state.ended;
}
