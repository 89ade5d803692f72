#include "proxy/mask.h"

#include <ctype.h>
#include <string.h>

#include "base/base64.h"
#include "base/memory.h"
#include "base/text.h"

/* A shorter piece of base64 would turn up by chance. */
#define SHORTEST_ENCODED 6
#define SHORTEST_TOKEN 8
#define LONGEST_ESCAPE (sizeof "&#x10ffff;" - 1)
#define ALPHANUMERIC "0123456789abcdefghijklmnopqrstuvwxyz"
/* What no encoder escapes. */
#define PLAIN ALPHANUMERIC "-_."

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
    size_t longest = 0;
    for (size_t i = 0; i < length; i++)
        longest += strchr(PLAIN, form[i]) ? 1 : LONGEST_ESCAPE;
    mask->longest = MAX(mask->longest, longest);
}

/* In a longer text it may begin at any of three offsets. The digits at its edges then depend on
 * its neighbours, and are left out. */
static void add_base64_forms(struct mask *mask, const char *secret)
{
    for (size_t offset = 0; offset < 3; offset++) {
        auto_free char *shifted = xasprintf("%*s%s", (int)offset, "", secret);
        auto_buffer struct buffer digits = { 0 };
        base64_encode(&digits, shifted, strlen(shifted));
        size_t start = (offset * 8 + 5) / 6, end = strlen(shifted) * 8 / 6;
        if (end >= start + SHORTEST_ENCODED)
            add_form(mask, digits.data + start, end - start);
    }
}

void mask_add(struct mask *mask, const char *secret)
{
    add_form(mask, secret, strlen(secret));
    add_base64_forms(mask, secret);
    const char *token = strchr(secret, ':'); /* of USER:TOKEN */
    if (token && strlen(++token) >= SHORTEST_TOKEN) {
        add_form(mask, token, strlen(token));
        add_base64_forms(mask, token);
    }
}

static size_t span(const char *text, const char *bytes, size_t most)
{
    size_t length = 0;
    while (length < most && text[length] && strchr(bytes, text[length]))
        length++;
    return length;
}

/* The length of what could stand for one character that is not plain: an escape of URLs, JSON or
 * HTML, or some other sign. It is not decoded, since the rest of the secret must match anyway. */
static size_t stand_in_length(const char *text)
{
    static const char hex[] = "0123456789abcdef";
    if (text[0] == '%' && span(text + 1, hex, 2) == 2)
        return 3;
    if (text[0] == '\\' && text[1] == 'u' && span(text + 2, hex, 4) == 4)
        return 6;
    if (text[0] == '\\' && text[1] == 'x' && span(text + 2, hex, 2) == 2)
        return 4;
    if (text[0] == '\\' && ispunct((unsigned char)text[1]))
        return 2;
    size_t name = text[0] == '&' ? span(text + 1, ALPHANUMERIC "#", LONGEST_ESCAPE - 2) : 0;
    if (name > 0 && text[1 + name] == ';')
        return name + 2;
    return !isalnum((unsigned char)text[0]) && !iscntrl((unsigned char)text[0]);
}

/* The end of the form in the text, with any of its signs escaped, or NULL. */
static const char *match_escaped(const char *text, const char *form)
{
    for (; *form; form++) {
        size_t length = strchr(PLAIN, *form) ? *text == *form : stand_in_length(text);
        if (length == 0)
            return NULL;
        /* These stand for all the bytes of a character, and JSON needs two for the longest. */
        bool is_json = starts_with(text, "\\u"), is_whole = is_json || *text == '&';
        text += length;
        text += is_json && (unsigned char)*form >= 0xf0 ? stand_in_length(text) : 0;
        while (is_whole && (form[1] & 0xc0) == 0x80)
            form++;
    }
    return text;
}

/* Looks where the first `lead` bytes of the form are found as they are. */
static void find_form(struct mask *mask, const char *text, const char *form, size_t lead)
{
    const char *end = text + mask->held.length;
    for (const char *at = text; (at = memmem(at, (size_t)(end - at), form, lead));) {
        const char *after = match_escaped(at + lead, form + lead);
        if (after)
            memset(mask->hidden.data + (at - text), true, (size_t)(after - at));
        at += after && !form[lead] ? lead : 1;
    }
}

static void find_forms(struct mask *mask)
{
    auto_buffer struct buffer folded = { 0 };
    buffer_append(&folded, mask->held.data, mask->held.length);
    lower(folded.data, folded.length);
    const char *form;
    json_t *unused;
    json_object_foreach (mask->forms, form, unused) {
        const char *first_plain = form + strcspn(form, PLAIN);
        find_form(mask, folded.data, form, strlen(form));
        if (strlen(first_plain) >= SHORTEST_ENCODED && form[strspn(form, PLAIN)])
            find_form(mask, folded.data, first_plain, strspn(first_plain, PLAIN));
    }
}

/* What is held back must not depend on the secret, or its timing would tell of each right guess.
 * No form has a control character, so a line goes out as soon as it is whole. */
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
