/* One side of a project: the user's directory, which the helper reads itself, or the copy in the
 * sandbox, for which it asks the guest. Everything that the guest sends is checked here. Each
 * function takes a batch, since a round trip to a hosted sandbox is slow. */
#pragma once

#include "helper/project/baseline_log.h"
#include "worktree/message.h"

struct side {
    bool is_host;
    struct worktree tree; /* of the host */
    FILE *in, *out;       /* to the guest */
    struct log *log;      /* which also has the error of a function that fails */
};

/* Calls `found` for each entry of each directory, and then with a NULL name and the mode of the
 * directory itself. */
typedef void side_entry_fn(void *ctx, size_t directory, const char *name,
                           const struct file_status *status);
int side_list(struct side *side, const char *const *directories, size_t count, side_entry_fn *found,
              void *ctx);

/* Adds each file's content to the log, and calls `done`, which may drop it again. */
typedef void side_file_fn(void *ctx, size_t index, const struct file *file,
                          const struct file_status *status);
int side_read(struct side *side, const char *const *paths, size_t count, side_file_fn *done,
              void *ctx);

/* For the guest's other requests. side_receive returns the type. */
void side_send_verb(struct side *side, enum message_type verb);
int side_receive(struct side *side, const struct message **message);
