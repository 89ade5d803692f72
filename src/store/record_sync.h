/* Flushes saved sandbox records to disk on the thread pool, so that no call waits for fsync. */
#pragma once

#include <uv.h>

#include "store/store.h"

struct record_sync {
    struct store_observer observer;
    const struct store *store;
    uv_timer_t delay;
    uv_work_t work;
    json_t *pending, *batch; /* sets of ids; the thread pool has `batch`, unless that is NULL */
};

/* From now on it flushes every record that is saved in the store. */
void record_sync_start(struct record_sync *sync, uv_loop_t *loop, struct store *store);

/* Pending and later flushes start without delay, and keep the loop running until they are done. */
void record_sync_close(struct record_sync *sync);
