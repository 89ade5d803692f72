/* Decodes one page of a file. Decoding begins at the file's start, since in many encodings a byte's
 * meaning depends on those before it. */
#pragma once

#include <stdio.h>

#include "base/json.h"
#include "helper/text/codec.h"

struct text_source {
    FILE *in;
    struct buffer pending; /* read from `in`, and not yet decoded */
    uint64_t offset;       /* of `pending` in the file */
    bool is_at_end;
};

/* Reads until `length` bytes are pending, or to the end. */
void text_source_fill(struct text_source *source, size_t length);

/* `wanted` has the members of a `read` request, and "margin". The result is like its reply, and has
 * "invalid_line" if a byte was replaced. `body` gets the context before the page, the page, the
 * context after it, and then, for each byte of the page, how many bytes of the file it stands for.
 */
json_t *text_page(struct text_source *source, struct codec *codec, const json_t *wanted,
                  struct buffer *body);
