/* Audit entries on their way to the database. Each writer appends JSON lines to a file of its own,
 * which is quick, needs no shared lock and survives SIGKILL. Any process may then collect them. */
#pragma once

#include "store/store.h"

#define SPOOL_VERSION 1

struct spool {
    const struct store *store;
    char writer[ID_SIZE];
    int fd; /* locked while more may be appended */
    unsigned file_count;
    size_t file_size;
};

void spool_init(struct spool *spool, const struct store *store);
int spool_append(struct spool *spool, const struct buffer *line, struct error *err);
void spool_close(struct spool *spool);

/* How many files there are, of any writer. */
size_t spool_count(const struct store *store);

/* One process collects at a time. This blocks until it has the lock, and returns a descriptor or
 * -1. */
int spool_lock(const struct store *store, struct error *err);
void spool_unlock(int *lock);

/* Passes each writer's new entries to `keep`, in order, and removes those that it has accepted.
 * After a crash, the last entries may be passed again. It blocks. */
typedef int spool_keep_fn(void *ctx, const char *writer, json_t *entries, struct error *err);
typedef int spool_flush_fn(void *ctx, struct error *err); /* makes what was kept durable */
int spool_drain(int lock, spool_keep_fn *keep, spool_flush_fn *flush, void *ctx, struct error *err);
