/* The messages with which the helper works on a project's copy in a sandbox. docs/wire.md describes
 * them. A request is any number of items and then a verb, so the guest has read all of it before it
 * answers, and neither side waits for the other to read. */
#pragma once

#include <stdio.h>

#include "worktree/worktree.h"

enum message_type {
    MESSAGE_ITEM = 1,
    MESSAGE_DATA,
    MESSAGE_END,
    MESSAGE_ERROR, /* the mode is an error code, and the text its message */

    /* The verbs */
    MESSAGE_UNPACK,
    MESSAGE_LIST,
    MESSAGE_READ,
    MESSAGE_UPDATE,
    MESSAGE_GIT,
};

/* The commands of MESSAGE_GIT. Each sends nothing if there is no commit, or no git. */
#define GIT_COMMITS "commits"       /* the id of HEAD on a line, and a pack of its new objects */
#define GIT_OTHER_REFS "other-refs" /* "ID NAME" for each branch or stash that HEAD lacks */
#define GIT_BUNDLE "bundle"         /* of all branches and the stash */

/* The guest agent is built with the helper, so numbers are in the machine's byte order. */
struct message_header {
    uint32_t type, length;
    struct file_status status;
};

struct message {
    struct message_header header;
    char text[WORKTREE_CHUNK + 1];
};

/* `status` may be NULL. A failure to write shows as the end of the input. */
void message_send(FILE *out, enum message_type type, const struct file_status *status,
                  const char *bytes, size_t length);
void message_send_text(FILE *out, enum message_type type, const struct file_status *status,
                       const char *text);
void message_send_error(FILE *out, const struct error *err);
void message_append(struct buffer *into, enum message_type type, const struct file_status *status,
                    const char *text);

/* Returns the type. Fails at the end of the input, and with the error of a MESSAGE_ERROR. */
int message_receive(FILE *in, struct message *message, struct error *err);

int message_fail_as_damaged(struct error *err);
