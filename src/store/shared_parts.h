/* The read-only directories that the children of a snapshot share (archive/system_layers.h). Each
 * is shared/PRINCIPAL/KEY, and never changes.
 *
 * A sandbox or a snapshot that uses one has an empty file for it in its own directory. A part that
 * nothing refers to any more is removed. */
#pragma once

#include "store/store.h"

/* The caller frees the path. */
char *shared_part_path(const struct store *store, const char *principal, const char *key);

/* Makes `user`, a sandbox's or a snapshot's directory, refer to the part. Returns -1 with errno,
 * which is ENOENT if there is no such part. */
int shared_part_use(const struct store *store, const char *principal, const char *key, int user);

/* Moves a directory to a temporary place among the parts. Returns a descriptor that keeps it there,
 * or -1 with errno. `id` is any unique word. */
int shared_part_stage(const struct store *store, const char *principal, const char *id, int dir,
                      const char *path);

/* Gives it its key, unless a part has that already. It lasts until the descriptor is closed. */
void shared_part_publish(const struct store *store, const char *principal, const char *id,
                         const char *key);

/* Moves the unused parts to the trash. It blocks. */
void shared_parts_sweep(const struct store *store);
