#include "worktree/message.h"

#include <string.h>

#include "archive/reader.h"

void message_send(FILE *out, enum message_type type, const struct file_status *status,
                  const char *bytes, size_t length)
{
    struct message_header header = { .type = type, .length = (uint32_t)length };
    if (status)
        header.status = *status;
    fwrite(&header, sizeof header, 1, out);
    fwrite(bytes, 1, length, out);
}

void message_send_text(FILE *out, enum message_type type, const struct file_status *status,
                       const char *text)
{
    message_send(out, type, status, text, strlen(text));
}

void message_send_error(FILE *out, const struct error *err)
{
    message_send_text(out, MESSAGE_ERROR, &(struct file_status){ .mode = err->code }, err->message);
}

void message_append(struct buffer *into, enum message_type type, const struct file_status *status,
                    const char *text)
{
    struct message_header header = { type, (uint32_t)strlen(text), *status };
    buffer_append(into, &header, sizeof header);
    buffer_append(into, text, header.length);
}

int message_fail_as_damaged(struct error *err)
{
    return fail(err, ERR_UNAVAILABLE, "The sandbox did not finish sending its files. Try again.");
}

int message_receive(FILE *in, struct message *message, struct error *err)
{
    struct message_header *header = &message->header;
    if (fread(header, sizeof *header, 1, in) != 1 || header->length > WORKTREE_CHUNK ||
        header->type > MESSAGE_GIT || fread(message->text, 1, header->length, in) != header->length)
        return message_fail_as_damaged(err);
    message->text[header->length] = '\0';
    if (header->type == MESSAGE_ERROR)
        return fail(err, known_error_code(header->status.mode), "%.900s", message->text);
    return (int)header->type;
}
