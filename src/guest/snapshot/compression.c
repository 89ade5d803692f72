#include "guest/snapshot/compression.h"

#include <zstd.h>

#include "base/memory.h"
#include "os/fd.h"

#define BUFFER_SIZE (128 * KIB)

static struct {
    int fd;
    FILE *out;
    ZSTD_CCtx *compressor;
    ZSTD_DCtx *decompressor;
    ZSTD_inBuffer received;
    bool ended; /* the input so far ends a frame whose checksum matched */
    char compressed[BUFFER_SIZE], stdio[BUFFER_SIZE];
} state;

static int compress(ZSTD_inBuffer *in, ZSTD_EndDirective how)
{
    for (size_t left = 1; how == ZSTD_e_end ? left > 0 : in->pos < in->size;) {
        ZSTD_outBuffer out = { state.compressed, BUFFER_SIZE, 0 };
        left = ZSTD_compressStream2(state.compressor, &out, in, how);
        if (ZSTD_isError(left) || fwrite(state.compressed, 1, out.pos, state.out) != out.pos)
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
    return compress(&(ZSTD_inBuffer){ 0 }, ZSTD_e_end) < 0 ? -1 : fclose(state.out);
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
        ssize_t count = read(state.fd, state.compressed, BUFFER_SIZE);
        if (count <= 0)
            return count;
        *in = (ZSTD_inBuffer){ state.compressed, (size_t)count, 0 };
    }
}

static FILE *open_stream(const char *mode, cookie_io_functions_t functions)
{
    FILE *stream = fopencookie(NULL, mode, functions);
    if (!stream || !(state.compressor || state.decompressor))
        abort();
    setvbuf(stream, state.stdio, _IOFBF, sizeof state.stdio);
    return stream;
}

FILE *compression_open_writer(FILE *out)
{
    state.out = out;
    state.compressor = ZSTD_createCCtx();
    FILE *stream =
        open_stream("w", (cookie_io_functions_t){ .write = on_write, .close = on_close });
    ZSTD_CCtx_setParameter(state.compressor, ZSTD_c_compressionLevel, COMPRESSION_LEVEL);
    ZSTD_CCtx_setParameter(state.compressor, ZSTD_c_checksumFlag, 1);
    return stream;
}

FILE *compression_open_reader(int fd)
{
    state.fd = fd;
    state.decompressor = ZSTD_createDCtx();
    return open_stream("r", (cookie_io_functions_t){ .read = on_read });
}

bool compression_is_complete(FILE *reader)
{
    for (char rest[16 * KIB]; !ferror(reader) && !feof(reader);)
        if (fread(rest, 1, sizeof rest, reader) == 0)
            break;
    return !ferror(reader) && state.ended;
}
