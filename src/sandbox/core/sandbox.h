/* A sandbox that this server has started, from its launch until its processes are gone. A stopped
 * one is only a folder in the store. */
#pragma once

#include <sys/queue.h>

#include "backends/backend.h"
#include "egress/egress.h"
#include "sandbox/backend_select.h"
#include "sandbox/core/call_gate.h"
#include "sandbox/core/guest_client.h"
#include "sandbox/usage/meter.h"
#include "store/store.h"

struct manager;

/* While a sandbox stops, a later reason may replace an earlier one. */
enum stop_reason {
    STOP_NONE,
    STOP_QUIETLY, /* idle, or the server is closing: the next call starts it again */
    STOP_LIFETIME,
    STOP_KILL,
    STOP_DELETE,
};

enum origin {
    ORIGIN_STORE, /* it has run before */
    ORIGIN_NEW,
    ORIGIN_POOL, /* it is a spare until sandbox_adopt */
};

struct stop_watcher {
    void (*stopped)(struct stop_watcher *watcher);
    LIST_ENTRY(stop_watcher) link;
};

/* Something that lives no longer than a sandbox's processes do. */
struct attachment {
    void (*stopping)(struct attachment *attachment, const struct error *why); /* NULL if detached */
    LIST_ENTRY(attachment) link;
};

struct launch_watcher {
    void (*progress)(struct launch_watcher *watcher, const char *line); /* NULL if not watching */
    LIST_ENTRY(launch_watcher) link;
};

struct sandbox {
    struct manager *manager;
    const struct backend *backend;
    char id[ID_SIZE];
    json_t *record;
    struct stored stored; /* holds nothing once it has stopped */

    /* Its state */
    bool is_new;              /* if it cannot start, nothing of it is kept */
    bool is_spare, was_spare; /* of the pool */
    bool restarted;           /* it has run before, and no result has said so yet */
    bool is_described;        /* a result has said what it runs on */
    json_t *languages;        /* NULL until the agent has answered */
    unsigned setting_up;      /* unanswered "setup" requests, and a search of its mounts */
    bool filling;             /* calls wait: files are on their way in, or one call has its turn */
    bool frozen, paused;      /* a snapshot freezes it too, without a pause */
    struct admission admission;
    struct {
        char *text;        /* the result of a cancelled restore, which took effect all the same */
        const char *state; /* what that did to Python's variables */
    } unreported;

    /* Its launch */
    struct choice choice;
    bool is_launched;
    LIST_HEAD(, launch_watcher) launch_watchers;
    struct launch_spec spec;
    struct launch_report report;
    json_t *mounts, *dropped_mounts; /* the first owns the spec's */
    char *image, *verified_image;    /* as it was named; the spec has the second, if any */
    const struct backend *driver;    /* whose instance it is: its back end, or image_inspector */
    struct instance *instance;

    /* What lives as long as its processes */
    struct agent *agent;
    LIST_HEAD(, attachment) attachments;
    LIST_HEAD(, port) ports;
    size_t doors_tried, port_connections;
    struct browser *browser;
    struct stow *stow;
    struct daemons *daemons;
    struct mount_watch *mount_watch;
    struct egress egress;
    TAILQ_HEAD(, job) jobs;
    size_t job_count;

    /* Its use */
    size_t timed_jobs, holds; /* either keeps it from being idle */
    uint64_t started_ms, active_ms, marked_used_ms;
    unsigned idle_check_s;        /* how long the guest agent's answer has been awaited, or 0 */
    uint64_t background_activity; /* how often that answer was that it is busy */
    struct meter meter;
    bool is_over_quota;

    /* Its end */
    uv_timer_t timer; /* for idleness and the lifetime, and then for a stop that takes too long */
    enum stop_reason stop_reason;
    struct error farewell; /* for requests, once it is stopping */
    LIST_HEAD(, stop_watcher) stop_watchers;
    struct sandbox *successor; /* is launched when this one has stopped */
    bool stopped;

    TAILQ_ENTRY(sandbox) link;
    LIST_ENTRY(sandbox) bucket_link;
};

/* Takes over the stored folder and the choice. Requests can be made at once. */
struct sandbox *sandbox_start(struct manager *manager, const struct backend *backend,
                              struct stored *stored, enum origin origin, struct choice *choice);

/* Gives a spare the record of a new sandbox, which it then is. If that fails, it is ended. */
int sandbox_adopt(struct sandbox *spare, json_t *record, struct error *err);

/* Starts one again that is still stopping. */
struct sandbox *sandbox_start_after(struct sandbox *stopping);

/* An attachment is detached before it is told that the sandbox stops. Detaching twice is harmless.
 */
void sandbox_attach(struct sandbox *box, struct attachment *attachment,
                    void (*stopping)(struct attachment *, const struct error *));
void sandbox_detach(struct attachment *attachment);

/* A raw channel, which its owner releases by the time its attachment is told. After using one
 * outside its own events, flush. */
struct channel *sandbox_open_channel(struct sandbox *box, const char *op, json_t *args,
                                     struct error *err);
void sandbox_flush(struct sandbox *box);

/* Sends the guest agent a message that has no reply. Takes the reference. */
void sandbox_send_event(struct sandbox *box, json_t *event);

/* While it is held it is not idle, and its memory stays. */
void sandbox_hold(struct sandbox *box);
void sandbox_release(struct sandbox *box);

struct request *sandbox_request(struct sandbox *box, const struct request_spec *spec);

/* The watcher, if any, is called from the loop once no process is left. */
void sandbox_stop(struct sandbox *box, enum stop_reason reason, struct stop_watcher *watcher);

/* Stops a running one quietly, with `why` as the answer to what is asked of it. */
void sandbox_stop_for(struct sandbox *box, const struct error *why);

/* For when the agent is gone, cannot be trusted, or never came. */
void sandbox_stop_at_once(struct sandbox *box, const struct error *why);

/* A destroy_cb: its last instance has gone. */
void sandbox_on_destroyed(void *ctx);

/* Ends it without the agent's help, because of `what` the agent did. Sets `err`, if not NULL. */
void sandbox_condemn(struct sandbox *box, const char *what, struct error *err);

/* Enters an event of its life in the audit log. `reason` may be NULL. */
void sandbox_log(const struct sandbox *box, const char *event, const char *reason);

/* Its name, or else its id. */
const char *sandbox_label(const struct sandbox *box);

/* Fails with `expired` if the record says that its sandbox was ended. */
int sandbox_check_not_ended(const json_t *record, const char *id, struct error *err);

/* For one that is not running: saves that it was ended, or with STOP_NONE that it was not. */
void sandbox_record_ending(struct stored *stored, enum stop_reason reason);
