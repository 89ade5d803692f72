/* Redaction, as the tools apply it: to each result, and to masks that a client sends back.
 *
 * A sandbox remembers the kinds of mask that its results have shown. In later input, such a
 * mask stands for a value that the client could not see, so it must never be stored or run as text.
 * The file tools restore the value from the file that they change; otherwise the call is refused.
 * A mask of any other kind is ordinary text, unless it would replace a secret of that kind. */
#pragma once

#include "redact/restore.h"
#include "tools/format/result.h"

/* The longest text that is searched for secrets, since that happens on the event loop. */
#define MASKS_MAX_SEARCHED (4 * MIB)

/* The most bytes of the note that masks_apply may add. */
size_t masks_note_size(const struct call *call);

/* Masks a result just before it is sent, and records the kinds that it shows. Returns how many
 * masks its text has. */
uint64_t masks_apply(struct call *call);

/* Fails a read of binary data that has a secret at this offset. */
int masks_refuse_binary(const char *kind, uint64_t offset, struct error *err);

/* Whether the text has a mask that might stand for a value. */
bool masks_are_in(struct call *call, const struct buffer *text);

/* These four fail if the input has a mask that the sandbox has shown. */
int masks_check_argument(struct call *call, const char *name, struct error *err);
int masks_check_env(struct call *call, struct error *err);
int masks_check_append(struct call *call, const struct buffer *content, struct error *err);
int masks_check_too_long(struct call *call, const struct buffer *text, struct error *err);

/* `new` is to replace `old`, which the client sees as `shown`. Puts the real values in place of the
 * masks in `new`, or fails if that would lose one or store a mask for it. */
int masks_restore(struct call *call, const struct buffer *old, const struct masked_text *shown,
                  struct buffer *new, struct error *err);
