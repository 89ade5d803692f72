#include "sandbox/core/state.h"

enum sandbox_state sandbox_state_after(enum sandbox_state state, enum sandbox_event event)
{
    switch (event) {
    case SANDBOX_EVENT_LAUNCHED:
        return state == SANDBOX_LAUNCHING ? SANDBOX_PROVISIONING : state;
    case SANDBOX_EVENT_SET_UP:
        return state == SANDBOX_PROVISIONING ? SANDBOX_RUNNING : state;
    case SANDBOX_EVENT_PAUSE:
        return state == SANDBOX_RUNNING ? SANDBOX_PAUSED : state;
    case SANDBOX_EVENT_WAKE:
        return state == SANDBOX_PAUSED ? SANDBOX_RUNNING : state;
    case SANDBOX_EVENT_SYNC:
        return state == SANDBOX_RUNNING || state == SANDBOX_PAUSED ? SANDBOX_SYNCING : state;
    case SANDBOX_EVENT_STOP:
        return state == SANDBOX_STOPPED ? state : SANDBOX_STOPPING;
    case SANDBOX_EVENT_DESTROYED:
        return state == SANDBOX_STOPPING ? SANDBOX_STOPPED : state;
    }
    return state;
}
