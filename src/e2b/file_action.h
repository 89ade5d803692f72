/* An action on a sandbox's files, whose answer comes as lines of JSON (docs/wire.md). */
#pragma once

#include "api/core/stream.h"
#include "e2b/call.h"

struct file_action;

struct file_action_events {
    void (*line)(struct file_action *action, const json_t *line);
    void (*ended)(struct file_action *action, const struct error *err);
    void (*content)(struct file_action *action,
                    struct buffer *bytes);       /* once `has_content` is set */
    void (*drained)(struct file_action *action); /* optional */
};

struct file_action {
    const struct file_action_events *events;
    struct e2b_call *call; /* whose stream sets the pace, or NULL */
    struct operation *op;
    struct stream *stream; /* NULL once it has ended */
    bool has_content;      /* set by `line`: the rest is a file's bytes */
    bool is_done, is_disk_full;

    /* The rest is private. */
    struct buffer received;
    size_t unconsumed;
    struct error err;
};

/* Takes the reference to `args`, and adds the user that the call names. */
void file_action_start(struct file_action *action, struct e2b_call *call, json_t *args,
                       const struct file_action_events *events);

/* A `writable` hook, for a call whose state begins with its action. */
void file_action_resume(struct e2b_call *call);

/* `ended` then gets this error. */
void file_action_abort(struct file_action *action, const struct error *err);

/* Returns {action, path}, with the path resolved. */
json_t *file_action_args(const struct e2b_call *call, const char *action, const char *path);
