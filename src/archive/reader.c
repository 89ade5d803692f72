#include "archive/reader.h"

#include <endian.h>
#include <errno.h>

#include "base/text.h"

enum error_code known_error_code(uint64_t code)
{
    return code >= ERR_INVALID_ARGUMENT && code <= ERR_CONFLICT ? (enum error_code)code
                                                                : ERR_INTERNAL;
}

int reader_fail_as_damaged(struct tree_reader *reader)
{
    return fail(&reader->err, ERR_UNAVAILABLE, "The copy was interrupted or corrupted. Try again.");
}

int reader_fail_to_write(struct tree_reader *reader)
{
    const char *remedy = errno == EISDIR
                             ? " Give the full destination path, including the file name."
                         : errno == ENOTDIR ? " A file or a link is where a folder is needed."
                                            : "";
    return fail(&reader->err, error_code_for_errno(errno), "Cannot write %.300s%.300s: %m.%s",
                reader->shown_as, buffer_text(&reader->path), remedy);
}

static int read_record(struct tree_reader *reader)
{
    struct record *record = &reader->record;
    if (fread(record, sizeof *record, 1, reader->in) != 1)
        return reader_fail_as_damaged(reader);
    record->mode = be16toh(record->mode);
    record->modified = be64toh(record->modified);
    size_t length = record->payload_length = be32toh(record->payload_length);
    if (length > TREE_MAX_PAYLOAD ||
        fread(reader->name, 1, record->name_length, reader->in) != record->name_length ||
        fread(reader->payload, 1, length, reader->in) != length)
        return reader_fail_as_damaged(reader);
    reader->name[record->name_length] = reader->payload[length] = '\0';
    if (record->type == RECORD_ERROR)
        return fail(&reader->err, known_error_code(record->mode), "%.900s", reader->payload);

    uint64_t cost = length + (record->name_length ? TREE_ENTRY_COST : 0);
    if (cost > reader->room)
        return fail(&reader->err, ERR_LIMIT, TREE_LIMIT_MESSAGE, (int)(reader->limit / MIB));
    reader->room -= cost;
    return 0;
}

int reader_next(struct tree_reader *reader)
{
    reader->owner = TREE_NO_OWNER;
    if (read_record(reader) < 0)
        return -1;
    if (reader->record.type >= RECORD_HOLE && !reader->exact)
        return reader_fail_as_damaged(reader);
    if (reader->record.type != RECORD_OWNER)
        return 0;
    reader->owner = reader->record.modified;
    return read_record(reader);
}

int reader_next_part(struct tree_reader *reader)
{
    if (reader_next(reader) < 0)
        return -1;
    if (reader->record.type == RECORD_HOLE)
        return 1;
    if (reader->record.type != RECORD_BYTES || reader->record.name_length > 0)
        return reader_fail_as_damaged(reader);
    return reader->record.payload_length > 0;
}

int reader_each_entry(struct tree_reader *reader, int (*receive)(void *ctx, const char *name),
                      void *ctx)
{
    if (++reader->depth > TREE_MAX_DEPTH)
        return reader_fail_as_damaged(reader);
    size_t path_length = reader->path.length;
    while (reader_next(reader) == 0 && reader->record.type != RECORD_UP) {
        auto_free char *name = xstrdup(reader->name);
        if (!*name || strlen(name) != reader->record.name_length || strchr(name, '/') ||
            streq(name, ".") || streq(name, ".."))
            return fail(&reader->err, ERR_INVALID_ARGUMENT,
                        "It has an entry named '%s', which is not a valid file name.", name);
        buffer_printf(&reader->path, "/%s", name);
        if (receive(ctx, name) < 0)
            return -1;
        buffer_truncate(&reader->path, path_length);
    }
    reader->depth--;
    return reader->err.code ? -1 : 0;
}

struct timespec record_time(const struct record *record)
{
    int64_t time = (int64_t)record->modified, fraction = (time % NS_PER_S + NS_PER_S) % NS_PER_S;
    return (struct timespec){ time / NS_PER_S - (time % NS_PER_S < 0), fraction };
}
