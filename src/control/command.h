/* The commands that a person on the host gives about a sandbox. They are a front end on src/api,
 * and run in whichever process has the sandbox: its server, or else the command line's own.
 *
 * A request is {command, sandbox, principal, ...} and may come with a descriptor. The reply is
 * what the command returns, with an {error} if it failed. docs/wire.md lists them. */
#pragma once

#include "sandbox/client.h"

struct control_command;

/* `done` runs once, perhaps at once, and takes the reply. Until then, `*running` can be passed to
 * control_cancel; afterwards it is NULL. `file` is borrowed until then, and is -1 for none. */
typedef void control_reply_cb(void *ctx, json_t *reply);
void control_run(struct manager *manager, json_t *request, int file,
                 struct control_command **running, control_reply_cb *done, void *ctx);

/* Takes a further message from the client, such as its terminal's new size. */
void control_update(struct control_command *command, const json_t *message);
void control_cancel(struct control_command *command);
