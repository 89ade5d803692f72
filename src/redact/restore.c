/* A mask names only its kind, so the masks of the original and of the edited text are paired by
 * their context, in two passes:
 *
 *   1. The whole line is the same, apart from the white space at its ends.
 *   2. The line is the same up to the mask, and so is the host that follows a URL's password.
 *
 * Each mask of the original is used at most once: an extra one may have been copied from another
 * file, where it hid a different value. Masks that share a context but hide different values are
 * paired in order only if nothing between them has changed. A wrong value is worse than a refusal,
 * so every other mask stays unmatched. */
#include "redact/restore.h"

#include <ctype.h>

#include "base/memory.h"
#include "base/text.h"
#include "base/utf8.h"

/* These bound the time and memory that pairing takes. Past the last two, masks stay unmatched. */
#define MAX_CONTEXT 256
#define MAX_SITES 10000
#define MAX_COMPARED (32 * MIB)

/* The longest edit for which the edited file is searched again. */
#define MAX_SINGLE_EDIT MIB

bool mask_site_next(const struct buffer *text, struct mask_site *site)
{
    const char *bytes = buffer_text(text), *end = bytes + text->length;
    for (const char *at = bytes + site->end;
         (at = memmem(at, (size_t)(end - at), MASK_OPENING, strlen(MASK_OPENING))); at++) {
        const char *kind = at + strlen(MASK_OPENING);
        size_t length = strspn(kind, KIND_CHARACTERS);
        if (length == 0 || length > MAX_KIND || kind[length] != ']')
            continue;
        *site = (struct mask_site){ .start = (size_t)(at - bytes),
                                    .end = (size_t)(kind - bytes) + length + 1 };
        memcpy(site->kind, kind, length);
        return true;
    }
    return false;
}

static size_t site_count(const struct masked_text *masked)
{
    return masked->sites.length / sizeof(struct mask_site);
}

static struct mask_site *site_at(const struct masked_text *masked, size_t index)
{
    return (struct mask_site *)(void *)masked->sites.data + index;
}

/* Appends text in which any mask is literal. */
static void append_literal(struct masked_text *masked, const char *bytes, size_t length)
{
    struct mask_site site = { .end = masked->text.length };
    buffer_append(&masked->text, bytes, length);
    while (site_count(masked) <= MAX_SITES && mask_site_next(&masked->text, &site))
        buffer_append(&masked->sites, &site, sizeof site);
}

struct masked_text masked_text_new(const struct redactor *redactor, const struct buffer *real)
{
    struct masked_text masked = { 0 };
    const char *bytes = buffer_text(real);
    auto_buffer struct buffer found = { 0 };
    redactor_find(redactor, bytes, real->length, SEARCH_TEXT, &found);

    const struct span *spans = (const void *)found.data;
    size_t at = 0;
    for (size_t i = 0; i < found.length / sizeof *spans && site_count(&masked) <= MAX_SITES; i++) {
        append_literal(&masked, bytes + at, spans[i].start - at);
        struct mask_site site = { .end = masked.text.length };
        buffer_printf(&masked.text, MASK_OPENING "%s]", spans[i].kind);
        mask_site_next(&masked.text, &site);
        site.value = bytes + spans[i].start;
        site.value_length = spans[i].end - spans[i].start;
        buffer_append(&masked.sites, &site, sizeof site);
        at = spans[i].end;
    }
    append_literal(&masked, bytes + at, real->length - at);
    if (site_count(&masked) > MAX_SITES) /* with only some of them, a pair could be wrong */
        masked_text_clear(&masked);
    return masked;
}

struct masked_text masked_text_slice(const struct masked_text *whole, size_t from, size_t to)
{
    struct masked_text slice = { 0 };
    buffer_append(&slice.text, buffer_text(&whole->text) + from, to - from);
    for (size_t i = 0; i < site_count(whole); i++) {
        struct mask_site site = *site_at(whole, i);
        if (site.start < from || site.end > to)
            continue;
        site.start -= from;
        site.end -= from;
        buffer_append(&slice.sites, &site, sizeof site);
    }
    return slice;
}

void masked_text_clear(struct masked_text *masked)
{
    buffer_clear(&masked->text);
    buffer_clear(&masked->sites);
}

enum pass {
    PASS_WHOLE_LINE,
    PASS_LINE_START,
};

static bool is_line_end(char byte)
{
    return byte == '\n' || byte == '\r';
}

static size_t context_start(const struct buffer *text, const struct mask_site *site)
{
    size_t at = site->start, first = utf8_bom_length(text->data, text->length);
    while (at > first && site->start - at < MAX_CONTEXT && !is_line_end(text->data[at - 1]))
        at--;
    return at + strspn(text->data + at, " \t");
}

static size_t context_end(const struct buffer *text, const struct mask_site *site, enum pass pass)
{
    size_t at = site->end;
    while (at < text->length && at - site->end < MAX_CONTEXT && !is_line_end(text->data[at]) &&
           (pass == PASS_WHOLE_LINE || strchr(KIND_CHARACTERS "@.:", text->data[at])))
        at++;
    while (isblank((unsigned char)text->data[at - 1]))
        at--;
    return at;
}

static bool has_word(const char *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (isalnum((unsigned char)bytes[i]))
            return true;
    return false;
}

/* One of the two texts. */
struct side {
    const struct masked_text *masked;
    const struct mask_site **partners; /* for each site, that of the other text, or NULL */
};

/* Maps each context to the indexes of the unpaired sites that have it. */
static json_t *group_by_context(const struct side *side, enum pass pass)
{
    const struct buffer *text = &side->masked->text;
    json_t *groups = json_object();
    for (size_t i = 0; i < site_count(side->masked); i++) {
        const struct mask_site *site = site_at(side->masked, i);
        size_t start = context_start(text, site);
        if (side->partners[i] ||
            (pass == PASS_LINE_START && !has_word(text->data + start, site->start - start)))
            continue;
        auto_buffer struct buffer key = { 0 }; /* the offset tells apart the masks of one line */
        buffer_printf(&key, "%zu ", site->start - start);
        buffer_append(&key, text->data + start, context_end(text, site, pass) - start);
        if (!json_object_getn(groups, key.data, key.length))
            json_object_setn_new_nocheck(groups, key.data, key.length, json_array());
        json_array_append_new(json_object_getn(groups, key.data, key.length),
                              json_integer((json_int_t)i));
    }
    return groups;
}

static size_t index_in(const json_t *group, size_t place)
{
    return (size_t)json_integer_value(json_array_get(group, place));
}

static bool hide_one_value(const struct masked_text *masked, const json_t *group)
{
    const struct mask_site *first = site_at(masked, index_in(group, 0));
    for (size_t i = 1; i < json_array_size(group); i++) {
        const struct mask_site *site = site_at(masked, index_in(group, i));
        if (site->value_length != first->value_length ||
            (site->value && memcmp(site->value, first->value, site->value_length) != 0))
            return false;
    }
    return true;
}

/* The text from a group's first mask to its last, with LF line ends. */
static struct buffer text_between(const struct masked_text *masked, const json_t *group)
{
    size_t start = site_at(masked, index_in(group, 0))->start;
    size_t end = site_at(masked, index_in(group, json_array_size(group) - 1))->end;
    struct buffer text = { 0 };
    append_with_lf(&text, masked->text.data + start, end - start);
    return text;
}

struct pairing {
    struct side original, edited;
    size_t budget; /* bytes that may still be compared; interleaved groups would be quadratic */
};

static bool is_unambiguous(struct pairing *pairing, const json_t *old, const json_t *new)
{
    if (json_array_size(new) > json_array_size(old))
        return false;
    if (hide_one_value(pairing->original.masked, old))
        return true;
    if (json_array_size(new) < json_array_size(old) || pairing->budget == 0)
        return false;
    auto_buffer struct buffer before = text_between(pairing->original.masked, old);
    auto_buffer struct buffer after = text_between(pairing->edited.masked, new);
    pairing->budget -= MIN(pairing->budget, before.length + after.length);
    return before.length == after.length && memcmp(before.data, after.data, after.length) == 0;
}

static void pair_sites(struct pairing *pairing, enum pass pass)
{
    json_auto_t *old_groups = group_by_context(&pairing->original, pass);
    json_auto_t *new_groups = group_by_context(&pairing->edited, pass);
    const char *key;
    size_t key_length;
    json_t *new;
    json_object_keylen_foreach (new_groups, key, key_length, new) {
        const json_t *old = json_object_getn(old_groups, key, key_length);
        if (!is_unambiguous(pairing, old, new))
            continue;
        for (size_t i = 0; i < json_array_size(new); i++) {
            size_t from = index_in(old, i), to = index_in(new, i);
            pairing->original.partners[from] = site_at(pairing->edited.masked, to);
            pairing->edited.partners[to] = site_at(pairing->original.masked, from);
        }
    }
}

size_t masked_text_restore(const struct masked_text *original, const struct buffer *edited,
                           struct buffer *restored, json_t *unmatched)
{
    auto_masked_text struct masked_text masked = masked_text_new(NULL, edited);
    size_t old_count = site_count(original), new_count = site_count(&masked);
    auto_free const struct mask_site **partners =
        xzalloc((old_count + new_count + 1) * sizeof(struct mask_site *));
    struct pairing pairing = { { original, partners + new_count },
                               { &masked, partners },
                               MAX_COMPARED };
    pair_sites(&pairing, PASS_WHOLE_LINE);
    pair_sites(&pairing, PASS_LINE_START);

    size_t at = 0, count = 0, index = 0;
    for (struct mask_site site = { 0 }; mask_site_next(edited, &site); index++) {
        const struct mask_site *partner = index < new_count ? partners[index] : NULL;
        if (!partner)
            json_set_flag(unmatched, site.kind, true);
        if (!partner || !partner->value)
            continue;
        buffer_append(restored, edited->data + at, site.start - at);
        buffer_append(restored, partner->value, partner->value_length);
        at = site.end;
        count++;
    }
    buffer_append(restored, buffer_text(edited) + at, edited->length - at);
    return count;
}

static bool is_masked_exactly(const struct redactor *redactor, const struct buffer *text,
                              size_t start, size_t length)
{
    auto_redaction struct redaction redaction =
        redaction_start(redactor, buffer_text(text), text->length, SEARCH_TEXT);
    const struct span *span = redaction_first_in(&redaction, start, start + length);
    return span && span->start == start && span->end == start + length;
}

bool masked_text_restore_single(const struct redactor *redactor, const struct buffer *file,
                                const struct masked_text *original, struct buffer *edited)
{
    if (site_count(original) != 1 || edited->length > MAX_SINGLE_EDIT)
        return false;
    auto_masked_text struct masked_text masked = masked_text_new(NULL, edited);
    if (site_count(&masked) != 1)
        return false;
    const struct mask_site *old = site_at(original, 0), *new = site_at(&masked, 0);
    if (!old->value || !streq(old->kind, new->kind))
        return false;
    size_t value_start = (size_t)(old->value - file->data);
    size_t end = value_start + old->value_length + (original->text.length - old->end);
    if (old->start > value_start || end > file->length) /* the slice has part of another mask */
        return false;

    auto_buffer struct buffer restored = { 0 }, result = { 0 };
    buffer_append(&restored, edited->data, new->start);
    buffer_append(&restored, old->value, old->value_length);
    buffer_append(&restored, edited->data + new->end, edited->length - new->end);
    size_t start = value_start - old->start;
    buffer_append(&result, file->data, start);
    buffer_append(&result, restored.data, restored.length);
    buffer_append(&result, file->data + end, file->length - end);
    if (!is_masked_exactly(redactor, &result, start + new->start, old->value_length))
        return false;
    buffer_clear(edited);
    *edited = buffer_take(&restored);
    return true;
}

/* Maps each secret in the text to its kind. */
static json_t *secrets_in(const struct redactor *redactor, const struct buffer *text)
{
    json_t *secrets = json_object();
    auto_buffer struct buffer found = { 0 };
    redactor_find(redactor, buffer_text(text), text->length, SEARCH_TEXT, &found);
    const struct span *spans = (const void *)found.data;
    for (size_t i = 0; i < found.length / sizeof *spans; i++)
        json_object_setn_new_nocheck(secrets, text->data + spans[i].start,
                                     spans[i].end - spans[i].start, json_string(spans[i].kind));
    return secrets;
}

void secrets_find_lost(const struct redactor *redactor, const struct buffer *before,
                       const struct buffer *after, json_t *kinds)
{
    json_auto_t *had = secrets_in(redactor, before), *has = secrets_in(redactor, after);
    const char *secret;
    size_t length;
    json_t *kind;
    json_object_keylen_foreach (had, secret, length, kind) {
        if (!json_object_getn(has, secret, length))
            json_set_flag(kinds, json_string_value(kind), true);
    }
}
