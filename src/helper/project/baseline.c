#include "helper/project/baseline.h"

#include "archive/checksum.h"
#include "base/memory.h"
#include "os/fd.h"

/* The ctime stands apart from the checksum, which code could match by choosing the mtime. */
struct stamp {
    uint64_t ctime_ns, checksum;
};

static void add_table(struct baseline *baseline, const struct table *table)
{
    for (const struct file *file = table->files; file < table->files + table->count; file++) {
        struct baseline_entry *entry = &baseline->entries[baseline->count++];
        struct baseline_entry *old = table->parent ? baseline_find(baseline, file->path) : NULL;
        *entry = old ? *old : (struct baseline_entry){ 0 };
        entry->file = file;
        if (file->is_applied)
            entry->was_applied = true;
        else
            entry->users = file;
        if (file->is_renamed && file > table->files) {
            const struct baseline_entry *source = entry - 1;
            entry->users = source->users;
            entry->origin = source->origin ?: source->file->path;
        }
        if (old)
            old->is_replaced = true;
        map_put_text(&baseline->by_path, file->path, entry);
    }
}

static void start(struct baseline *baseline, uint64_t head, size_t count)
{
    *baseline = (struct baseline){ head, xmalloc((count + 1) * sizeof *baseline->entries) };
    map_reserve(&baseline->by_path, count);
}

void baseline_from_table(struct baseline *baseline, const struct table *table)
{
    start(baseline, 0, table->count);
    add_table(baseline, table);
}

int baseline_load(struct baseline *baseline, struct log *log, uint64_t head)
{
    auto_buffer struct buffer chain = { 0 };
    struct table table = { .parent = head ?: log->first_table };
    size_t count = 0;
    do {
        if (log_read_table(log, table.parent, &table) < 0)
            return -1;
        if (table.is_undone)
            continue;
        buffer_append(&chain, &table, sizeof table);
        count += table.count;
    } while (table.parent);

    start(baseline, head ?: log->first_table, count);
    for (size_t i = chain.length / sizeof table; i-- > 0;)
        add_table(baseline, (const struct table *)chain.data + i);
    return 0;
}

struct file baseline_file(const struct baseline *baseline, const char *path)
{
    const struct baseline_entry *entry = baseline_find(baseline, path);
    return entry ? *entry->file : (struct file){ .path = path };
}

/* Stamps are stored by the position of their entry, which a restore may give to another. So the
 * checksum covers the content's id too. */
static struct stamp stamp_of(const struct baseline_entry *entry, const struct file_status *status)
{
    uint64_t fields[] = {
        status->mode, status->size, status->inode, status->mtime_ns, entry->file->mode, 0, 0, 0
    };
    memcpy(&fields[5], &entry->file->id, OID_SIZE);
    return (struct stamp){ status->ctime_ns, checksum_bytes(0, fields, sizeof fields) };
}

void stamps_load(struct stamps *stamps, const struct baseline *baseline, int dir, const char *name)
{
    size_t size = baseline->count * sizeof *stamps->list;
    *stamps = (struct stamps){ baseline, xzalloc(size + 1), false };
    auto_fd int fd = openat(dir, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    (void)!read(fd, stamps->list, size);
}

void stamps_save(const struct stamps *stamps, int dir, const char *name)
{
    if (!stamps->has_changed)
        return;
    auto_fd int fd = openat(dir, name, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    write_all(fd, stamps->list, stamps->baseline->count * sizeof *stamps->list);
}

bool stamps_match(const struct stamps *stamps, const struct baseline_entry *entry,
                  const struct file_status *status)
{
    struct stamp stamp = stamp_of(entry, status);
    return memcmp(&stamps->list[entry - stamps->baseline->entries], &stamp, sizeof stamp) == 0;
}

void stamps_set(struct stamps *stamps, const struct baseline_entry *entry,
                const struct file_status *status)
{
    if (status->is_recent)
        return;
    stamps->list[entry - stamps->baseline->entries] = stamp_of(entry, status);
    stamps->has_changed = true;
}
