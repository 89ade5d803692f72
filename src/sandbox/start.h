/* Starts a sandbox: builds its struct, queues the guest agent's "setup" request, begins the launch,
 * and from then on routes the guest's events to the modules that handle them. */
#pragma once

#include "sandbox/core/sandbox.h"

struct backend_choice;

enum origin {
    ORIGIN_STORE, /* it has run before */
    ORIGIN_NEW,
    ORIGIN_POOL,     /* it is warm until sandbox_claim */
    ORIGIN_INTERNAL, /* like one for the pool, but it will run no code */
};

/* Takes over the directory and the choice. Requests can be made at once. */
struct sandbox *sandbox_start(struct manager *manager, const struct backend *backend,
                              struct sandbox_dir *dir, enum origin origin,
                              struct backend_choice *choice);

/* Starts a sandbox again that is still stopping. The launch waits for that stop. */
struct sandbox *sandbox_start_after(struct sandbox *stopping);

/* Gives a warm sandbox the metadata of a new one, which it then is. On failure it is deleted. */
int sandbox_claim(struct sandbox *warm, struct sandbox_metadata *metadata, struct error *err);

/* These two go around filling a new, temporary sandbox from a repository, a project or a snapshot.
 * Calls wait meanwhile. With an error, the sandbox is deleted. Without one, it is no longer
 * temporary. */
void sandbox_begin_filling(struct sandbox *box);
void sandbox_end_filling(struct sandbox *box, const struct error *err);

/* As sandbox_start, but the caller calls launch_start. */
struct sandbox *sandbox_prepare(struct manager *manager, const struct backend *backend,
                                struct sandbox_dir *dir, enum origin origin,
                                struct backend_choice *choice);

/* Starts a sandbox for the server's own work, in a directory from store_create_warm. Like one of
 * the warm pool, it has no record, and counts toward no limit. */
struct sandbox *sandbox_start_internal(struct manager *manager, const struct backend *backend,
                                       struct sandbox_dir *dir);
