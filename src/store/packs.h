/* The data of snapshots. Each save writes one pack, a file that never changes, with whatever
 * earlier packs lack. A snapshot has a directory, packs/PRINCIPAL/ID, with a hard link to each pack
 * that it needs. So deleting one never affects another, and a pack's space is freed with its last
 * link.
 *
 * Whoever uses a directory holds a shared lock on it. It is removed once it is unlocked and no
 * manifest in snapshots/ names it. A fork's snapshot has no manifest there, so it lasts only as
 * long as the lock. */
#pragma once

#include "store/store.h"

#define PACKS "packs"

/* Makes a directory for a save, and locks it. `name` is the snapshot's, or NULL. Returns -1 with
 * errno. */
int packs_create(int dir, const char *path, const char *name);

/* Returns the locked directory, or -1 with errno. */
int packs_open(const struct store *store, const char *principal, const char *id);

/* Adds {PACK: SIZE} to `sizes` for each pack that is as it was saved. Returns the total size of all
 * the packs, and sets `is_touched` if any has been written to. Either pointer may be NULL. */
uint64_t packs_list(int dir, json_t *sizes, bool *is_touched);

/* Marks a new pack as complete. Returns -1 with errno. */
int packs_seal(int pack);

/* After damage was found: keeps later saves from relying on any of these packs. */
void packs_distrust(int dir);

/* Moves the directory to the trash, unless it is still needed. */
void packs_discard(const struct store *store, const char *principal, const char *id);

/* Does that for all of them. It blocks. */
void packs_sweep(const struct store *store);
