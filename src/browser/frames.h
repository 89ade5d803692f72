/* Calls to sandpit's script (script/main.js), of which every frame has a copy.
 *
 * A frame's script cannot reach into a frame of another origin. So a copy may send DevTools
 * commands, for itself or for another frame, and this module relays them and their replies. That
 * gives the sandbox nothing new, as the browser is its own. */
#pragma once

#include "browser/devtools.h"

struct frames {
    struct devtools *devtools;
    json_t *contexts; /* by frame id: {session, context} of the frame's copy */
    LIST_HEAD(, relay) relays;
    size_t relay_count;
};

void frames_init(struct frames *frames, struct devtools *devtools);
void frames_clear(struct frames *frames);

/* Puts the script in every present and future frame of a session. */
void frames_inject(struct frames *frames, const char *session);

/* Calls `function` of the frame's copy, and takes `argument`. Returns false if it has none yet. */
bool frames_call(struct frames *frames, const char *frame, const char *function, json_t *argument,
                 devtools_cb *done, void *ctx);

/* Returns `fallback` if the frame is NULL or unknown. */
const char *frames_session_of(const struct frames *frames, const char *frame, const char *fallback);

/* These take the parameters of Runtime.executionContextCreated, and of Runtime.bindingCalled with
 * its payload parsed. The first returns the frame's id if that frame got the script. */
const char *frames_add(struct frames *frames, const char *session, const json_t *params);
void frames_relay(struct frames *frames, const char *session, const json_t *params,
                  const json_t *payload);

void frames_remove(struct frames *frames, const char *frame);
void frames_remove_session(struct frames *frames, const char *session);
