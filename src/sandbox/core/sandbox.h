/* A sandbox that this server has started, from its launch until its processes are gone. After that
 * it is only a directory in the store.
 *
 * core/state.h shows its states. sandbox/start.c begins its life and core/stop.c ends it. Requests
 * can be made in any state: they are queued until the guest agent is up, and fail with the stop
 * error once the sandbox is stopping. A pointer to a sandbox stays valid only while it is held
 * (core/idle.h), or until a hook reports that it is stopping. */
#pragma once

#include <sys/queue.h>

#include "audit/timeline.h"
#include "backends/backend.h"
#include "egress/egress.h"
#include "sandbox/core/call_gate.h"
#include "sandbox/core/guest_client.h"
#include "sandbox/core/manager_data.h"
#include "sandbox/core/state.h"
#include "store/store.h"
#include "wire/guest_events.h"
#include "wire/guest_replies.h"

struct browser;
struct sandbox;

/* In order of severity. While a sandbox stops, a more severe reason replaces the earlier one. */
enum stop_reason {
    STOP_NONE,
    STOP_RESUMABLE, /* idle, failed, or the server is closing: the next call starts it again */
    STOP_LIFETIME,
    STOP_KILL,
    STOP_DELETE,
};

/* Identity and settings */

const char *sandbox_id(const struct sandbox *box);
const char *sandbox_label(const struct sandbox *box); /* its name, or else its id */
struct manager *sandbox_manager(const struct sandbox *box);
const struct backend *sandbox_backend(const struct sandbox *box);

/* Its limits, image and mounts. The spec's `report` has what the launch found out. */
const struct launch_spec *sandbox_spec(const struct sandbox *box);

/* The host paths of recorded mounts that this launch had to leave out. */
const json_t *sandbox_dropped_mounts(const struct sandbox *box);

/* {BACKEND: REASON} for those that were tried before its own, in order. It may be NULL. */
const json_t *sandbox_skipped_backends(const struct sandbox *box);

/* What its guest agent can run. Empty until the guest has answered "setup". */
const struct guest_languages *sandbox_languages(const struct sandbox *box);

struct sandbox_metadata *sandbox_metadata(const struct sandbox *box);

/* Writes the metadata to the store, unless the sandbox has stopped or is being deleted. */
void sandbox_save_metadata(struct sandbox *box);

/* Its directory in the store. Only for a live sandbox. */
const struct sandbox_dir *sandbox_dir(const struct sandbox *box);

struct egress *sandbox_egress(struct sandbox *box);
struct timeline_writer *sandbox_timeline(struct sandbox *box);

/* NULL unless a browser is running in it. */
struct browser *sandbox_browser(const struct sandbox *box);
void sandbox_set_browser(struct sandbox *box, struct browser *browser);

/* Adds an event in its life to the audit log. `reason` may be NULL. */
void sandbox_log(const struct sandbox *box, const char *event, const char *reason);

/* State */

enum sandbox_state sandbox_state(const struct sandbox *box);
bool sandbox_is_live(const struct sandbox *box); /* it has not begun to stop */
bool sandbox_is_new(const struct sandbox *box);  /* this is its first launch */

enum stop_reason sandbox_stop_reason(const struct sandbox *box);

/* What requests fail with. NULL while the sandbox is live. */
const struct error *sandbox_stop_error(const struct sandbox *box);

/* Whether its guest agent would answer a request without being waited for or woken. */
bool sandbox_can_be_queried(const struct sandbox *box);

/* These two stay true after a stop. */
bool sandbox_was_launched(const struct sandbox *box);
bool sandbox_was_set_up(const struct sandbox *box);

/* What has happened to it between calls. The front end that reports a notice clears it. */
struct sandbox_notices {
    bool restarted;           /* it had stopped, and was started again */
    bool has_saved_variables; /* Python's outlasted that stop */
    bool launch_is_described; /* a result has said what it runs on */
    bool is_over_quota;       /* it was stopped for that */
    const char *from_backend; /* a sentence, or NULL */

    /* A new sandbox has either the helper's report on its project, or perhaps why it has none. */
    json_t *attached_project;
    char *no_project;

    /* A restore goes on when its call is cancelled. */
    char *restored_snapshot; /* its name, or NULL; owned */
    enum rollback_outcome restore_outcome;
    enum variables_state python_variables; /* since the last Python cell */
};
struct sandbox_notices *sandbox_notices(struct sandbox *box);

/* The newest of those below that has this id, whoever owns it, or NULL. */
struct sandbox *sandbox_find(struct manager *manager, const char *id);

/* All that a server has, newest first, with warm and stopping ones. */
struct sandbox *sandbox_first(const struct manager *manager);
struct sandbox *sandbox_next(const struct sandbox *box);

/* Hooks */

enum sandbox_hook_kind {
    HOOK_PROGRESS,        /* a slow launch has a new line for sandbox_progress */
    HOOK_SYSTEM_PREPARED, /* once: the backend has tried to make the system writable */
    HOOK_STOPPING,        /* once: what needs the guest agent must end now */
    HOOK_STOPPED,         /* once, from the loop: no process is left */
    HOOK_KINDS,
};

struct sandbox_hook;
typedef void sandbox_hook_cb(struct sandbox_hook *hook, struct sandbox *box);

/* Embed it in the object that wants the callback. */
struct sandbox_hook {
    sandbox_hook_cb *run; /* NULL while it is not added */
    LIST_ENTRY(sandbox_hook) link;
};

/* A hook that runs once is removed before it runs. Removing one twice is harmless. */
void sandbox_add_hook(struct sandbox *box, enum sandbox_hook_kind kind, struct sandbox_hook *hook,
                      sandbox_hook_cb *run);
void sandbox_remove_hook(struct sandbox_hook *hook);

/* Only during a HOOK_PROGRESS. */
const char *sandbox_progress(const struct sandbox *box);

/* Talking to the guest agent */

struct request *sandbox_request(struct sandbox *box, const struct request_spec *spec);
bool sandbox_has_request(const struct sandbox *box, const char *op); /* that is unanswered */

/* Sends a message that has no reply. Takes the reference. */
void sandbox_send_event(struct sandbox *box, json_t *event);

/* Opens a raw channel, which its owner must release by HOOK_STOPPING. After using a channel outside
 * its own events, call sandbox_flush. */
struct channel *sandbox_open_channel(struct sandbox *box, const char *op, json_t *args,
                                     struct error *err);
void sandbox_flush(struct sandbox *box);

/* Waiting for a turn; see core/call_gate.h. Hold the sandbox until the callback has run. */

/* Calls back, perhaps at once, when the sandbox is set up and unlocked, or has failed to start. */
void sandbox_when_ready(struct sandbox *box, ready_cb *ready, void *ctx);

/* Whether a new call must go through sandbox_when_ready to keep its place. */
bool sandbox_has_queue(const struct sandbox *box);

/* Holds back later calls until the matching end, without waiting for anything. Delays nest. */
void sandbox_delay_calls(struct sandbox *box);
void sandbox_end_delay(struct sandbox *box);

void sandbox_lock(struct sandbox *box, ready_cb *ready, void *ctx);
void sandbox_cancel_lock(struct sandbox *box, const void *ctx);
void sandbox_unlock(struct sandbox *box);
