/* The inside of a sandbox. Only src/sandbox may include this. */
#pragma once

#include "sandbox/core/sandbox.h"

/* The steps of a stop that belong to the layers above core/. */
struct stop_steps {
    /* Saves the metadata, with the usage so far. */
    void (*save)(struct sandbox *box);
    /* Copies the files out and calls `done`. Returns false if there is nothing to copy. */
    bool (*sync_files)(struct sandbox *box, void (*done)(struct sandbox *box));
    /* Has the backend end every process, and later calls sandbox_finish_stop. */
    void (*destroy)(struct sandbox *box);
    /* Frees those layers' members of the struct. */
    void (*clear)(struct sandbox *box);
};

/* A new sandbox's way down the list of enabled backends; see sandbox/backend_select.h. */
struct backend_choice {
    const struct backend *named; /* the only one that may be used, or NULL */
    unsigned tried;              /* a bit for each enabled backend */
    json_t *skipped;             /* NULL, or the reasons by backend, in order */
    bool all_are_denied;
};

/* See usage/meter.h. */
struct meter {
    struct usage_totals now;   /* of this launch, without the cost */
    struct usage_totals added; /* how much of that is in the metadata, the row and the quotas */
    struct usage_totals today; /* the figures of `row` */
    json_t *row;               /* today's entry in the audit log; NULL while the sandbox is warm */
    uint64_t began_ms, logged_ms, saved_ms;
    uint64_t unbilled_ms;         /* time suspended that has been taken off the cost so far */
    bool is_unlogged, is_unsaved; /* more than wall time has changed since the row, or the record */
};

/* See usage/measure.h. */
struct measurement {
    struct guest_measurement latest;
    uint64_t calls, cpu_ms; /* the meter's, at that time */
    bool is_stable;         /* nothing was running that could change it */
};

struct sandbox {
    struct manager *manager;
    char id[ID_SIZE];
    struct sandbox_metadata *metadata;
    struct sandbox_dir dir; /* released when the sandbox stops, or handed to its successor */
    TAILQ_ENTRY(sandbox) link;
    LIST_ENTRY(sandbox) bucket_link;

    /* Only sandbox_transition changes these two. */
    enum sandbox_state state;
    enum sandbox_state reached; /* how far its start got, up to SANDBOX_RUNNING */

    bool is_new;            /* if it cannot start, nothing of it is kept */
    bool is_warm, was_warm; /* it waits in the pool, or came from there */
    bool is_visited;        /* manager_visit started it, and no call has come since */
    bool is_frozen;         /* by a pause, or for a snapshot */
    struct call_gate gate;
    LIST_HEAD(, sandbox_hook) hooks[HOOK_KINDS];
    struct sandbox_hook internal_stopping; /* see sandbox_start_internal */
    struct sandbox_notices notices;

    /* sandbox/launch.c */
    const struct backend *backend;
    struct backend_choice choice;
    struct launch_spec spec;
    struct launch_report report;
    json_t *mounts, *dropped_mounts; /* the first owns the strings of the spec's mounts */
    char *image, *verified_image;    /* as it was named, and pinned to its signed digest */
    const struct backend *driver;    /* owns `instance`: the backend, or image_verifier */
    struct instance *instance;
    const char *progress;

    /* What lives as long as its processes */
    struct guest_client *guest; /* NULL once the stream is closed */
    struct guest_languages languages;
    bool has_had_job, has_missed_start_image;
    bool is_preparing_system;   /* the backend's make_writable is under way */
    bool has_writable_system;   /* the guest agent saves its changes before it exits */
    bool has_restored_system;   /* or is doing so */
    bool may_save_variables;    /* the stop allows for that, once */
    bool has_waited_for_others; /* its stop got more time, as other sandboxes were stopping too */
    bool is_saving_variables;   /* the guest agent has asked for more time to stop */
    char *system_notice;        /* owned; notices.from_backend may point to it */
    char *packages_notice;      /* owned; notices.from_backend may point to it */
    struct egress egress;
    TAILQ_HEAD(, job) jobs;
    size_t job_count;
    LIST_HEAD(, port) ports;
    size_t public_ports, next_public_slot, port_connections;
    struct browser *browser;
    struct file_sync *file_sync;
    struct snapshot *last_fork; /* kept open, so that the next fork can build on it */
    struct daemons *daemons;
    struct mount_watch *mount_watch;
    struct meter meter;
    struct measurement measurement;
    uint64_t disk_quota; /* the bytes that the guest agent was last told it may use, or 0 */
    struct timeline_writer timeline;

    /* core/idle.c */
    uv_timer_t timer;         /* for idleness and the lifetime, and then for the stop's deadline */
    size_t holds, timed_jobs; /* either keeps it from being idle */
    uint64_t started_ms, active_ms, marked_used_ms;
    unsigned idle_check_s;        /* how long the guest agent's answer has been awaited, or 0 */
    uint64_t background_activity; /* how often that answer was that it is busy */

    /* core/stop.c */
    const struct stop_steps *stop_steps;
    enum stop_reason stop_reason;
    struct error stop_error;
    struct sandbox *successor; /* is launched when this one has stopped */
};

/* Takes over the directory, and adds the sandbox to its manager's lists. */
struct sandbox *sandbox_new(struct manager *manager, struct sandbox_dir *dir);

/* Removes it from those lists. */
void sandbox_unlist(struct sandbox *box);

/* Frees what sandbox_new made, on a later turn of the loop. */
void sandbox_free(struct sandbox *box);

/* Returns whether the event changed the state. */
bool sandbox_transition(struct sandbox *box, enum sandbox_event event);

/* Removes and runs each hook of a kind that runs once. */
void sandbox_run_hooks(struct sandbox *box, enum sandbox_hook_kind kind);
void sandbox_report_progress(struct sandbox *box, const char *line);

static inline uint64_t sandbox_now_ms(const struct sandbox *box)
{
    return uv_now(box->manager->loop);
}
