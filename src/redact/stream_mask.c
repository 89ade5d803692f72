#include "redact/stream_mask.h"

#include <ctype.h>
#include <string.h>

#include "base/base64.h"
#include "base/memory.h"
#include "redact/escaped_match.h"

/* A shorter base64 string would match by chance. */
#define MIN_ENCODED 6
#define MIN_TOKEN 8

static void lower(char *bytes, size_t length)
{
    unsigned char __attribute__((vector_size(16))) block;
    size_t i = 0;
    for (; i + sizeof block <= length; i += sizeof block) {
        memcpy(&block, bytes + i, sizeof block);
        block |= (typeof(block))(block - 'A' < 26) & 0x20;
        memcpy(bytes + i, &block, sizeof block);
    }
    for (; i < length; i++)
        bytes[i] = (char)tolower((unsigned char)bytes[i]);
}

static void add_form(struct mask *mask, const char *bytes, size_t length)
{
    auto_free char *form = xstrndup(bytes, length);
    lower(form, length);
    mask->forms = mask->forms ?: json_object();
    json_object_set_new_nocheck(mask->forms, form, json_true());
    mask->longest = MAX(mask->longest, escaped_match_max_length(form));
}

/* Within a longer base64 text, the secret may start at any of three alignments. The characters
 * at its edges depend on the neighbouring bytes, so they are left out. */
static void add_base64_forms(struct mask *mask, const char *secret)
{
    for (size_t offset = 0; offset < 3; offset++) {
        auto_free char *shifted = xasprintf("%*s%s", (int)offset, "", secret);
        auto_buffer struct buffer digits = { 0 };
        base64_encode(&digits, shifted, strlen(shifted));
        size_t start = (offset * 8 + 5) / 6, end = strlen(shifted) * 8 / 6;
        start +=
            strspn(digits.data + start, "+/"); /* an unescapable prefix is much faster to find */
        if (end >= start + MIN_ENCODED)
            add_form(mask, digits.data + start, end - start);
    }
}

void mask_add(struct mask *mask, const char *secret)
{
    add_form(mask, secret, strlen(secret));
    add_base64_forms(mask, secret);
    const char *token = strchr(secret, ':'); /* of USER:TOKEN */
    if (token && strlen(++token) >= MIN_TOKEN) {
        add_form(mask, token, strlen(token));
        add_base64_forms(mask, token);
    }
}

static void find_form(struct mask *mask, const char *text, const char *form)
{
    const char *end = text + mask->held.length;
    size_t lead = escaped_match_plain_length(form);
    for (const char *at = text; at < end && (at = memmem(at, (size_t)(end - at), form, lead));) {
        const char *after = escaped_match(at + lead, form + lead);
        if (after)
            memset(mask->hidden.data + (at - text), true, (size_t)(after - at));
        at = after ?: at + 1;
    }
}

static void find_forms(struct mask *mask)
{
    auto_buffer struct buffer folded = { 0 };
    buffer_append(&folded, mask->held.data, mask->held.length);
    lower(folded.data, folded.length);
    const char *form;
    json_t *unused;
    json_object_foreach (mask->forms, form, unused)
        find_form(mask, folded.data, form);
}

/* The amount held back must not depend on the secret, or timing would confirm a guessed prefix.
 * No form contains a control character, so a complete line is released at once. */
static size_t length_to_hold(const struct mask *mask)
{
    size_t count = 0, most = MIN(mask->longest - 1, mask->held.length);
    while (count < most && !iscntrl((unsigned char)mask->held.data[mask->held.length - 1 - count]))
        count++;
    return count;
}

void mask_apply(struct mask *mask, struct buffer *bytes, bool is_last)
{
    if (!mask->forms || (bytes->length == 0 && (!is_last || mask->held.length == 0)))
        return;
    memset(buffer_reserve(&mask->hidden, bytes->length), false, bytes->length);
    buffer_commit(&mask->hidden, bytes->length);
    buffer_move(&mask->held, bytes, bytes->length);
    find_forms(mask);

    size_t length = mask->held.length - (is_last ? 0 : length_to_hold(mask));
    buffer_move(bytes, &mask->held, length);
    const char *flags = mask->hidden.data, *end = flags + length;
    for (const char *flag = flags; (flag = memchr(flag, true, (size_t)(end - flag))); flag++)
        bytes->data[flag - flags] = '*';
    buffer_drop(&mask->hidden, length);
}

void mask_clear(struct mask *mask)
{
    json_decref(mask->forms);
    buffer_clear(&mask->held);
    buffer_clear(&mask->hidden);
    *mask = (struct mask){ 0 };
}
