/* Lists the sandboxes in the state directory, whichever server runs them. */
#pragma once

#include "store/store.h"

struct store_entry {
    char id[ID_SIZE];
    struct sandbox_metadata *metadata; /* without `env`; NULL if the record cannot be read */
    uint64_t used_ms, idle_ms;         /* when it was last used, and how long ago that is */
    bool is_locked;
};

struct store_listing {
    struct store_entry *entries; /* the most recently used first */
    size_t count;
};

/* With a NULL principal it lists everyone's, also temporary and unreadable ones. It reads every
 * record, so call it off the loop. */
struct store_listing store_list(const struct store *store, const char *principal);
void store_listing_clear(struct store_listing *listing);
