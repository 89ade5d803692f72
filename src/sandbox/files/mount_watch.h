/* Rescans a sandbox's mounts on the thread pool: before a call, for changes by the host; after it,
 * for what the code has created; and on a timer, for guards that were lost meanwhile. See
 * backends/common/mounts/protection.h. */
#pragma once

#include "base/json.h"

struct sandbox;

/* Call these before the launch, and when the sandbox is freed. mount_watch_open reads the spec's
 * mounts and sets its `protection`. `box->mount_watch` stays NULL if there are no mounts. */
void mount_watch_open(struct sandbox *box);
void mount_watch_close(struct sandbox *box);

/* Starts a check if one is needed. If it returns true, the call must wait with
 * sandbox_when_ready. */
bool mount_watch_before_call(struct sandbox *box);

/* Whether the sandbox was stopped for a lost guard. A call that has not begun can restart it. */
bool mount_watch_has_stopped(const struct sandbox *box);

bool mount_watch_is_active(const struct sandbox *box);

/* Only if mount_watch_is_active. Calls back after a check; hold the sandbox until then. */
void mount_watch_after_call(struct sandbox *box, void (*done)(void *ctx), void *ctx);

/* Returns the findings that no result has reported yet, as [{kind, path, host_path}]. The caller
 * owns the array. */
json_t *mount_watch_take_findings(struct sandbox *box);
