/* The sandboxes of one server: creates, finds, resumes and kills them for a principal. A principal
 * never sees another's. core/manager_data.h has the struct. */
#pragma once

#include "sandbox/core/sandbox.h"

int manager_open(struct manager *manager, uv_loop_t *loop, const struct manager_options *options,
                 struct error *err);

/* Stops every sandbox. Once the loop has run out, call manager_free. */
void manager_close(struct manager *manager);
void manager_free(struct manager *manager);

/* Applies new quotas and new rules of --allow-host, to running sandboxes too. */
void manager_reload(struct manager *manager, const struct quotas *quotas,
                    const struct host_rules *hosts);

/* Stops the sandboxes of a principal who has lost access. Returns how many. */
size_t manager_revoke(struct manager *manager, const char *principal);

/* The jobs that are running or queued, except in paused sandboxes. */
size_t manager_count_jobs(const struct manager *manager);

/* `settings` has what the caller asks for, where "backend" rules out any other. It is completed and
 * becomes the sandbox's metadata; the caller keeps its own reference. */
struct sandbox *manager_create(struct manager *manager, const char *principal,
                               struct sandbox_metadata *settings, struct error *err);

/* Finds a sandbox by id or name, and starts it if it has stopped. A sandbox that was killed fails
 * with `expired`, unless `revive` is set. */
struct sandbox *manager_resume(struct manager *manager, const char *principal,
                               const char *id_or_name, bool revive, struct error *err);

/* The same for the user or the garbage collector, who only look at its files. A sandbox that has
 * ended is started too, and stays ended. */
struct sandbox *manager_visit(struct manager *manager, const char *principal,
                              const char *id_or_name, struct error *err);

/* The sandbox with this id, if this server has it started or is still stopping it. */
struct sandbox *manager_find(struct manager *manager, const char *principal, const char *id);

struct kill_result {
    char id[ID_SIZE];
    uint64_t retention_ms;    /* of its files, unless they are deleted */
    struct sandbox *stopping; /* add a HOOK_STOPPED to this; NULL if it had no processes */
};

/* Ends a sandbox for good. The id is filled in even if it fails with `expired`. */
int manager_kill(struct manager *manager, const char *principal, const char *id_or_name,
                 bool delete_files, struct kill_result *result, struct error *err);

/* Removes what `backend` still has outside the state directory, such as a container or a volume,
 * for sandboxes that no longer need it. Returns how many things that was. It blocks. */
size_t manager_remove_orphans(const struct gc *gc, const struct backend *backend,
                              const struct backend_options *host);
