#include "redact/chunks.h"

#include "base/memory.h"
#include "wire/protocol.h"

#define STREAM_BITS ((1U << PIECE_STREAMS) - 1)

/* What one kind has in a run of pieces with no gap in it. */
struct stream {
    struct buffer bytes;
    struct redaction redaction;
    size_t at;
    size_t held_from; /* what lies from here on is not shown yet */
};

struct look {
    const struct redactor *redactor;
    const struct buffer *pieces;
    size_t offset;
    struct buffer *shown;
    json_t *tally;
};

static struct stream *stream_of(struct stream *streams, const struct piece *piece)
{
    return &streams[__builtin_ctz(piece->kind | 1U << (PIECE_STREAMS - 1))];
}

static bool is_live(size_t index)
{
    return 1U << index & (PIECE_STDOUT | PIECE_STDERR);
}

/* Returns where the run ends. */
static size_t gather(const struct look *look, struct stream *streams)
{
    struct piece piece;
    size_t end = look->offset;
    for (size_t next = end; piece_next(look->pieces, &next, &piece) && !(piece.kind & PIECE_GAP);
         end = next)
        buffer_append(&stream_of(streams, &piece)->bytes, piece.bytes, piece.length);
    return end;
}

static void show_piece(struct look *look, struct stream *stream, const struct piece *piece)
{
    size_t from = stream->at, to = stream->at += piece->length;
    if (piece->kind & PIECE_SEEN && is_live((size_t)__builtin_ctz(piece->kind)))
        from += redactor_find_unfinished(look->redactor, piece->bytes, piece->length);
    else if (piece->kind & (PIECE_SEEN | PIECE_OMITTED))
        return;
    auto_buffer struct buffer text = { 0 };
    redaction_show(&stream->redaction, from, MIN(to, stream->held_from), &text, look->tally);
    if (text.length > 0)
        piece_append(look->shown, piece->kind & STREAM_BITS, text.data, text.length);
}

static size_t show_run(struct look *look, bool is_running)
{
    struct stream streams[PIECE_STREAMS] = { 0 };
    size_t end = gather(look, streams), held = 0;
    for (size_t i = 0; i < PIECE_STREAMS; i++) {
        const char *bytes = buffer_text(&streams[i].bytes);
        size_t length = streams[i].held_from = streams[i].bytes.length;
        if (length > 0)
            streams[i].redaction = redaction_start(look->redactor, bytes, length, SEARCH_TEXT);
        if (is_running && is_live(i) && end == look->pieces->length)
            streams[i].held_from = redactor_find_unfinished(look->redactor, bytes, length);
        held += length - streams[i].held_from;
    }
    for (struct piece piece; look->offset < end && piece_next(look->pieces, &look->offset, &piece);)
        show_piece(look, stream_of(streams, &piece), &piece);
    for (size_t i = 0; i < PIECE_STREAMS; i++) {
        redaction_clear(&streams[i].redaction);
        buffer_clear(&streams[i].bytes);
    }
    return held;
}

size_t redact_pieces(const struct redactor *redactor, const struct buffer *pieces, bool is_running,
                     struct buffer *shown, json_t *tally)
{
    struct look look = { redactor, pieces, 0, shown, tally };
    size_t held = show_run(&look, is_running);
    for (struct piece gap; piece_next(pieces, &look.offset, &gap);) {
        piece_append(shown, gap.kind & STREAM_BITS, gap.bytes, gap.length);
        held = show_run(&look, is_running);
    }
    return held;
}

void redact_line(const struct redactor *redactor, const struct buffer *pieces, struct buffer *shown)
{
    auto_buffer struct buffer whole = { 0 };
    size_t offset = 0, from = 0, to = 0;
    for (struct piece piece; piece_next(pieces, &offset, &piece);) {
        from = piece.kind & PIECE_SEEN ? from : whole.length;
        buffer_append(&whole, piece.bytes, piece.length);
        to = piece.kind & PIECE_SEEN ? to : whole.length;
    }
    auto_redaction struct redaction redaction =
        redaction_start(redactor, buffer_text(&whole), whole.length, SEARCH_TEXT);
    size_t held_from = redactor_find_unfinished(redactor, buffer_text(&whole), whole.length);
    redaction_show(&redaction, from, MIN(to, held_from), shown, NULL);
}
