/* Repeats the search of a sandbox's mounts in the thread pool: before a call, for what the host has
 * changed; after it, for what code has made; and on a timer, for guards that were lost meanwhile.
 * See backends/common/mounts/protection.h. */
#pragma once

#include "base/json.h"

struct sandbox;

/* These two go around a sandbox's life. The first needs the spec's mounts, and sets its
 * `protection`. `box->mount_watch` stays NULL if there is nothing to search. */
void mount_watch_open(struct sandbox *box);
void mount_watch_close(struct sandbox *box);

/* If true, the call must wait by sandbox_when_ready. */
bool mount_watch_before_call(struct sandbox *box);

/* Whether the sandbox was stopped for a lost guard. A call that has not begun can restart it. */
bool mount_watch_has_stopped(const struct sandbox *box);

bool mount_watch_is_active(const struct sandbox *box);

/* For an active one. Calls back later; hold the sandbox until then. */
void mount_watch_after_call(struct sandbox *box, void (*done)(void *ctx), void *ctx);

/* What no result has told yet, as [{kind, path, host_path}]. The caller owns it. */
json_t *mount_watch_take_news(struct sandbox *box);
