/* Redaction, as the tools apply it: to each result, and against a mask that is written back. */
#pragma once

#include "redact/redaction.h"
#include "tools/tools.h"

/* The loop searches both texts. */
#define MAX_CHECKED (4 * MIB)
#define TOO_LONG_TO_CHECK                                                                  \
    "Nothing was written: the text has a " MASK_OPENING                                    \
    "...] mask, and past 4 MiB it is not checked whether that replaces a real value. Use " \
    "edit_file, or change the file with code."

/* For the note that masks_apply may add. */
size_t masks_note_room(const struct call *call);

/* The last look at a result: its text and its facts. */
void masks_apply(struct call *call, struct buffer *first_line, struct buffer *body);

/* The kinds whose masks are in the text, as a set. */
json_t *masks_in(const struct call *call, const struct buffer *text);

/* Fails if `new` has a mask where `old`, which it is to replace, has the real thing. */
int masks_check_replacement(struct call *call, const struct buffer *old, const struct buffer *new,
                            struct error *err);

/* Warns, if the text has a mask, that it is written as it is. */
void masks_note_written(struct call *call, const struct buffer *text);
