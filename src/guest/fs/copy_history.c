#include "guest/fs/copy_history.h"

#include <endian.h>
#include <stdio.h>
#include <sys/file.h>

#include "archive/checksum.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"
#include "wire/protocol.h"

/* An array of `struct stored_entry`, oldest first. The format's version is in its name. */
#define HISTORY_FILE "copies-1"
#define COMPACT_FROM_ENTRIES 4096
#define MAX_ENTRIES ((size_t)1 << 19) /* 8 MiB */
#define KEPT_ENTRIES 500000

/* Little-endian. */
struct stored_entry {
    uint64_t key, checksum;
};

struct known_entry {
    struct stored_entry stored;
    size_t position;
};

struct copy_history copy_history_open(const char *path, uint64_t host, const char *logs)
{
    auto_free char *home = path_resolve(GUEST_HOME), *workspace = path_resolve(GUEST_WORKSPACE);
    bool is_in_snapshots = path_is_within(path, home) || path_is_within(path, workspace);
    return (struct copy_history){ .directory = is_in_snapshots
                                                   ? xasprintf("%s/.local/state/sandpit", home)
                                                   : xasprintf("%s/.history", logs),
                                  .guest_top = checksum_path(0, path),
                                  .host_top = host };
}

/* A copy out counts only for the host path that it went to: saving a backup elsewhere does not make
 * it safe to copy the original back in. */
static uint64_t key_for(const struct copy_history *history, enum copy_direction direction,
                        const char *path)
{
    uint64_t key = direction == EXPORTED ? 0 : checksum_path(history->guest_top, path);
    if (direction != COPIED_IN) {
        uint64_t host = htole64(checksum_path(history->host_top, path));
        key = checksum_bytes(key, &host, sizeof host);
    }
    return htole64(key);
}

static int order_of(uint64_t a, uint64_t b)
{
    return a < b ? -1 : a > b;
}

static int by_key(const void *a, const void *b)
{
    const struct known_entry *first = a, *second = b;
    return order_of(first->stored.key, second->stored.key);
}

static int by_position(const void *a, const void *b)
{
    const struct known_entry *first = a, *second = b;
    return order_of(first->position, second->position);
}

static int by_key_then_position(const void *a, const void *b)
{
    return by_key(a, b) ?: by_position(a, b);
}

/* Fills `known` with the latest entry for each key, sorted by key. */
static void index_entries(const struct buffer *file, struct buffer *known)
{
    size_t count = file->length / sizeof(struct stored_entry);
    auto_free struct known_entry *all = xmalloc((count + 1) * sizeof *all);
    for (size_t i = 0; i < count; i++) {
        memcpy(&all[i].stored, file->data + i * sizeof all->stored, sizeof all->stored);
        all[i].position = i;
    }
    qsort(all, count, sizeof *all, by_key_then_position);
    for (size_t i = 0; i < count; i++)
        if (i + 1 == count || by_key(&all[i], &all[i + 1]) != 0)
            buffer_append(known, &all[i], sizeof *all);
}

static void read_history(const struct copy_history *history, struct buffer *file)
{
    auto_free char *path = xasprintf("%s/" HISTORY_FILE, history->directory);
    if (read_file_at(AT_FDCWD, path, MAX_ENTRIES * sizeof(struct stored_entry), file) < 0)
        buffer_clear(file); /* a part could hold outdated entries without their successors */
}

static const struct known_entry *find_entry(struct copy_history *history,
                                            enum copy_direction direction, const char *path)
{
    if (!history->is_loaded) {
        auto_buffer struct buffer file = { 0 };
        read_history(history, &file);
        index_entries(&file, &history->known);
        history->is_loaded = true;
    }
    struct known_entry wanted = { .stored.key = key_for(history, direction, path) };
    return bsearch(&wanted, buffer_text(&history->known), history->known.length / sizeof wanted,
                   sizeof wanted, by_key);
}

uint64_t copy_history_last(struct copy_history *history, enum copy_direction direction,
                           const char *path)
{
    const struct known_entry *entry = find_entry(history, direction, path);
    return entry ? le64toh(entry->stored.checksum) : 0;
}

uint64_t copy_history_find(struct copy_history *history, const char *path)
{
    const struct known_entry *in = find_entry(history, COPIED_IN, path);
    const struct known_entry *out = find_entry(history, COPIED_OUT, path);
    const struct known_entry *latest = out && (!in || out->position > in->position) ? out : in;
    return latest ? le64toh(latest->stored.checksum) : 0;
}

void copy_history_add(struct copy_history *history, enum copy_direction direction, const char *path,
                      uint64_t checksum)
{
    struct stored_entry entry = { key_for(history, direction, path), htole64(checksum) };
    buffer_append(&history->added, &entry, sizeof entry);
}

/* Writes the history anew, with the added entries and without the superseded and the oldest. */
static int compact(const struct copy_history *history, int dir)
{
    auto_buffer struct buffer file = { 0 }, known = { 0 };
    read_history(history, &file);
    buffer_truncate(&file, file.length - file.length % sizeof(struct stored_entry));
    buffer_append(&file, history->added.data, history->added.length);
    index_entries(&file, &known);

    struct known_entry *entries = (void *)buffer_text(&known);
    size_t count = known.length / sizeof *entries;
    qsort(entries, count, sizeof *entries, by_position);
    buffer_clear(&file);
    for (size_t i = count - MIN(count, KEPT_ENTRIES); i < count; i++)
        buffer_append(&file, &entries[i].stored, sizeof entries->stored);

    unlinkat(dir, HISTORY_FILE ".new", 0);
    auto_fd int fd =
        openat(dir, HISTORY_FILE ".new", O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || write_all(fd, file.data, file.length) < 0 || fsync(fd) < 0)
        return -1;
    return renameat(dir, HISTORY_FILE ".new", dir, HISTORY_FILE);
}

/* The file is compacted each time that it doubles, so a small copy usually only appends. */
static bool needs_compacting(size_t old_count, size_t new_count)
{
    size_t threshold = COMPACT_FROM_ENTRIES;
    while (threshold <= old_count && threshold < MAX_ENTRIES)
        threshold *= 2;
    return new_count >= (old_count > 0 ? threshold : MAX_ENTRIES);
}

static int save(const struct copy_history *history)
{
    auto_fd int dir = make_directories(history->directory, 0700) < 0
                          ? -1
                          : open(history->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (dir < 0)
        return -1;
    flock(dir, LOCK_EX); /* against other copies */
    auto_fd int fd = openat(dir, HISTORY_FILE, O_WRONLY | O_CREAT | O_NONBLOCK | O_CLOEXEC, 0600);
    off_t size = fd < 0 ? -1 : lseek(fd, 0, SEEK_END);
    if (size < 0)
        return -1;

    size_t count = (size_t)size / sizeof(struct stored_entry);
    if (needs_compacting(count, count + history->added.length / sizeof(struct stored_entry)))
        return compact(history, dir);
    /* Over the half of an entry that a full disk may have left. */
    if (lseek(fd, (off_t)(count * sizeof(struct stored_entry)), SEEK_SET) < 0)
        return -1;
    return write_all(fd, history->added.data, history->added.length);
}

void copy_history_save(struct copy_history *history)
{
    if (history->added.length > 0 && save(history) < 0)
        log_line("cannot record a copy in %s: %m", history->directory);
    buffer_clear(&history->added);
}
