/* Whether the job runs, and pieces as an agent might send them. What comes out is pieces again,
 * with none that is only context. */
#include "redact/chunks.h"
#include "tests/fuzz/fuzz.h"
#include "wire/protocol.h"

void fuzz(struct buffer input)
{
    static struct redactor *redactor;
    struct error err;
    check(redactor || redactor_new(REDACT_PII, &(struct policy){ 0 }, NULL, &redactor, &err) == 0);
    bool is_running = take_byte(&input) & 1;
    auto_buffer struct buffer pieces = { 0 }, shown = { 0 }, line = { 0 };
    while (input.length > 0) {
        uint8_t kind = take_byte(&input);
        auto_free char *text = take_line(&input);
        piece_append(&pieces, kind, text, strlen(text));
    }
    redact_pieces(redactor, &pieces, is_running, &shown, NULL);
    size_t offset = 0;
    for (struct piece piece; piece_next(&shown, &offset, &piece);)
        check(!(piece.kind & (PIECE_SEEN | PIECE_OMITTED | PIECE_GAP)));
    check(offset == shown.length);

    redact_line(redactor, &pieces, &line);
    auto_redaction struct redaction redaction =
        redaction_start(redactor, buffer_text(&pieces), pieces.length, SEARCH_CUT);
    size_t from = pieces.length / 4, end = redaction_fit(&redaction, from, pieces.length, 40);
    check(end <= pieces.length && (end > from || pieces.length == 0));
}
