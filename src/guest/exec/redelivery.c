#include "guest/exec/redelivery.h"

#include <stdio.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/text.h"
#include "guest/exec/job_store.h"
#include "guest/exec/session.h"

#define MAX_COPIES 1024
#define MAX_BYTES (8 * MIB)
/* Far longer than a reply takes to reach the client. */
#define KEEP_DELIVERED_MS 60000

/* The part of one reply that belongs to one job or, with an empty `job`, to the whole sandbox. */
struct copy {
    uint64_t serial, sent_ms;
    bool is_undelivered;
    size_t later_replies; /* about the same job */
    char job[ID_SIZE];
    json_t *members;
    struct buffer chunks;
    const struct language *language;
    struct state_notice state_notice;
    TAILQ_ENTRY(copy) link;
};

static TAILQ_HEAD(copy_list, copy) copies = TAILQ_HEAD_INITIALIZER(copies); /* oldest first */
static size_t copy_count, copy_bytes;

static void copy_free(struct copy *copy)
{
    TAILQ_REMOVE(&copies, copy, link);
    copy_count--;
    copy_bytes -= copy->chunks.length;
    json_decref(copy->members);
    buffer_clear(&copy->chunks);
    free(copy);
}

static void make_room(void)
{
    uint64_t now = monotonic_ms();
    for (struct copy *copy = TAILQ_FIRST(&copies), *next; copy; copy = next) {
        next = TAILQ_NEXT(copy, link);
        bool is_old = !copy->is_undelivered && now - copy->sent_ms > KEEP_DELIVERED_MS;
        if (is_old || copy_count >= MAX_COPIES || copy_bytes > MAX_BYTES)
            copy_free(copy);
    }
}

static json_t *pick_members(const json_t *reply, const char *const *names)
{
    json_t *picked = json_object();
    for (; *names; names++)
        if (!json_is_false(json_object_get(reply, *names)))
            json_object_set(picked, *names, json_object_get(reply, *names));
    return picked;
}

static void keep_part(const struct sent_reply *sent, const char *job, const char *const *members)
{
    json_auto_t *picked = pick_members(sent->reply, members);
    auto_buffer struct buffer chunks = { 0 };
    struct chunk chunk;
    for (size_t offset = 0; chunk_next(sent->chunks, &offset, &chunk);)
        if (chunk.kind & CHUNK_EARLIER ? !*job : *job)
            chunk_append(&chunks, chunk.kind, chunk.bytes, chunk.length);
    bool has_notice = !*job && sent->state_notice.variables != VARIABLES_KEPT;
    if (chunks.length == 0 && json_object_size(picked) == 0 && !has_notice)
        return;

    make_room();
    struct copy *copy;
    TAILQ_FOREACH (copy, &copies, link)
        if (streq(copy->job, job))
            copy->later_replies++;
    copy = xmalloc(sizeof *copy);
    *copy = (struct copy){ .serial = sent->serial,
                           .sent_ms = monotonic_ms(),
                           .members = json_incref(picked),
                           .chunks = buffer_take(&chunks),
                           .language = sent->language };
    if (has_notice)
        copy->state_notice = sent->state_notice;
    snprintf(copy->job, sizeof copy->job, "%s", job);
    TAILQ_INSERT_TAIL(&copies, copy, link);
    copy_count++;
    copy_bytes += copy->chunks.length;
}

void redelivery_keep(const struct sent_reply *sent)
{
    static const char *const of_sandbox[] = { "earlier", "limits", NULL };
    static const char *const of_job[] = { "truncated",     "redrawn",  "not_utf8",
                                          "notes",         "findings", "pictures",
                                          "picture_count", "beside",   NULL };
    keep_part(sent, "", of_sandbox);
    if (sent->job)
        keep_part(sent, sent->job, of_job);
}

void redelivery_mark_undelivered(uint64_t serial)
{
    struct copy *copy;
    TAILQ_FOREACH (copy, &copies, link) {
        if (copy->serial != serial || copy->is_undelivered)
            continue;
        copy->is_undelivered = true;
        if (copy->state_notice.variables != VARIABLES_KEPT)
            session_return_state_notice(copy->language, &copy->state_notice);
    }
}

static bool is_due(const struct copy *copy, const char *job)
{
    return copy->is_undelivered && streq(copy->job, job);
}

size_t redelivery_size(const char *job)
{
    size_t size = 0;
    const struct copy *copy;
    TAILQ_FOREACH (copy, &copies, link) {
        struct chunk chunk;
        bool is_merged = is_due(copy, job) || is_due(copy, "");
        for (size_t offset = 0; is_merged && chunk_next(&copy->chunks, &offset, &chunk);)
            if (!(chunk.kind & (CHUNK_SEEN | CHUNK_OMITTED)))
                size += chunk.length;
    }
    return size;
}

bool redelivery_contains(const char *job, const char *text, size_t length)
{
    const struct copy *copy;
    TAILQ_FOREACH (copy, &copies, link) {
        struct chunk chunk;
        for (size_t offset = 0; is_due(copy, job) && chunk_next(&copy->chunks, &offset, &chunk);)
            if (!(chunk.kind & CHUNK_SEEN) && memmem(chunk.bytes, chunk.length, text, length))
                return true;
    }
    return false;
}

static void merge_members(json_t *reply, json_t *older)
{
    const char *name;
    json_t *value;
    json_object_foreach (older, name, value) {
        json_t *newer = json_object_get(reply, name);
        if (newer && streq(name, "findings")) /* a reply repeats the earlier ones */
            continue;
        json_t *merged = json_copy(value);
        if (json_is_array(value))
            json_array_extend(merged, newer);
        else if (json_is_object(value))
            json_object_update(merged, newer);
        else if (json_is_integer(value))
            json_integer_set(merged, json_integer_value(value) + json_integer_value(newer));
        json_object_set_new(reply, name, merged);
    }
}

/* A reply begins with context from the previous one, which the server searches for secrets. That
 * context is dropped here, as the older output itself now takes its place. */
static void prepend_chunks(struct buffer *chunks, const struct copy *older)
{
    auto_buffer struct buffer newer = buffer_take(chunks), between_calls = { 0 }, rest = { 0 };
    struct chunk chunk;
    for (size_t offset = 0; chunk_next(&newer, &offset, &chunk);) {
        bool is_between_calls = chunk.kind & CHUNK_EARLIER;
        bool is_same_source = is_between_calls == !*older->job;
        if (!(is_same_source && chunk.kind & CHUNK_SEEN))
            chunk_append(is_between_calls ? &between_calls : &rest, chunk.kind, chunk.bytes,
                         chunk.length);
    }
    if (*older->job)
        buffer_move(chunks, &between_calls, between_calls.length);
    buffer_append(chunks, older->chunks.data, older->chunks.length);
    buffer_move(chunks, &between_calls, between_calls.length);
    buffer_move(chunks, &rest, rest.length);
}

/* Output can be put back only in order. If a later reply was delivered meanwhile, this one's output
 * is reported as truncated, which points the client to the log. */
static void merge_part(const char *job, json_t *reply, struct buffer *chunks)
{
    size_t merged = 0;
    for (struct copy *copy = TAILQ_LAST(&copies, copy_list), *next; copy; copy = next) {
        next = TAILQ_PREV(copy, copy_list, link);
        if (!is_due(copy, job))
            continue;
        merge_members(reply, copy->members);
        if (copy->later_replies == merged++ || !*job)
            prepend_chunks(chunks, copy);
        else if (copy->chunks.length > 0)
            json_set_flag(reply, "truncated", true);
        copy_free(copy);
    }
}

void redelivery_merge(const char *job, json_t *reply, struct buffer *chunks)
{
    merge_part(job, reply, chunks);
    merge_part("", reply, chunks);
}

void redelivery_save_all(void)
{
    while (!TAILQ_EMPTY(&copies)) {
        struct copy *copy = TAILQ_LAST(&copies, copy_list);
        char job[ID_SIZE];
        uint64_t tag;
        struct error err;
        auto_buffer struct buffer chunks = { 0 };
        memcpy(job, copy->job, sizeof job);
        json_auto_t *reply = copy->is_undelivered ? job_store_load(job, &tag, &chunks, &err) : NULL;
        if (reply) {
            merge_part(job, reply, &chunks);
            job_store_save(job, reply, tag, &chunks);
        } else {
            copy_free(copy);
        }
    }
}
