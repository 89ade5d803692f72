/* Translates the control messages of a sendmsg() that the guest agent makes for another process. */
#pragma once

#include "base/buffer.h"

/* Returns the guest agent's own copy of that process's descriptor, or -1 with errno. */
typedef int copy_descriptor_fn(void *ctx, int number);

/* Rebuilds `theirs` in `ours`, with each passed descriptor replaced by a copy. Left as it was, a
 * number would pass the guest agent's own descriptor of that number. Returns -1 with errno. */
int ancillary_translate(const struct buffer *theirs, struct buffer *ours, copy_descriptor_fn *copy,
                        void *ctx);
