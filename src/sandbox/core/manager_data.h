/* The settings and services that all sandboxes of one server share. sandbox/manager.h has the
 * functions. */
#pragma once

#include <sys/queue.h>

#include "audit/audit.h"
#include "backends/backend.h"
#include "policy/policy.h"
#include "store/gc.h"
#include "store/record_sync.h"

#define MAX_ENABLED_BACKENDS 16
#define MANAGER_BUCKETS 1024

/* What --backend lists, in the order of fallback. */
struct enabled_backends {
    struct enabled_backend {
        const struct backend *backend;
        struct prices prices;
    } list[MAX_ENABLED_BACKENDS];
    size_t count;
};

/* NULL if the operator has not enabled it. */
static inline const struct enabled_backend *
enabled_backends_find(const struct enabled_backends *enabled, const struct backend *backend)
{
    for (size_t i = 0; i < enabled->count; i++)
        if (enabled->list[i].backend == backend)
            return &enabled->list[i];
    return NULL;
}

/* Per principal. Each is 0 for no limit. */
struct quotas {
    size_t calls_a_minute, sandboxes;
    uint64_t cpu_ms_a_day, disk_mb;
    double spend_a_day;
};

enum validation {
    VALIDATE_OFF,
    VALIDATE_WARN,
    VALIDATE_BLOCK,
};

struct manager_options {
    const char *state_dir;
    struct enabled_backends backends;
    const char *min_isolation, *image; /* each may be NULL */
    struct backend_options host;       /* manager_open adds the state directory */
    uint64_t idle_timeout_ms, max_lifetime_ms;
    struct retention retention;
    size_t max_sandboxes, max_output, pool_size;
    struct limits limits; /* each sandbox's default and ceiling */
    bool no_standby, allow_gpu;
    bool pool_may_cost; /* --pool was given, so warm sandboxes may run on a provider that charges */
    struct policy *policy;                           /* only manager_reload changes it */
    const char *expose_bind, *expose_host, *preload; /* each may be NULL */

    enum validation validation;
    unsigned skipped_rules;
    const struct redactor *redactor;
    enum audit_level audit_level;
    struct quotas quotas;
    bool may_reload; /* so daily quotas may be set later */
    bool serves_e2b; /* so any sandbox in the pool may become one of that API */
    bool asks;       /* a user's answer may allow a host or an apply */
    uint64_t ask_timeout_ms;
    bool is_brief; /* the manager serves one command line, and no client */
};

struct manager {
    uv_loop_t *loop;
    struct manager_options options;
    struct store store;
    struct backend_options host;
    struct gc gc;
    struct record_sync record_sync;
    struct audit audit;
    struct ca_store *trust;
    json_t *principal_grants; /* see struct egress_owner */
    size_t principal_count;   /* how many share the server, if it has tokens */
    struct metrics *metrics;  /* NULL if nobody can ask for them */
    bool closing;

    /* The rest belongs to src/sandbox. */
    TAILQ_HEAD(, sandbox) sandboxes; /* newest first, so a successor is found first */
    LIST_HEAD(sandbox_bucket, sandbox) by_id[MANAGER_BUCKETS];
    size_t live_count, warm_count; /* the first includes the second */
    size_t internal_count;         /* and these, which do the server's own work */
    struct pool *pool;             /* NULL unless it is open */
    bool is_visiting;              /* project_expiry.c has a sandbox started */

    /* The language that the latest new sandbox used first, which the next one starts ahead. */
    char first_language[16];

    struct start_images {
        void (*missed)(struct sandbox *box); /* for the guest's event */
        struct maker *maker;                 /* NULL unless an image is being made */
        json_t *tried; /* has a flag for each principal that has had a maker */
        uint64_t misses, next_ms;
    } start_images;

    /* Each enabled backend's last failure, after which others are tried first for a while. */
    struct backoff {
        uint64_t until_ms;
        struct error why;
    } backoffs[MAX_ENABLED_BACKENDS];

    uv_timer_t meter_timer;
    uint64_t usage_rows; /* made so far, which numbers them */
    LIST_HEAD(, quota_account) quota_accounts;
    LIST_HEAD(, disk_account) disk_accounts;
};

/* How many sandboxes count toward --max-sandboxes. */
static inline size_t manager_running_count(const struct manager *manager)
{
    return manager->live_count - manager->warm_count - manager->internal_count;
}
