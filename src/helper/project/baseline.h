/* A baseline: for each file, the last version that the host and the sandbox had in common. It is
 * the log's first table, amended by one table for each apply, pull and undo. */
#pragma once

#include "helper/project/baseline_log.h"
#include "worktree/map.h"

struct baseline_entry {
    const struct file *file;
    /* The latest version that came from the user, or NULL if there never was one. */
    const struct file *users;
    const char *origin; /* its first path, if the sandbox has renamed it */
    bool was_applied;   /* some version of it was */
    bool is_replaced;   /* by a later entry */
};

struct baseline {
    uint64_t head; /* the offset of its last table */
    struct baseline_entry *entries;
    size_t count;
    struct map by_path;
};

/* A `head` of 0 means the first table. */
int baseline_load(struct baseline *baseline, struct log *log, uint64_t head);
void baseline_from_table(struct baseline *baseline, const struct table *table);

/* NULL if the path was never in the baseline. The entry's file may have been deleted since. */
static inline struct baseline_entry *baseline_find(const struct baseline *baseline,
                                                   const char *path)
{
    return map_get_text(&baseline->by_path, path);
}

/* The same as a file, which is absent if there is no entry. */
struct file baseline_file(const struct baseline *baseline, const char *path);

static inline bool baseline_entry_exists(const struct baseline_entry *entry)
{
    return entry && !entry->is_replaced && file_exists(entry->file);
}

/* Like git's index, this remembers the status that each file had when it was last found to match
 * the baseline, so that it need not be read again. It is only a cache. */
struct stamps {
    const struct baseline *baseline;
    struct stamp *list;
    bool has_changed;
};

void stamps_load(struct stamps *stamps, const struct baseline *baseline, int dir, const char *name);
void stamps_save(const struct stamps *stamps, int dir, const char *name);
bool stamps_match(const struct stamps *stamps, const struct baseline_entry *entry,
                  const struct file_status *status);
void stamps_set(struct stamps *stamps, const struct baseline_entry *entry,
                const struct file_status *status);
