/* The `files` tunnel: one operation on files, of any size, in a process of its own.
 *
 * Its header has the `action` and its arguments. The process answers with lines of JSON, of which
 * one with `error` is the last. docs/wire.md lists the actions. Where the sandbox's user lacks the
 * right, the process starts again under sudo, as code could. */
#pragma once

#include <sys/stat.h>

#include "base/json.h"

/* The entry point of `sandpit-agent files ARGS`. The tunnel is on stdin and stdout. */
_Noreturn void action_main(const char *text);

/* For the actions. Each of those returns only if it has succeeded. */

/* Takes the reference. */
void action_send(json_t *line);

/* Ends the process with an error from errno, unless sudo may help. */
_Noreturn void action_fail(json_t *args, const char *verb, const char *path);

/* Under sudo, these leave what they create to the user who was asked for. */
int action_make_directories(const json_t *args, const char *path);
void action_give_to_user(const json_t *args, const char *path);

void action_upload(json_t *args);
void action_watch(json_t *args);
