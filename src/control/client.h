/* Gives a command to whichever process should run it. This blocks, so it is for the command line
 * and the web page's workers. */
#pragma once

#include "sandbox/manager.h"

struct control_target {
    const struct manager_options *options; /* for a sandbox that this process has to start */
    struct store store;
    const char *principal;
    char id[ID_SIZE];
    struct sandbox_metadata *metadata;
};

/* A NULL `principal` means the owner of the sandbox, which must then be named by its id. It fails
 * with ERR_EXPIRED if only the project's patch is left. Clear the target even after a failure. */
int control_target_open(struct control_target *target, const struct manager_options *options,
                        const char *principal, const char *id_or_name, struct error *err);
void control_target_clear(struct control_target *target);
#define auto_target __attribute__((cleanup(control_target_clear)))

/* Sends the command to the server that runs the sandbox. If there is none, it starts the sandbox in
 * this process, runs the command, and stops the sandbox again. Takes the reference to `request`,
 * and returns the reply. */
json_t *control_call(const struct control_target *target, const char *command, json_t *request,
                     int file);

/* For a command that lasts, the same in two steps, and never in this process. With `may_start`, a
 * stopped sandbox is started by the server that last ran it, so that its client can use it too.
 * Returns the connection, or fails with ERR_NOT_FOUND if there is no such server. */
int control_begin(const struct control_target *target, const char *command, json_t *request,
                  int file, bool may_start, struct error *err);
json_t *control_await_reply(int connection);
