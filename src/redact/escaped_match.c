#include "redact/escaped_match.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/text.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyz"
#define DIGITS "0123456789abcdef"
#define PLAIN LETTERS "0123456789-_."
#define LONGEST_ESCAPE (sizeof "&#x10ffff;" - 1)
/* A run of backslashes can be parsed in exponentially many ways, so backtracking is limited. */
#define MAX_RETRIES 64
/* Alternatives for more symbols than this would not fit in a compiled pattern. */
#define MAX_PATTERN_SYMBOLS 200

/* The bytes that one escape consumes in each string. Both are 0 if it does not match. */
struct step {
    size_t text, original;
};

size_t escaped_match_plain_length(const char *original)
{
    return strspn(original, PLAIN);
}

size_t escaped_match_max_length(const char *original)
{
    size_t longest = 0;
    for (; *original; original++)
        longest += strchr(PLAIN, *original) ? 1 : LONGEST_ESCAPE;
    return longest;
}

/* Reads up to `most` digits, and returns how many it read. */
static size_t read_number(const char *text, unsigned base, size_t most, uint32_t *number)
{
    size_t count = 0;
    *number = 0;
    for (const char *digit; count < most && (digit = memchr(DIGITS, text[count], base)); count++)
        *number = *number * base + (uint32_t)(strlen(DIGITS) - strlen(digit));
    return count;
}

/* Decodes one UTF-8 character, and returns its length in bytes. */
static size_t read_character(const char *original, uint32_t *code)
{
    size_t length = 1;
    *code = (unsigned char)*original;
    for (; length < 4 && *code >= 0x80 && (original[length] & 0xc0) == 0x80; length++)
        *code = *code << 6 | (original[length] & 0x3f);
    if (length > 1)
        *code &= (1U << (5 * length + 1)) - 1;
    return length;
}

static size_t read_json_escape(const char *text, uint32_t *code)
{
    uint32_t low;
    if (!starts_with(text, "\\u") || read_number(text + 2, 16, 4, code) < 4)
        return 0;
    if (*code >> 10 != 0xd800 >> 10 || !starts_with(text + 6, "\\u") ||
        read_number(text + 8, 16, 4, &low) < 4)
        return 6;
    *code = 0x10000 + ((*code & 0x3ff) << 10 | (low & 0x3ff));
    return 12;
}

/* HTML has too many named entities to list, so any name matches, and leaves `code` unchanged. */
static size_t read_entity(const char *text, uint32_t *code)
{
    size_t end = 1;
    if (starts_with(text, "&#x"))
        end = 3 + read_number(text + 3, 16, LONGEST_ESCAPE - 4, code);
    else if (starts_with(text, "&#"))
        end = 2 + read_number(text + 2, 10, LONGEST_ESCAPE - 3, code);
    else
        while (end < LONGEST_ESCAPE - 1 && text[end] && strchr(LETTERS, text[end]))
            end++;
    return end > 2 && text[end] == ';' ? end + 1 : 0;
}

static struct step match_escape(const char *text, const char *original)
{
    uint32_t wanted, found;
    size_t prefix = text[0] == '%' ? 1 : starts_with(text, "\\x") ? 2 : 0;
    if (prefix && read_number(text + prefix, 16, 2, &found) == 2 && found == (uint8_t)*original)
        return (struct step){ prefix + 2, 1 };
    if (text[0] == '\\' && text[1] == *original)
        return (struct step){ 2, 1 };

    size_t length = read_character(original, &wanted);
    found = wanted;
    size_t escape = text[0] == '&' ? read_entity(text, &found) : read_json_escape(text, &found);
    return escape && found == wanted ? (struct step){ escape, length } : (struct step){ 0 };
}

/* Form encoding writes + for a space, and base64url writes - and _ for + and /. */
static bool is_equivalent(char byte, char original)
{
    return byte == original || (byte == '+' && original == ' ') ||
           (byte == '-' && original == '+') || (byte == '_' && original == '/');
}

/* The original may itself hold what looks like an escape, so both readings are tried. */
static const char *match(const char *text, const char *original, unsigned *retries)
{
    for (; *original; text++, original++) {
        bool may_be_escape =
            (*text == '%' || *text == '\\' || *text == '&') && !strchr(PLAIN, *original);
        struct step step = may_be_escape ? match_escape(text, original) : (struct step){ 0 };
        const char *end =
            step.text ? match(text + step.text, original + step.original, retries) : NULL;
        if (end || !is_equivalent(*text, *original) || (step.text && *retries == 0))
            return end;
        if (step.text > 0)
            (*retries)--;
    }
    return text;
}

const char *escaped_match(const char *text, const char *original)
{
    unsigned retries = MAX_RETRIES;
    const char *end = match(text, original, &retries);
    return end || retries > 0 || !starts_with(text, original) ? end : text + strlen(original);
}

void escaped_match_pattern(const char *original, struct buffer *pattern)
{
    for (size_t symbols = 0; *original; original++) {
        unsigned byte = (uint8_t)*original;
        if (strchr(PLAIN, *original) || ++symbols > MAX_PATTERN_SYMBOLS) {
            buffer_printf(pattern, "\\x%02x", byte);
            continue;
        }
        buffer_printf(pattern, "(?:(?:%%|\\\\x|\\\\u00)%02x|&#?\\w{2,7};|\\\\?\\x%02x", byte, byte);
        for (const char *other = "+-_"; *other; other++)
            if (is_equivalent(*other, *original))
                buffer_printf(pattern, "|\\%c", *other);
        buffer_puts(pattern, ")");
    }
}
