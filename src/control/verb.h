/* What command.c shares with the files that implement commands. */
#pragma once

#include "api/core/operation.h"
#include "control/command.h"

struct control_command {
    const struct verb *verb;
    json_t *request, *reply;
    int file; /* that came with the request, or -1 */
    struct client client;
    struct operation *op; /* NULL for a command about the whole server */
    uint64_t written;     /* to the file */
    struct error err;
    struct control_command **running;
    control_reply_cb *done;
    void *ctx;
};

/* Each verb ends by calling this once. `err` may be NULL. */
void control_finish(struct control_command *command, const struct error *err);

void control_verb_changes(struct control_command *command);
void control_verb_copy(struct control_command *command);
void control_verb_read(struct control_command *command);
void control_verb_allow(struct control_command *command);
void control_verb_stop(struct control_command *command);
void control_verb_remove(struct control_command *command);
void control_verb_shell(struct control_command *command);
void control_verb_status(struct control_command *command);
