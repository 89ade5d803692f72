#include "redact/chunks.h"

#include "base/memory.h"
#include "wire/protocol.h"

#define STREAM_BITS ((1U << CHUNK_STREAMS) - 1)

/* What one kind has in a run of pieces with no gap in it. */
struct stream {
    struct buffer bytes;
    struct redaction redaction;
    size_t at;
    size_t held_from; /* what lies from here on is not shown yet */
};

struct look {
    const struct redactor *redactor;
    const struct buffer *chunks;
    size_t offset;
    struct buffer *shown;
    json_t *tally;
};

static struct stream *stream_of(struct stream *streams, const struct chunk *chunk)
{
    return &streams[__builtin_ctz(chunk->kind | 1U << (CHUNK_STREAMS - 1))];
}

static bool is_live(size_t index)
{
    return 1U << index & (CHUNK_STDOUT | CHUNK_STDERR);
}

/* Returns where the run ends. */
static size_t gather(const struct look *look, struct stream *streams)
{
    struct chunk chunk;
    size_t end = look->offset;
    for (size_t next = end; chunk_next(look->chunks, &next, &chunk) && !(chunk.kind & CHUNK_GAP);
         end = next)
        buffer_append(&stream_of(streams, &chunk)->bytes, chunk.bytes, chunk.length);
    return end;
}

static void show_chunk(struct look *look, struct stream *stream, const struct chunk *chunk)
{
    size_t from = stream->at, to = stream->at += chunk->length;
    if (chunk->kind & CHUNK_SEEN && is_live((size_t)__builtin_ctz(chunk->kind)))
        from += redactor_find_unfinished(look->redactor, chunk->bytes, chunk->length);
    else if (chunk->kind & (CHUNK_SEEN | CHUNK_OMITTED))
        return;
    auto_buffer struct buffer text = { 0 };
    redaction_show(&stream->redaction, from, MIN(to, stream->held_from), &text, look->tally);
    if (text.length > 0)
        chunk_append(look->shown, chunk->kind & STREAM_BITS, text.data, text.length);
}

static size_t show_run(struct look *look, bool is_running)
{
    struct stream streams[CHUNK_STREAMS] = { 0 };
    size_t end = gather(look, streams), held = 0;
    for (size_t i = 0; i < CHUNK_STREAMS; i++) {
        const char *bytes = buffer_text(&streams[i].bytes);
        size_t length = streams[i].held_from = streams[i].bytes.length;
        if (length > 0)
            streams[i].redaction = redaction_start(look->redactor, bytes, length, SEARCH_TEXT);
        if (is_running && is_live(i) && end == look->chunks->length)
            streams[i].held_from = redactor_find_unfinished(look->redactor, bytes, length);
        held += length - streams[i].held_from;
    }
    for (struct chunk chunk; look->offset < end && chunk_next(look->chunks, &look->offset, &chunk);)
        show_chunk(look, stream_of(streams, &chunk), &chunk);
    for (size_t i = 0; i < CHUNK_STREAMS; i++) {
        redaction_clear(&streams[i].redaction);
        buffer_clear(&streams[i].bytes);
    }
    return held;
}

size_t redact_chunks(const struct redactor *redactor, const struct buffer *chunks, bool is_running,
                     struct buffer *shown, json_t *tally)
{
    struct look look = { redactor, chunks, 0, shown, tally };
    size_t held = show_run(&look, is_running);
    for (struct chunk gap; chunk_next(chunks, &look.offset, &gap);) {
        chunk_append(shown, gap.kind & STREAM_BITS, gap.bytes, gap.length);
        held = show_run(&look, is_running);
    }
    return held;
}

void redact_line(const struct redactor *redactor, const struct buffer *chunks, struct buffer *shown)
{
    auto_buffer struct buffer whole = { 0 };
    size_t offset = 0, from = 0, to = 0;
    for (struct chunk chunk; chunk_next(chunks, &offset, &chunk);) {
        from = chunk.kind & CHUNK_SEEN ? from : whole.length;
        buffer_append(&whole, chunk.bytes, chunk.length);
        to = chunk.kind & CHUNK_SEEN ? to : whole.length;
    }
    auto_redaction struct redaction redaction =
        redaction_start(redactor, buffer_text(&whole), whole.length, SEARCH_TEXT);
    size_t held_from = redactor_find_unfinished(redactor, buffer_text(&whole), whole.length);
    redaction_show(&redaction, from, MIN(to, held_from), shown, NULL);
}
