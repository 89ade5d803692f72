/* Input: whether the job is running, then chunks as a guest might send them. Checks that the output
 * is valid chunks, none of which is only context. */
#include "redact/job_output.h"
#include "tests/fuzz/fuzz.h"
#include "wire/protocol.h"

void fuzz(struct buffer input)
{
    static struct redactor *redactor;
    struct error err;
    check(redactor || redactor_new(REDACT_PII, &(struct policy){ 0 }, NULL, &redactor, &err) == 0);
    bool is_running = take_byte(&input) & 1;
    auto_buffer struct buffer chunks = { 0 }, shown = { 0 }, line = { 0 };
    while (input.length > 0) {
        uint8_t kind = take_byte(&input);
        auto_free char *text = take_line(&input);
        chunk_append(&chunks, kind, text, strlen(text));
    }
    redact_chunks(redactor, &chunks, is_running, &shown, NULL);
    size_t offset = 0;
    for (struct chunk chunk; chunk_next(&shown, &offset, &chunk);)
        check(!(chunk.kind & (CHUNK_SEEN | CHUNK_OMITTED | CHUNK_GAP)));
    check(offset == shown.length);

    redact_line(redactor, &chunks, &line);
    auto_redaction struct redaction redaction =
        redaction_start(redactor, buffer_text(&chunks), chunks.length, SEARCH_CUT);
    size_t from = chunks.length / 4, end = redaction_fit(&redaction, from, chunks.length, 40);
    check(end <= chunks.length && (end > from || chunks.length == 0));
}
