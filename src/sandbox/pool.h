/* Sandboxes that are started ahead of time, with their interpreters. A spare belongs to nobody and
 * runs no code until it is taken, and never comes back. */
#pragma once

#include "sandbox/core/sandbox.h"

struct pool {
    struct manager *manager;
    TAILQ_HEAD(spares, spare) spares; /* oldest first */
    size_t count;
    uv_timer_t refill;
    bool is_open;
};

/* Until it is opened, it stays empty. */
void pool_open(struct pool *pool, struct manager *manager);
void pool_close(struct pool *pool);

/* Returns a spare that can become a sandbox with these settings, on `named` unless that is NULL;
 * or NULL. */
struct sandbox *pool_take(struct pool *pool, json_t *settings, const struct backend *named);
