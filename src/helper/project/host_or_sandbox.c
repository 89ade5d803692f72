#include "helper/project/host_or_sandbox.h"

#include <limits.h>

#include "base/text.h"

void side_send_verb(struct side *side, enum message_type verb)
{
    message_send_text(side->out, verb, NULL, "");
    fflush(side->out);
}

int side_receive(struct side *side, const struct message **message)
{
    static struct message received;
    *message = &received;
    return message_receive(side->in, &received, side->log->err);
}

static void send_request(struct side *side, const char *const *paths, size_t count,
                         enum message_type verb)
{
    if (side->is_host || count == 0)
        return;
    for (size_t i = 0; i < count; i++)
        message_send_text(side->out, MESSAGE_ITEM, NULL, paths[i]);
    side_send_verb(side, verb);
}

static int fail_unless_failed(struct side *side, int type)
{
    return type < 0 ? -1 : message_fail_as_damaged(side->log->err);
}

/* Listing */

struct listing {
    side_entry_fn *found;
    void *ctx;
    size_t directory;
};

static void on_entry(void *ctx, const char *name, const struct file_status *status)
{
    const struct listing *listing = ctx;
    listing->found(listing->ctx, listing->directory, name, status);
}

static bool is_valid_name(const struct message *message)
{
    const char *name = message->text;
    size_t length = strcspn(name, "/");
    return length > 0 && length <= NAME_MAX && length == message->header.length &&
           !streq(name, ".") && !streq(name, "..");
}

static int receive_listing(struct side *side, struct listing *listing, uint32_t *mode)
{
    const struct message *message;
    int type;
    while ((type = side_receive(side, &message)) == MESSAGE_ITEM && is_valid_name(message) &&
           !side->log->err->code)
        on_entry(listing, message->text, &message->header.status);
    if (side->log->err->code)
        return -1;
    *mode = message->header.status.mode;
    return type == MESSAGE_END ? 0 : fail_unless_failed(side, type);
}

int side_list(struct side *side, const char *const *directories, size_t count, side_entry_fn *found,
              void *ctx)
{
    send_request(side, directories, count, MESSAGE_LIST);
    for (size_t i = 0; i < count && !side->log->err->code; i++) {
        struct listing listing = { found, ctx, i };
        struct file_status own = { 0 };
        if (side->is_host)
            own.mode = worktree_list(&side->tree, directories[i], on_entry, &listing);
        else if (receive_listing(side, &listing, &own.mode) < 0)
            return -1;
        found(ctx, i, NULL, &own);
    }
    return side->log->err->code ? -1 : 0;
}

/* Reading */

struct reading {
    struct log *log;
    struct file file;
    struct file_status status;
};

static int on_chunk(void *ctx, uint64_t offset, const char *bytes, size_t length)
{
    struct reading *reading = ctx;
    reading->file.size = reading->status.size;
    return log_add(reading->log, &reading->file, offset, bytes, length);
}

static bool is_valid_chunk(const struct message *message, const struct file_status *status,
                           uint64_t offset)
{
    uint64_t length = message->header.length;
    if (status->mode == MODE_LINK)
        return length > 0 && length < PATH_MAX && length == status->size &&
               length == strlen(message->text);
    return mode_is_regular(status->mode) && length <= status->size - offset &&
           (length > 0 || status->size == 0);
}

static int receive_file(struct side *side, struct reading *reading)
{
    const struct message *message;
    int type = side_receive(side, &message);
    uint64_t offset = 0;
    reading->status = message->header.status;
    if (type == MESSAGE_END && !mode_has_content(reading->status.mode))
        return 0;
    do {
        if (type != MESSAGE_DATA || !is_valid_chunk(message, &reading->status, offset))
            return fail_unless_failed(side, type);
        if (on_chunk(reading, offset, message->text, message->header.length) < 0)
            return -1;
        offset += message->header.length;
        type = side_receive(side, &message);
    } while (offset < reading->status.size);
    return type == MESSAGE_END ? 0 : fail_unless_failed(side, type);
}

int side_read(struct side *side, const char *const *paths, size_t count, side_file_fn *done,
              void *ctx)
{
    send_request(side, paths, count, MESSAGE_READ);
    for (size_t i = 0; i < count; i++) {
        struct reading reading = { side->log, .file.path = paths[i] };
        if ((side->is_host ? worktree_read(&side->tree, paths[i], &reading.status, on_chunk,
                                           &reading, side->log->err)
                           : receive_file(side, &reading)) < 0)
            return -1;
        reading.file.mode = mode_has_content(reading.status.mode) ? reading.status.mode : 0;
        if (side->is_host && mode_is_regular(reading.file.mode))
            reading.file.permissions = reading.status.permissions;
        done(ctx, i, &reading.file, &reading.status);
    }
    return 0;
}
