#include "guest/exec/output/output.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/utf8.h"
#include "guest/core/config.h"
#include "guest/limits/disk.h"
#include "guest/limits/limit_errors.h"
#include "os/fd.h"

#define MARKER_BYTES 48
#define MAX_LINE_SHOWN 200
/* A cut moves by up to this many bytes, so as to fall between lines. */
#define LINE_SEARCH 160
/* Masking can make a text this many times as long, and the server then has to cut it. */
#define MASK_GROWTH 4

static void tagged_append(struct tagged_bytes *tagged_bytes, unsigned kind, const char *bytes,
                          size_t length)
{
    if (length == 0)
        return;
    buffer_append(&tagged_bytes->bytes, bytes, length);
    memset(buffer_reserve(&tagged_bytes->kinds, length), (int)kind, length);
    buffer_commit(&tagged_bytes->kinds, length);
}

static void tagged_clear(struct tagged_bytes *tagged_bytes)
{
    buffer_clear(&tagged_bytes->bytes);
    buffer_clear(&tagged_bytes->kinds);
}

static unsigned kinds_in(const struct tagged_bytes *tagged_bytes, size_t from, size_t to)
{
    unsigned kinds = 0;
    for (size_t i = from; i < to; i++)
        kinds |= (unsigned char)tagged_bytes->kinds.data[i];
    return kinds;
}

static void append_chunks(struct buffer *chunks, const struct tagged_bytes *tagged_bytes,
                          size_t from, size_t to, unsigned flag)
{
    for (size_t end = from; from < to; from = end) {
        char kind = tagged_bytes->kinds.data[from];
        while (end < to && tagged_bytes->kinds.data[end] == kind)
            end++;
        chunk_append(chunks, (unsigned char)kind | flag, tagged_bytes->bytes.data + from,
                     end - from);
    }
}

void output_init(struct output *output, const char *name, bool terminal)
{
    *output = (struct output){ .log_name = xasprintf("%s.log", name), .log = -1 };
    for (size_t i = 0; i < CHUNK_STREAMS; i++)
        output->filters[i].terminal = terminal;
}

static void forget_unseen(struct output *output)
{
    tagged_clear(&output->head);
    tagged_clear(&output->tail);
    buffer_clear(&output->unlogged);
    output->omitted = output->omitted_kinds = 0;
    output->unseen_from = output->logged;
}

void output_clear(struct output *output)
{
    auto_buffer struct buffer discarded = { 0 };
    forget_unseen(output);
    for (size_t i = 0; i < CHUNK_STREAMS; i++) {
        buffer_clear(&output->unfinished[i]);
        buffer_clear(&output->seen[i]);
        ansi_filter_flush(&output->filters[i], &discarded);
    }
    closep(&output->log);
    free(output->log_name);
}

static void fail_log(struct output *output)
{
    output->log_error = errno;
    output->log_incomplete = true;
}

static void write_log(struct output *output, const char *bytes, size_t length)
{
    if (output->log < 0 || output->log_incomplete)
        return;
    size_t fitting = MIN(length, JOB_LOG_LIMIT - output->logged);
    output->log_incomplete = fitting < length;
    if (write_all(output->log, bytes, fitting) < 0)
        fail_log(output);
    output->logged += fitting;
    disk_note_written(fitting);
}

void output_start_log(struct output *output)
{
    if (output->log >= 0 || output->log_incomplete)
        return;
    output->log = guest_create_file(guest.logs, output->log_name, 0644);
    if (output->log < 0)
        fail_log(output);
    write_log(output, output->unlogged.data, output->unlogged.length);
    buffer_clear(&output->unlogged);
}

static void add_to_log(struct output *output, const char *bytes, size_t length)
{
    if (output->unlogged.length + length > guest.max_output)
        output_start_log(output);
    if (output->log < 0 && !output->log_incomplete)
        buffer_append(&output->unlogged, bytes, length);
    write_log(output, bytes, length);
}

void output_describe_log(const struct output *output, json_t *reply)
{
    if (output->was_redrawn)
        json_set_flag(reply, "redrawn", true);
    if (output->was_not_utf8)
        json_set_flag(reply, "not_utf8", true);
    if (output->log < 0 && !output->log_error)
        return;

    auto_free char *path = xasprintf("%s/%s", guest.logs, output->log_name);
    struct stat status;
    uint64_t size = stat(path, &status) == 0 ? (uint64_t)status.st_size : 0;
    if (output->log_error) {
        json_set_string(reply, "log_error", strerror(output->log_error));
        if (size > 0)
            json_set_string(reply, "log_start", path);
    } else if (size < output->logged) {
        json_set_string(reply, "log_error", "code deleted the log");
    } else {
        json_set_string(reply, "log", path);
        if (output->log_incomplete)
            json_set_flag(reply, "log_incomplete", true);
    }
}

static void omit_from_tail(struct output *output, size_t length)
{
    output->omitted += length;
    output->omitted_kinds |= kinds_in(&output->tail, 0, length);
    buffer_drop(&output->tail.bytes, length);
    buffer_drop(&output->tail.kinds, length);
}

static void store(struct output *output, unsigned kind, const char *bytes, size_t length)
{
    size_t kept = guest.max_output + guest.margin;
    size_t to_head = MIN(length, kept - output->head.bytes.length);
    tagged_append(&output->head, kind, bytes, to_head);

    size_t to_tail = MIN(length - to_head, kept);
    size_t skipped = length - to_head - to_tail;
    if (output->tail.bytes.length + to_tail > kept)
        omit_from_tail(output, output->tail.bytes.length + to_tail - kept);
    output->omitted += skipped;
    output->omitted_kinds |= skipped ? kind : 0;
    tagged_append(&output->tail, kind, bytes + length - to_tail, to_tail);
}

/* Orders the streams so that the one that wrote last comes last. */
static size_t stream_in_order(const struct output *output, size_t position)
{
    return (output->last_writer + 1 + position) % CHUNK_STREAMS;
}

static void flush_filters(struct output *output,
                          void (*flush)(struct ansi_filter *, struct buffer *))
{
    for (size_t position = 0; position < CHUNK_STREAMS; position++) {
        auto_buffer struct buffer stable = { 0 };
        flush(&output->filters[stream_in_order(output, position)], &stable);
        store(output, 1U << stream_in_order(output, position), buffer_text(&stable), stable.length);
    }
}

static void append_characters(struct output *output, size_t index, const char *bytes, size_t length)
{
    if (length == 0)
        return;
    add_to_log(output, bytes, length);
    limit_errors_check(bytes, length);
    bool is_from_driver = 1U << index & (CHUNK_RESULT | CHUNK_TRACEBACK);
    if (index != output->last_writer)
        flush_filters(output, is_from_driver ? ansi_filter_flush : ansi_filter_flush_stable);
    output->last_writer = index;

    auto_buffer struct buffer stable = { 0 };
    ansi_filter_write(&output->filters[index], bytes, length, &stable);
    store(output, 1U << index, buffer_text(&stable), stable.length);
}

void output_append(struct output *output, unsigned kind, const char *bytes, size_t length)
{
    size_t index = (size_t)__builtin_ctz(kind);
    auto_buffer struct buffer joined = buffer_take(&output->unfinished[index]);
    if (joined.length > 0) {
        buffer_append(&joined, bytes, length);
        bytes = joined.data;
        length = joined.length;
    }
    size_t whole = length - utf8_unfinished(bytes, length);
    append_characters(output, index, bytes, whole);
    buffer_append(&output->unfinished[index], bytes + whole, length - whole);
}

void output_finish(struct output *output)
{
    output->is_finished = true;
    for (size_t i = 0; i < CHUNK_STREAMS; i++) {
        auto_buffer struct buffer held = buffer_take(&output->unfinished[i]);
        append_characters(output, i, held.data, held.length);
    }
}

static bool log_contains(const struct output *output, const char *text, size_t length)
{
    auto_free char *chunk = xmalloc(MIB + length);
    for (uint64_t at = output->unseen_from; at < output->logged; at += MIB) {
        ssize_t count = pread(output->log, chunk, MIB + length, (off_t)at);
        if (count > 0 && memmem(chunk, (size_t)count, text, length))
            return true;
    }
    return false;
}

/* Appends up to `length` bytes from the end of the stored text, then all that the filters hold. */
static void append_newest(const struct output *output, size_t length, struct buffer *into)
{
    const struct buffer *head = &output->head.bytes, *tail = &output->tail.bytes;
    size_t of_tail = MIN(length, tail->length);
    size_t of_head = output->omitted ? 0 : MIN(length - of_tail, head->length);
    buffer_append(into, buffer_text(head) + head->length - of_head, of_head);
    buffer_append(into, buffer_text(tail) + tail->length - of_tail, of_tail);
    for (size_t position = 0; position < CHUNK_STREAMS; position++) {
        const struct buffer *held = &output->filters[stream_in_order(output, position)].above;
        buffer_append(into, held->data, held->length);
    }
}

static bool memory_contains(const struct output *output, const char *text, size_t length)
{
    const struct buffer *head = &output->head.bytes;
    auto_buffer struct buffer newest = { 0 };
    append_newest(output, SIZE_MAX, &newest);
    return memmem(buffer_text(&newest), newest.length, text, length) ||
           memmem(buffer_text(head), head->length, text, length);
}

bool output_contains(const struct output *output, const char *text, size_t length)
{
    return memory_contains(output, text, length) ||
           (output->omitted && log_contains(output, text, length));
}

void output_unseen_end(const struct output *output, size_t length, struct buffer *into)
{
    auto_buffer struct buffer newest = { 0 };
    append_newest(output, length, &newest);
    length = MIN(length, newest.length);
    buffer_append(into, buffer_text(&newest) + newest.length - length, length);
}

void output_latest_line(const struct output *output, struct buffer *chunks)
{
    const struct buffer *seen = &output->seen[output->last_writer];
    auto_buffer struct buffer last = { 0 };
    output_unseen_end(output, 4 * KIB + guest.margin, &last);
    if (last.length < guest.margin)
        chunk_append(chunks, CHUNK_STDOUT | CHUNK_SEEN, seen->data, seen->length);
    const char *bytes = buffer_text(&last);
    size_t end = last.length;
    while (end > 0 && isspace((unsigned char)bytes[end - 1]))
        end--;
    size_t start = end;
    while (start > 0 && bytes[start - 1] != '\n' && bytes[start - 1] != '\r')
        start--;
    size_t shown = utf8_fit_end(bytes + start, end - start, MAX_LINE_SHOWN);
    chunk_append(chunks, CHUNK_STDOUT | CHUNK_SEEN, bytes, end - shown);
    chunk_append(chunks, CHUNK_STDOUT, bytes + end - shown, shown);
    chunk_append(chunks, CHUNK_STDOUT | CHUNK_SEEN, bytes + end, last.length - end);
}

static size_t head_end(const struct buffer *head, size_t budget)
{
    size_t end = utf8_fit_start(head->data, head->length, budget);
    size_t reach = MIN(end / 4, LINE_SEARCH);
    const char *newline = memrchr(head->data + end - reach, '\n', reach);
    return newline ? (size_t)(newline - head->data) + 1 : end;
}

static size_t tail_start(const struct buffer *tail, size_t budget)
{
    size_t length = utf8_fit_end(tail->data, tail->length, budget);
    size_t start = tail->length - length;
    const char *newline = memchr(tail->data + start, '\n', MIN(length / 4, LINE_SEARCH));
    return newline ? (size_t)(newline - tail->data) + 1 : start;
}

static void take_both_ends(struct output *output, size_t budget, struct buffer *chunks)
{
    const struct tagged_bytes *head = &output->head, *tail = output->omitted ? &output->tail : head;
    size_t half = (MAX(budget, MARKER_BYTES) - MARKER_BYTES) / 2;
    size_t end = head_end(&head->bytes, half), start = tail_start(&tail->bytes, half);

    uint64_t omitted = output->omitted;
    unsigned kinds = output->omitted_kinds;
    if (tail == head) {
        omitted = start - end;
        kinds = kinds_in(head, end, start);
    } else {
        omitted += head->bytes.length - end + start;
        kinds |= kinds_in(head, end, head->bytes.length) | kinds_in(tail, 0, start);
    }

    char marker[MARKER_BYTES];
    bool mid_line = end > 0 && head->bytes.data[end - 1] != '\n';
    snprintf(marker, sizeof marker, "%s[... %" PRIu64 " bytes omitted ...]\n", mid_line ? "\n" : "",
             omitted);
    append_chunks(chunks, head, 0, end, 0);
    append_chunks(chunks, head, end, MIN(end + guest.margin, head->bytes.length), CHUNK_OMITTED);
    chunk_append(chunks, kinds | CHUNK_GAP, marker, strlen(marker));
    append_chunks(chunks, tail, start - MIN(start, guest.margin), start, CHUNK_OMITTED);
    append_chunks(chunks, tail, start, tail->bytes.length, 0);
}

/* The server may have held back the end of stdout or stderr, as the possible start of a secret. So
 * their context is sent with every reply, even one with no new output. */
static void append_seen(const struct output *output, struct buffer *chunks)
{
    for (size_t i = 0; i < CHUNK_STREAMS; i++) {
        const struct buffer *seen = &output->seen[i];
        if (seen->length > 0 &&
            (1U << i & (CHUNK_STDOUT | CHUNK_STDERR) || output->head.bytes.length > 0))
            chunk_append(chunks, 1U << i | CHUNK_SEEN, seen->data, seen->length);
    }
}

static void remember_seen(struct output *output)
{
    const struct tagged_bytes *newest = output->omitted ? &output->tail : &output->head;
    auto_buffer struct buffer chunks = { 0 };
    for (size_t i = 0; i < CHUNK_STREAMS; i++)
        if (output->is_finished || output->omitted_kinds & 1U << i)
            buffer_clear(&output->seen[i]);
    if (guest.margin > 0 && !output->is_finished)
        append_chunks(&chunks, newest, 0, newest->bytes.length, 0);
    struct chunk chunk;
    for (size_t offset = 0; chunk_next(&chunks, &offset, &chunk);) {
        struct buffer *seen = &output->seen[__builtin_ctz(chunk.kind)];
        buffer_append(seen, chunk.bytes, chunk.length);
        buffer_drop(seen, seen->length - MIN(seen->length, guest.margin));
    }
}

/* Returns whether the text differs from what was written, other than by a cut. */
static bool note_losses(struct output *output)
{
    output->was_redrawn = false;
    for (size_t i = 0; i < CHUNK_STREAMS; i++) {
        output->was_redrawn |= output->filters[i].dropped;
        output->filters[i].dropped = false;
    }
    output->was_not_utf8 =
        !utf8_is_valid(buffer_text(&output->head.bytes), output->head.bytes.length);
    return output->was_redrawn || output->was_not_utf8;
}

bool output_take(struct output *output, size_t budget, struct buffer *chunks)
{
    struct tagged_bytes *head = &output->head;
    flush_filters(output, ansi_filter_flush);
    if (!output->omitted) {
        buffer_append(&head->bytes, output->tail.bytes.data, output->tail.bytes.length);
        buffer_append(&head->kinds, output->tail.kinds.data, output->tail.kinds.length);
    }

    size_t length = head->bytes.length;
    budget = MIN(budget, guest.max_output);
    bool cut = output->omitted || utf8_fit_start(head->bytes.data, length, budget) < length;
    bool may_grow_too_long = guest.margin > 0 && length > budget / MASK_GROWTH;
    if (note_losses(output) || cut || may_grow_too_long)
        output_start_log(output);
    append_seen(output, chunks);
    if (cut)
        take_both_ends(output, budget, chunks);
    else
        append_chunks(chunks, head, 0, length, 0);
    remember_seen(output);
    forget_unseen(output);
    return cut;
}
