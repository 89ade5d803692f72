#include "audit/spool.h"

#include <stdio.h>
#include <sys/file.h>

#include "base/memory.h"
#include "os/fd.h"

#define DIRECTORY "spool"
/* The version, and how many bytes of the file have been collected. */
#define HEADER "sandpit spool %4u %12zu\n"
#define HEADER_START "sandpit spool "
#define HEADER_SIZE 32
#define FULL_SIZE MIB
#define MAX_SIZE (8 * MIB)
#define TIMEOUT_MS 8000
#define RETRY_MS 2

static int write_header(int fd, size_t collected)
{
    char header[2 * HEADER_SIZE];
    snprintf(header, sizeof header, HEADER, SPOOL_VERSION, collected);
    return lseek(fd, 0, SEEK_SET) < 0 ? -1 : write_all(fd, header, HEADER_SIZE);
}

/* Returns the offset of the first uncollected byte, or 0 if the file is of another version or has
 * no header yet. */
static size_t read_header(int fd)
{
    char header[HEADER_SIZE + 1] = "", *rest;
    if (read(fd, header, HEADER_SIZE) != HEADER_SIZE || !starts_with(header, HEADER_START) ||
        strtoul(header + strlen(HEADER_START), &rest, 10) != SPOOL_VERSION)
        return 0;
    return strtoul(rest, NULL, 10);
}

void spool_init(struct spool *spool, const struct store *store)
{
    *spool = (struct spool){ .store = store, .fd = -1 };
    id_generate(spool->writer, "");
}

static int start_file(struct spool *spool)
{
    auto_free char *path = xasprintf(DIRECTORY "/%s-%010u", spool->writer, spool->file_count++);
    auto_fd int fd =
        openat(spool->store->root, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return -1;
    if (flock(fd, LOCK_EX | LOCK_NB) < 0 || write_header(fd, HEADER_SIZE) < 0) {
        unlinkat(spool->store->root, path, 0);
        return -1;
    }
    spool->fd = take_fd(&fd);
    spool->file_size = 0;
    return 0;
}

int spool_append(struct spool *spool, const struct buffer *line, struct error *err)
{
    if ((spool->fd < 0 && start_file(spool) < 0) ||
        write_all(spool->fd, line->data, line->length) < 0) {
        closep(&spool->fd); /* nothing may follow half a line */
        return store_fail(err, "write the audit log");
    }
    spool->file_size += line->length;
    if (spool->file_size >= FULL_SIZE)
        closep(&spool->fd);
    return 0;
}

void spool_close(struct spool *spool)
{
    closep(&spool->fd);
}

size_t spool_count(const struct store *store)
{
    return store_count_entries(store, DIRECTORY);
}

/* Returns the length of the complete lines. */
static size_t parse_lines(const struct buffer *text, json_t *entries)
{
    const char *start = buffer_text(text), *at = start, *end = start + text->length;
    for (const char *newline; (newline = memchr(at, '\n', (size_t)(end - at))); at = newline + 1)
        json_array_append_new(entries, json_parse_object(at, (size_t)(newline - at)));
    return (size_t)(at - start);
}

/* Returns 1 if the writer has finished with the file, so that it can be deleted. */
static int drain_file(int directory, const char *name, spool_keep_fn *keep, void *ctx,
                      struct error *err)
{
    auto_fd int fd = openat(directory, name, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
    size_t collected = read_header(fd);
    if (collected == 0)
        return 0;
    bool is_finished = flock(fd, LOCK_EX | LOCK_NB) == 0;
    auto_buffer struct buffer text = { 0 };
    if (lseek(fd, (off_t)collected, SEEK_SET) < 0 || read_all(fd, MAX_SIZE, &text) < 0)
        return store_fail(err, "read the audit log's spool");

    json_auto_t *entries = json_array();
    auto_free char *writer = xstrndup(name, strcspn(name, "-"));
    size_t length = parse_lines(&text, entries);
    if (length > 0 && keep(ctx, writer, entries, err) < 0)
        return -1;
    if (!is_finished && length > 0 && write_header(fd, collected + length) < 0)
        return store_fail(err, "clear the audit log's spool");
    return is_finished;
}

int spool_lock(const struct store *store, struct error *err)
{
    auto_fd int directory = openat(store->root, DIRECTORY, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0)
        return store_fail(err, "open the audit log's spool");
    for (int waited = 0; flock(directory, LOCK_EX | LOCK_NB) < 0; waited += RETRY_MS) {
        if (waited >= TIMEOUT_MS)
            return fail(
                err, ERR_UNAVAILABLE,
                "Another sandpit keeps the audit log locked. If it is suspended, resume it.");
        usleep(RETRY_MS * 1000);
    }
    return take_fd(&directory);
}

void spool_unlock(int *lock)
{
    flock(*lock, LOCK_UN); /* a sandbox that is being launched may have a copy of it */
    closep(lock);
}

int spool_drain(int lock, spool_keep_fn *keep, spool_flush_fn *flush, void *ctx, struct error *err)
{
    struct dirent **names = NULL;
    json_auto_t *finished = json_array();
    int result = 0, count = scandirat(lock, ".", &names, NULL, alphasort);
    for (int i = 0; i < count; free(names[i++]))
        if (result >= 0 && (result = drain_file(lock, names[i]->d_name, keep, ctx, err)) > 0)
            json_array_append_new(finished, json_string_nocheck(names[i]->d_name));
    free(names);

    /* An old spool file has reached the disk, so its entries must be durable in the database before
     * it is deleted. */
    if (json_array_size(finished) > 0 && flush(ctx, err) < 0)
        return -1;
    for (size_t i = 0; i < json_array_size(finished); i++)
        if (unlinkat(lock, json_string_value(json_array_get(finished, i)), 0) < 0)
            return store_fail(err, "clear the audit log's spool");
    return MIN(result, 0);
}
