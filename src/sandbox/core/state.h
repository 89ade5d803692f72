/* The states of a sandbox that this server has started, and the only moves between them.
 *
 *   LAUNCHING -> PROVISIONING -> RUNNING <-> PAUSED
 *       |             |             |          |
 *       |             |             +-> SYNCING <-+
 *       v             v             v      v
 *       +-------------+------->  STOPPING  ->  STOPPED
 *
 * A sandbox never goes back from SYNCING or later. Starting it again makes a new struct sandbox. */
#pragma once

#include <stdbool.h>

enum sandbox_state {
    SANDBOX_LAUNCHING,    /* a backend is starting the guest agent; requests are queued */
    SANDBOX_PROVISIONING, /* the stream is up, and the guest has not yet answered "setup" */
    SANDBOX_RUNNING,
    SANDBOX_PAUSED,   /* its processes are frozen until a call or a connection wakes it */
    SANDBOX_SYNCING,  /* it is stopping, and its files are being copied to the state directory */
    SANDBOX_STOPPING, /* its processes are being ended */
    SANDBOX_STOPPED,
};

enum sandbox_event {
    SANDBOX_EVENT_LAUNCHED,
    SANDBOX_EVENT_SET_UP,
    SANDBOX_EVENT_PAUSE,
    SANDBOX_EVENT_WAKE,
    SANDBOX_EVENT_SYNC,
    SANDBOX_EVENT_STOP,
    SANDBOX_EVENT_DESTROYED,
};

/* An event that does not apply to a state leaves it unchanged. */
enum sandbox_state sandbox_state_after(enum sandbox_state state, enum sandbox_event event);

/* Whether a sandbox in this state accepts calls, now or once it is ready. */
static inline bool sandbox_state_is_live(enum sandbox_state state)
{
    return state < SANDBOX_SYNCING;
}
