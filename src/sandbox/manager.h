/* The sandboxes of one server: finding, making and resuming them for a client. */
#pragma once

#include "audit/audit.h"
#include "policy/policy.h"
#include "sandbox/idle.h"
#include "sandbox/pool.h"
#include "sandbox/usage/metrics.h"
#include "sandbox/usage/quota.h"
#include "store/gc.h"
#include "store/record_sync.h"

#define MANAGER_BUCKETS 1024

enum validation {
    VALIDATE_OFF,
    VALIDATE_WARN,
    VALIDATE_BLOCK,
};

struct manager_options {
    const char *state_dir;
    struct offers offers;
    const char *min_isolation, *image; /* each may be NULL */
    struct backend_options host;       /* but for the state folder */
    uint64_t idle_timeout_ms, max_lifetime_ms;
    struct retention retention;
    size_t max_sandboxes, max_output, pool_size;
    struct limits limits; /* each sandbox's default and ceiling */
    bool no_standby, allow_gpu, pool_may_cost;
    const struct policy *policy;
    const char *expose_bind, *expose_host, *preload; /* each may be NULL */

    enum validation validation;
    unsigned skipped_rules;
    const struct redactor *redactor;
    enum audit_level audit_level;
    struct quotas quotas;
    bool is_brief; /* it serves one command, and no client */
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
    struct pool pool;
    struct cool_downs cool_downs;
    struct meters meters;
    struct accounts accounts;
    size_t principal_count;          /* who share it, if there are tokens */
    struct metrics *metrics;         /* NULL if nobody can ask for them */
    TAILQ_HEAD(, sandbox) sandboxes; /* newest first, so a successor is found first */
    LIST_HEAD(bucket, sandbox) by_id[MANAGER_BUCKETS];
    size_t running; /* with the pool's */
    bool closing;
};

/* Who is calling, and over which connection. */
struct client {
    struct manager *manager;
    const char *principal;
    const char *directory;    /* where it works; NULL if it has no default sandbox */
    char default_id[ID_SIZE]; /* empty until there is one */
    bool had_default;
    bool default_is_explicit; /* create_sandbox made it, so it is one conversation's own */
    json_t *used_ids;         /* a set: the sandboxes that it has started and not ended, or NULL */
    char *earlier_default;    /* a sandbox that the next result should offer to resume */
    struct listing *last_listing; /* of list_sandboxes, while any is under way */
    struct endpoint reached_at;   /* over HTTP, the Host of its latest request */
};

int manager_open(struct manager *manager, uv_loop_t *loop, const struct manager_options *options,
                 struct error *err);

/* Stops every sandbox. Once the loop has run out, call manager_free. */
void manager_close(struct manager *manager);
void manager_free(struct manager *manager);

/* `settings` may hold "name", "env", "idle_timeout_ms", "disk_mb", "memory_mb", "cpus", "gpu",
 * "mounts", "allow_hosts", "backend", "image" and "temporary". */
struct sandbox *manager_create(struct client *client, json_t *settings, struct error *err);

/* Finds a sandbox by id or name, and starts it if it has stopped. One that was killed is
 * `expired`, unless `revive` is set. */
struct sandbox *manager_resume(struct client *client, const char *id_or_name, bool revive,
                               struct error *err);

/* The default sandbox. If there is none, one is made or, without `may_create`, it is not found. It
 * fails if the caller could mean another sandbox. */
struct sandbox *manager_default(struct client *client, bool may_create, struct error *err);

/* Makes this the default sandbox, unless there is one. */
void manager_offer_default(struct client *client, const struct sandbox *box, bool is_explicit);

void manager_forget_client(struct client *client);

struct kill_result {
    char id[ID_SIZE];
    uint64_t retention_ms; /* of its files, unless they are deleted */
};

/* Ends a sandbox for good; NULL is the default one. Returns 1 if the watcher will be called, 0 if
 * no process had to be ended, and -1 on failure. */
int manager_kill(struct client *client, const char *id_or_name, bool delete_files,
                 struct stop_watcher *watcher, struct kill_result *result, struct error *err);

/* Deletes its files, wherever the back end has them. That may be NULL. */
void manager_discard(struct manager *manager, struct stored *stored, const struct backend *backend);

/* For a sandbox, as it starts and once it has stopped. */
void manager_add(struct sandbox *box);
void manager_remove(struct sandbox *box);

bool manager_owns(const struct client *client, const struct sandbox *box);

/* The client's sandbox with this id, if this server has it started or is still stopping it. */
struct sandbox *manager_find(const struct client *client, const char *id);

/* Whether a result must name the sandbox for the model to tell which one it is from. */
bool manager_has_others(const struct client *client, const struct sandbox *box);
