#include "redact/job_output.h"

#include "base/memory.h"
#include "wire/protocol.h"

#define STREAM_BITS ((1U << CHUNK_STREAMS) - 1)

/* One stream's bytes within a run, which is a sequence of chunks without a gap. */
struct stream {
    struct buffer bytes;
    struct redaction redaction;
    size_t offset;
    size_t held_from; /* bytes from this offset on are held back */
};

struct pass {
    const struct redactor *redactor;
    const struct buffer *chunks;
    size_t offset;
    struct buffer *shown;
    json_t *counts;
};

static struct stream *stream_of(struct stream *streams, const struct chunk *chunk)
{
    return &streams[__builtin_ctz(chunk->kind | 1U << (CHUNK_STREAMS - 1))];
}

static bool is_live(size_t index)
{
    return 1U << index & (CHUNK_STDOUT | CHUNK_STDERR);
}

/* Joins the next run's chunks by stream, and returns the offset at which the run ends. */
static size_t gather(const struct pass *pass, struct stream *streams)
{
    struct chunk chunk;
    size_t end = pass->offset;
    for (size_t next = end; chunk_next(pass->chunks, &next, &chunk) && !(chunk.kind & CHUNK_GAP);
         end = next)
        buffer_append(&stream_of(streams, &chunk)->bytes, chunk.bytes, chunk.length);
    return end;
}

static void show_chunk(struct pass *pass, struct stream *stream, const struct chunk *chunk)
{
    size_t from = stream->offset, to = stream->offset += chunk->length;
    if (chunk->kind & CHUNK_SEEN && is_live((size_t)__builtin_ctz(chunk->kind)))
        from += redactor_find_unfinished(pass->redactor, chunk->bytes, chunk->length);
    else if (chunk->kind & (CHUNK_SEEN | CHUNK_OMITTED))
        return;
    auto_buffer struct buffer text = { 0 };
    redaction_show(&stream->redaction, from, MIN(to, stream->held_from), &text, pass->counts);
    if (text.length > 0)
        chunk_append(pass->shown, chunk->kind & STREAM_BITS, text.data, text.length);
}

static size_t show_run(struct pass *pass, bool is_running)
{
    struct stream streams[CHUNK_STREAMS] = { 0 };
    size_t end = gather(pass, streams), held = 0;
    for (size_t i = 0; i < CHUNK_STREAMS; i++) {
        const char *bytes = buffer_text(&streams[i].bytes);
        size_t length = streams[i].held_from = streams[i].bytes.length;
        if (length > 0)
            streams[i].redaction = redaction_start(pass->redactor, bytes, length, SEARCH_TEXT);
        if (is_running && is_live(i) && end == pass->chunks->length)
            streams[i].held_from = redactor_find_unfinished(pass->redactor, bytes, length);
        held += length - streams[i].held_from;
    }
    for (struct chunk chunk; pass->offset < end && chunk_next(pass->chunks, &pass->offset, &chunk);)
        show_chunk(pass, stream_of(streams, &chunk), &chunk);
    for (size_t i = 0; i < CHUNK_STREAMS; i++) {
        redaction_clear(&streams[i].redaction);
        buffer_clear(&streams[i].bytes);
    }
    return held;
}

size_t redact_chunks(const struct redactor *redactor, const struct buffer *chunks, bool is_running,
                     struct buffer *shown, json_t *counts)
{
    struct pass pass = { redactor, chunks, 0, shown, counts };
    size_t held = show_run(&pass, is_running);
    for (struct chunk gap; chunk_next(chunks, &pass.offset, &gap);) {
        chunk_append(shown, gap.kind & STREAM_BITS, gap.bytes, gap.length);
        held = show_run(&pass, is_running);
    }
    return held;
}

void redact_line(const struct redactor *redactor, const struct buffer *chunks, struct buffer *shown)
{
    auto_buffer struct buffer joined = { 0 };
    size_t offset = 0, from = 0, to = 0;
    for (struct chunk chunk; chunk_next(chunks, &offset, &chunk);) {
        from = chunk.kind & CHUNK_SEEN ? from : joined.length;
        buffer_append(&joined, chunk.bytes, chunk.length);
        to = chunk.kind & CHUNK_SEEN ? to : joined.length;
    }
    auto_redaction struct redaction redaction =
        redaction_start(redactor, buffer_text(&joined), joined.length, SEARCH_TEXT);
    size_t held_from = redactor_find_unfinished(redactor, buffer_text(&joined), joined.length);
    redaction_show(&redaction, from, MIN(to, held_from), shown, NULL);
}
