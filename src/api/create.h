/* Creating a sandbox, or resuming one by name, and describing it. */
#pragma once

#include "api/core/operation.h"
#include "backends/backend.h"
#include "sandbox/snapshot_fill.h"
#include "wire/guest_events.h"

struct host_rules;

/* A member that is 0 or NULL gets the server's default. */
struct create_request {
    const char
        *name; /* if a sandbox has this name or id, it is resumed, except with from_snapshot */
    const char *backend, *image, *gpu;
    const char *repo, *ref; /* to clone into the workspace */
    const char *from_snapshot;
    const char *project;  /* a host directory, or "none" to decline the server's own */
    json_t *env, *labels; /* objects of strings */
    size_t mount_count;
    const struct mount_request {
        const char *host_path;
        const char *path; /* NULL for one in the workspace */
        bool writable;
    } * mounts;
    size_t host_count;
    const char *const *allow_hosts; /* narrows the server's; NULL leaves them as they are */
    uint64_t memory_mb, disk_mb;
    double cpus, idle_timeout_s;
    json_t *e2b; /* see struct sandbox_metadata, as for the next two */
    uint64_t deadline_ms;
    bool pauses_at_deadline;
    bool temporary; /* it is deleted when it stops; only for an empty one */
};

struct sandbox_info {
    const char *id;
    const char *name, *image;     /* each may be NULL */
    bool keeps_system_after_sudo; /* before that, its root is thrown away at a stop */
    const char *isolation;
    const struct project_record *project;
    struct launch_info launch;
    const struct guest_languages *languages;
    uint64_t idle_timeout_ms, max_lifetime_ms, retention_ms;

    const struct host_rules *allowed_hosts;
    bool is_transparent; /* programs that ignore the proxy variables can connect too */
    size_t mount_count;
    const struct mount *mounts;

    struct limits limits; /* `cpus` is the effective number, never 0 */
    const char *memory_enforced_by, *cpus_enforced_by, *pids_enforced_by;
    const struct inherited_limit *rlimits; /* one for each of rlimit_names */
    bool has_gpu;
};

struct create_result {
    struct sandbox_info sandbox;
    bool resumed;
    const struct clone_report *clone;        /* NULL unless `repo` was cloned */
    const struct snapshot_fill_result *fill; /* NULL unless it was made from a snapshot */
    bool clone_skipped_files;                /* as when a mount is in their place */
};

/* Attaches the sandbox to the operation, and calls back once it is ready and has its files. If they
 * cannot be cloned or restored, nothing of the sandbox is kept. */
typedef void api_create_cb(void *ctx, const struct create_result *result, const struct error *err);
void api_create(struct operation *op, const struct create_request *request, api_create_cb *done,
                void *ctx);

/* Describes the attached sandbox, and borrows from it. */
void api_describe(const struct operation *op, struct sandbox_info *out);
