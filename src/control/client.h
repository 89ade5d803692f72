/* Gives a command to whichever process should run it. This blocks, so it is for the command line.
 */
#pragma once

#include "sandbox/manager.h"

/* Sends the request to the server that runs the sandbox. If there is none, it starts the sandbox in
 * this process with `options`, runs the command, and stops the sandbox again. Returns the reply. */
json_t *control_call(const struct store *store, const struct manager_options *options,
                     const char *id, json_t *request, int output);
