/* The warm pool: sandboxes that are started ahead of time, with their interpreters. A warm sandbox
 * belongs to nobody and runs no code until it is taken, and it never returns to the pool. */
#pragma once

#include "sandbox/core/sandbox.h"

/* Until the pool is opened, it stays empty. */
void pool_open(struct manager *manager);
void pool_close(struct manager *manager);

/* Returns a warm sandbox that can take these settings, on the backend `named` unless that is NULL.
 * Returns NULL if there is none. */
struct sandbox *pool_take(struct manager *manager, const struct sandbox_metadata *settings,
                          const struct backend *named);
