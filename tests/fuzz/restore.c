/* Input: a file, a NUL, and an edited copy. Checks that an unchanged copy is restored to the
 * original or refused, and that an edit without masks is left alone. */
#include "redact/restore.h"
#include "tests/fuzz/fuzz.h"

void fuzz(struct buffer input)
{
    static struct redactor *redactor;
    struct error err;
    check(redactor || redactor_new(REDACT_PII, &(struct policy){ 0 }, NULL, &redactor, &err) == 0);
    auto_buffer struct buffer file = { 0 }, same = { 0 }, restored = { 0 };
    struct buffer first = take_bytes(&input, strlen(buffer_text(&input)));
    buffer_append(&file, first.data, first.length);
    take_byte(&input);

    auto_masked_text struct masked_text shown = masked_text_new(redactor, &file);
    json_auto_t *unmatched = json_object(), *lost = json_object();
    masked_text_restore(&shown, &shown.text, &same, unmatched);
    check(json_object_size(unmatched) > 0 || same_bytes(&same, &file));

    size_t count = masked_text_restore(&shown, &input, &restored, unmatched);
    check(count > 0 || same_bytes(&restored, &input));
    secrets_find_lost(redactor, &file, &file, lost);
    check(json_object_size(lost) == 0);

    auto_masked_text struct masked_text slice =
        masked_text_slice(&shown, shown.text.length / 3, shown.text.length);
    masked_text_restore(&slice, &input, &restored, unmatched);
}
