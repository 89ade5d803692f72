/* --quota-disk: the disk space of all of a principal's sandboxes and snapshots.
 *
 * A refresh asks the principal's running sandboxes for their sizes, and measures what is stored if
 * that may have changed. Each running sandbox then gets, as its disk limit, whatever the rest leave
 * of the quota. So the guest agent's own enforcement applies, and code can always delete files.
 * There is a refresh before each call, and about once a second while a sandbox is busy. Sandboxes
 * that write at the same time can overshoot the quota until the next one. */
#pragma once

#include "sandbox/core/sandbox.h"

/* Calls `done` from the loop, in the order of the calls. Returns false, and calls nothing, if there
 * is no quota. */
bool disk_quota_refresh(struct manager *manager, const char *principal, void (*done)(void *ctx),
                        void *ctx);

/* Call it when a sandbox has been active, or the quota has changed. */
void disk_quota_watch(struct sandbox *box);

/* Call it when a snapshot or a stopped sandbox has appeared or gone. */
void disk_quota_invalidate(struct manager *manager, const char *principal);

/* Tells the guest agent its share, as of the last refresh. */
void disk_quota_apply(struct sandbox *box);

/* The sandbox's disk limit in MB if the quota sets it, and otherwise 0. */
uint64_t disk_quota_share_mb(const struct sandbox *box);

/* Fails unless more than `bytes` of the quota were free at the last refresh. */
int disk_quota_require(struct manager *manager, const char *principal, uint64_t bytes,
                       struct error *err);

void disk_quotas_clear(struct manager *manager);
