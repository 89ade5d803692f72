/* Replaces text in a file's contents, for edit_file. The guest agent calls this on a UTF-8 file,
 * and the helper on one that it has decoded. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "base/memory.h"

#define EDIT_MAX_FILE (64 * MIB)

struct text_change {
    const char *path; /* for messages */
    const char *old, *new;
    size_t old_length, new_length;
    bool replace_all;
};

struct text_replaced {
    struct buffer contents;
    size_t count, first_line;
    bool is_in_cell; /* `first_line` is the number of a notebook's cell */
};

/* `body` is the old text, then the new. */
struct text_change text_change_of(const char *path, const struct buffer *body, size_t old_length,
                                  bool replace_all);

/* The caller clears the contents, even after a failure. */
int text_replace(const struct buffer *file, const struct text_change *change,
                 struct text_replaced *out, struct error *err);
