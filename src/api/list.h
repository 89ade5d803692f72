/* Listing a principal's sandboxes and snapshots. It starts no sandbox and wakes none. */
#pragma once

#include "api/core/operation.h"
#include "store/metadata.h"

struct listed_job {
    const char *id, *language;
    const char *first_line; /* of its code */
    bool is_queued, background;
};

struct listed_port {
    uint16_t port;
    char *url;
};

struct listed_sandbox {
    const char *id, *backend;
    const char *name; /* or NULL */
    const struct project_record *project;
    json_t *labels; /* or NULL */
    const struct sandbox_metadata *metadata;
    enum listed_state {
        LISTED_RUNNING,
        LISTED_PAUSED,
        LISTED_STOPPED,
        LISTED_ENDED,     /* killed or past its lifetime, so only api_create brings it back */
        LISTED_ELSEWHERE, /* another server is running it */
    } state;
    bool is_default;
    uint64_t idle_ms;
    bool files_expire;
    uint64_t expires_in_ms;
    struct usage_totals usage;

    /* The rest is set only for a sandbox that is running or paused. */
    size_t job_count;
    struct listed_job *jobs;
    struct process_list *daemons; /* the processes that finished jobs have left running */
    size_t port_count;
    struct listed_port *ports;
};

struct listed_snapshot {
    const char *name;
    uint64_t bytes;
    const char *sandbox_id; /* NULL if the snapshot cannot be read */
    uint64_t created_at;
};

struct list_result {
    /* Those that are running or paused come first, then the rest by their last use. */
    struct listed_sandbox *sandboxes;
    size_t sandbox_count, running_count;
    struct listed_snapshot *snapshots;
    size_t snapshot_count;
};

/* It cannot fail. */
typedef void api_list_cb(void *ctx, const struct list_result *result);
void api_list(struct operation *op, api_list_cb *done, void *ctx);
