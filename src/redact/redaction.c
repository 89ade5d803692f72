#include "redact/redaction.h"

#include <stdio.h>
#include <string.h>

#include "base/memory.h"

static const struct span *span_at(const struct redaction *redaction, size_t index)
{
    const struct span *spans = (const void *)redaction->spans.data;
    return index < redaction->spans.length / sizeof *spans ? spans + index : NULL;
}

struct redaction redaction_start(const struct redactor *redactor, const char *bytes, size_t length,
                                 enum search search)
{
    struct redaction redaction = { .bytes = bytes };
    redactor_find(redactor, bytes, length, search, &redaction.spans);
    return redaction;
}

void redaction_clear(struct redaction *redaction)
{
    buffer_clear(&redaction->spans);
}

static void show_mask(const char *kind, struct buffer *into, json_t *counts)
{
    buffer_printf(into, MASK_OPENING "%s]", kind);
    if (counts)
        json_set_count(counts, kind, json_get_count(counts, kind, 0) + 1);
}

void redaction_show(struct redaction *redaction, size_t from, size_t to, struct buffer *into,
                    json_t *counts)
{
    for (const struct span *span;
         from < to && (span = span_at(redaction, redaction->next)) && span->start < to;) {
        if (span->start > from)
            buffer_append(into, redaction->bytes + from, span->start - from);
        if (span->end > from && !redaction->next_is_shown)
            show_mask(span->kind, into, counts);
        from = MAX(from, span->end);
        redaction->next_is_shown = span->end > to;
        if (!redaction->next_is_shown)
            redaction->next++;
    }
    if (from < to)
        buffer_append(into, redaction->bytes + from, to - from);
}

const struct span *redaction_first_in(const struct redaction *redaction, size_t from, size_t to)
{
    const struct span *span;
    for (size_t i = 0; from < to && (span = span_at(redaction, i)) && span->start < to; i++)
        if (span->end > from)
            return span;
    return NULL;
}

/* Returns the end of the last complete line within `budget` bytes of `from`. */
static size_t fit_lines(const struct redaction *redaction, size_t from, size_t budget)
{
    const char *newline = memrchr(redaction->bytes + from, '\n', budget);
    return newline ? (size_t)(newline + 1 - redaction->bytes) : from;
}

size_t redaction_fit(const struct redaction *redaction, size_t from, size_t to, size_t budget)
{
    size_t at = from;
    const struct span *span;
    for (size_t i = 0; (span = span_at(redaction, i)) && span->start < to; i++) {
        if (span->end <= from)
            continue;
        size_t plain = MAX(span->start, at) - at,
               mask = strlen(MASK_OPENING "]") + strlen(span->kind);
        if (plain + mask > budget && at > from)
            return fit_lines(redaction, at, MIN(plain, budget));
        if (plain + mask > budget && plain > 0)
            return span->start;
        budget -= MIN(plain + mask, budget);
        at = MIN(span->end, to);
    }
    return at == from || to - at <= budget ? to : fit_lines(redaction, at, budget);
}

bool redact_buffer(const struct redactor *redactor, struct buffer *text, enum search search,
                   json_t *counts)
{
    auto_redaction struct redaction redaction =
        redaction_start(redactor, buffer_text(text), text->length, search);
    if (redaction.spans.length == 0)
        return false;
    auto_buffer struct buffer original = buffer_take(text);
    redaction_show(&redaction, 0, original.length, text, counts);
    return true;
}

static json_t *redact_string(const struct redactor *redactor, const json_t *string,
                             enum search search, json_t *counts)
{
    size_t length = json_string_length(string);
    auto_redaction struct redaction redaction =
        redaction_start(redactor, json_string_value(string), length, search);
    if (redaction.spans.length == 0)
        return NULL;
    auto_buffer struct buffer masked = { 0 };
    redaction_show(&redaction, 0, length, &masked, counts);
    return json_from_bytes(masked.data, masked.length);
}

json_t *redact_json(const struct redactor *redactor, json_t *value, enum search search,
                    json_t *counts)
{
    if (json_is_string(value))
        return redact_string(redactor, value, search, counts);
    json_t *copy = NULL, *member, *masked;
    const char *key;
    size_t i;
    json_array_foreach (value, i, member)
        if ((masked = redact_json(redactor, member, search, counts)))
            json_array_set_new(copy = copy ?: json_copy(value), i, masked);
    json_object_foreach (value, key, member)
        if ((masked = redact_json(redactor, member, search, counts)))
            json_object_set_new(copy = copy ?: json_copy(value), key, masked);
    return copy;
}

void redact_members(const struct redactor *redactor, json_t *object, enum search search,
                    json_t *counts)
{
    json_auto_t *masked = redact_json(redactor, object, search, counts);
    json_object_update(object, masked);
}

static void filter_line(const void *redactor, char *line, size_t size)
{
    auto_buffer struct buffer text = { 0 };
    buffer_puts(&text, line);
    if (redact_buffer(redactor, &text, SEARCH_CUT, NULL))
        snprintf(line, size, "%s", buffer_text(&text));
}

void redact_log(const struct redactor *redactor)
{
    log_set_filter(filter_line, redactor);
}
