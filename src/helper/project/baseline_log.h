/* The file that holds a project's baselines. docs/architecture.md has its format.
 *
 * It has file contents, and tables that list files. It is appended to, so a table's
 * offset names it for good, a torn write harms nothing that is in use, and sandboxes and snapshots
 * can share it through hard links.
 *
 * Contents that are only being compared go to a scratch file, and are copied to the log if a table
 * comes to list them. */
#pragma once

#include "helper/git/libgit2.h"
#include "helper/git/sha.h"
#include "worktree/worktree.h"

/* One version of a file. Its bytes are those in the working tree, with no conversion. */
struct file {
    const char *path;
    uint32_t mode;        /* MODE_ABSENT if there is no such file */
    bool is_applied;      /* it reached the baseline from the sandbox, and not from the user */
    bool is_renamed;      /* by the sandbox, from the file before it in its table */
    uint16_t permissions; /* on the host, for if it is moved or brought back; or 0 */
    git_oid id;           /* as a blob */
    uint64_t size, offset;
};

static inline bool file_exists(const struct file *file)
{
    return mode_has_content(file->mode);
}

static inline bool file_equal(const struct file *a, const struct file *b)
{
    if (!file_exists(a) || !file_exists(b))
        return file_exists(a) == file_exists(b);
    return a->mode == b->mode && git_oid_equal(&a->id, &b->id);
}

struct table {
    uint64_t parent; /* the offset of the table that this one amends, or 0 */
    struct file *files;
    size_t count;
    bool is_undone; /* see log_mark_undone */
};

struct log {
    struct appender {
        int fd;
        uint64_t written;
        struct buffer pending;
    } kept, scratch;
    bool is_new; /* contents go straight to the log */
    uint64_t first_table, limit;
    SHA_CTX sha;
    struct error *err; /* set by every function that fails */
};

/* `limit` bounds the scratch file, and a multiple of it the log. */
int log_open(struct log *log, int dir, bool is_new, uint64_t limit, struct error *err);

/* Adds the next chunk of a file whose size is set. The last one sets its id. */
int log_add(struct log *log, struct file *file, uint64_t offset, const char *bytes, size_t length);

/* Takes back the file that was added last. */
void log_drop(struct log *log, const struct file *file);

/* Both check the content against its id. */
int log_read(struct log *log, const struct file *file, worktree_sink *sink, void *ctx);
int log_load(struct log *log, const struct file *file, struct buffer *into);

int log_read_table(struct log *log, uint64_t offset, struct table *out);

/* Other sandboxes wait from log_begin until log_commit, which syncs the tables to disk. */
int log_begin(struct log *log);
int log_write_table(struct log *log, const struct table *table, uint64_t *offset);
int log_commit(struct log *log);

/* The one change that is made in place. Snapshots and other sandboxes may have this table in their
 * baseline, and must stop counting its files as applied. */
int log_mark_undone(struct log *log, uint64_t offset);

/* Completes a new log. Like the sandbox's own copy of the files, it is not synced. */
int log_write_first_table(struct log *log, const struct table *table);
