/* Words what read_file says in place of bytes that are not UTF-8 text. */
#pragma once

#include "base/buffer.h"
#include "wire/guest_replies.h"

/* Whether the page begins a file that is no text to read, even if its bytes are valid UTF-8. */
bool binary_file_is_document(const struct read_reply *reply, const struct buffer *page);

/* Appends what the file is, and how to read it. `page` must have no secret in it. */
void binary_file_describe(const struct read_reply *reply, const struct buffer *page,
                          bool knows_lines, struct buffer *into);
