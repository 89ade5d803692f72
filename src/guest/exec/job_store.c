#include "guest/exec/job_store.h"

#include <stdio.h>

#include "base/text.h"
#include "guest/core/config.h"
#include "os/fd.h"
#include "wire/protocol.h"

/* A record is a line of JSON, followed by output chunks. */
#define JOB_STORE_VERSION 1
#define MAX_RECORD (128 * MIB)

/* Reserved for a result's notes, such as that the sandbox was restarted. */
#define NOTES_BYTES 800

size_t job_store_output_budget(void)
{
    return guest.max_output - MIN(NOTES_BYTES, guest.max_output * 3 / 4);
}

/* Writes and then renames, so that a kill or a power cut leaves either the old record or the
 * new. */
static int write_record(const char *directory, const char *id, const struct buffer *record)
{
    auto_free char *name = xasprintf("%s.new", id);
    auto_free char *from = xasprintf("%s/%s", directory, name);
    auto_free char *to = xasprintf("%s/%s.job", directory, id);
    if (guest_write_file(directory, name, record->data, record->length) == 0)
        return rename(from, to);
    unlink(from);
    return -1;
}

void job_store_save(const char *id, json_t *reply, uint64_t tag, const struct buffer *unseen)
{
    json_auto_t *header = json_pack("{s:i, s:I, s:O}", "version", JOB_STORE_VERSION, "tag",
                                    (json_int_t)tag, "reply", reply);
    auto_buffer struct buffer record = { 0 };
    json_append_dump(&record, header);
    buffer_puts(&record, "\n");
    buffer_append(&record, unseen->data, unseen->length);

    auto_free char *in_memory = xasprintf("%s/%s.job", guest.runtime, id);
    unlink(in_memory);
    /* If the disk is full, the runtime directory keeps the record for as long as the sandbox
     * runs. */
    if (write_record(guest.logs, id, &record) < 0 && write_record(guest.runtime, id, &record) < 0)
        log_line("cannot keep the record of %s: %m", id);
}

json_t *job_store_load(const char *id, uint64_t *tag, struct buffer *unseen, struct error *err)
{
    auto_free char *in_memory = xasprintf("%s/%s.job", guest.runtime, id);
    auto_free char *on_disk = xasprintf("%s/%s.job", guest.logs, id);
    const char *path = access(in_memory, F_OK) == 0 ? in_memory : on_disk;
    auto_buffer struct buffer record = { 0 };
    if (!id_is_valid(id, JOB_ID_PREFIX) || read_file_at(AT_FDCWD, path, MAX_RECORD, &record) < 0) {
        error_set(err, ERR_NOT_FOUND,
                  "This sandbox has no process '%.40s'. Pass a process_id from run_code or "
                  "list_sandboxes, with the sandbox_id of the sandbox where it started.",
                  id);
        return NULL;
    }

    size_t header_length = strcspn(buffer_text(&record), "\n");
    json_auto_t *header = json_parse_object(buffer_text(&record), header_length);
    json_t *reply = json_object_get(header, "reply");
    if (json_get_count(header, "version", 0) != JOB_STORE_VERSION || !json_is_object(reply) ||
        header_length == record.length) {
        error_set(err, ERR_UNAVAILABLE,
                  "The record of %s is damaged, or from a newer sandpit. Its output may still be "
                  "in %s/%s.log.",
                  id, guest.logs, id);
        return NULL;
    }
    *tag = json_get_count(header, "tag", 0);
    buffer_append(unseen, record.data + header_length + 1, record.length - header_length - 1);
    return json_incref(reply);
}
