/* A key's lines may have any prefix or suffix: quotes, line numbers, a diff's sign, a log's time.
 * So a line is judged by its words, which here are runs of base64 characters. A long or
 * random-looking word is key material. A short one, as on a key's last line, is key material if its
 * line has no more words than the key line before it, and stands alone between two key lines.
 *
 * Each byte is read a fixed number of times: the search before an END line stops at the previous
 * BEGIN or END line. */
#include "redact/private_key.h"

#include <ctype.h>
#include <string.h>

#include "base/memory.h"

#define DASHES "-----"
#define LONG_WORD 40
#define MEDIUM_WORD 12
#define SHORT_WORD 8
#define FULL_LINE 60
/* The most that may lie between two pieces of key material before an END line. */
#define MAX_GAP_BYTES 300
#define MAX_GAP_LINES 4

static bool is_base64(char byte)
{
    return isalnum((unsigned char)byte) || byte == '+' || byte == '/';
}

static bool has_capital(const char *word, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (isupper((unsigned char)word[i]))
            return true;
    return false;
}

/* Base64 changes between capitals, small letters and digits at two characters in three. Names and
 * paths do so far less often. */
static bool looks_random(const char *word, size_t length)
{
    size_t changes = 0;
    for (size_t i = 1; i < length; i++) {
        unsigned char a = (unsigned char)word[i - 1], b = (unsigned char)word[i];
        if (!isupper(a) != !isupper(b) || !isdigit(a) != !isdigit(b))
            changes++;
    }
    return changes * 3 >= length && has_capital(word, length);
}

static bool has_marker_or_header(const char *line, size_t length)
{
    static const char *const labels[] = { DASHES "BEGIN", DASHES "END", "Proc-Type: ",
                                          "DEK-Info: ",   "Version: ",  "Comment: " };
    for (size_t i = 0; i < ARRAY_LEN(labels); i++)
        if (memmem(line, length, labels[i], strlen(labels[i])))
            return true;
    return false;
}

/* Counts the line's `words`. `key_words` is that count for the previous key line. */
static bool is_key_line(const char *line, size_t length, size_t key_words, size_t *words)
{
    bool is_certain = has_marker_or_header(line, length), is_likely = false;
    *words = 0;
    for (size_t start = 0, end; start < length; start = end + 1) {
        for (end = start; end < length && is_base64(line[end]);)
            end++;
        size_t size = end - start;
        if (size == 0)
            continue;
        ++*words;
        bool is_pgp_checksum = size == 4 && start > 0 && line[start - 1] == '=' &&
                               (start == 1 || !isalnum((unsigned char)line[start - 2]));
        bool is_padded = end < length && line[end] == '=';
        is_certain |=
            size >= LONG_WORD || (size >= MEDIUM_WORD && looks_random(line + start, size));
        is_likely |= size >= MEDIUM_WORD || is_pgp_checksum || is_padded;
    }
    return is_certain || (is_likely && *words <= key_words);
}

/* The words between the start of a line and a match that begins in it. */
static size_t count_prefix_words(const char *text, size_t start)
{
    size_t words = 0;
    for (size_t at = start; at > 0 && start - at < MAX_GAP_BYTES && text[at - 1] != '\n'; at--)
        if (is_base64(text[at - 1]) && !is_base64(text[at]))
            words++;
    return words;
}

void private_key_split(const char *text, struct span match, struct buffer *spans)
{
    /* In a JSON string, lines end with a written \n. */
    const char *newline = memchr(text + match.start, '\n', match.end - match.start) ? "\n" : "\\n";
    struct span span = match;
    size_t key_words = 0, other_lines = 0;
    bool is_interrupted = false;
    for (size_t start = match.start, end; start < match.end; start = end + strlen(newline)) {
        const char *found = memmem(text + start, match.end - start, newline, strlen(newline));
        end = found ? (size_t)(found - text) : match.end;
        size_t words;
        bool is_first = start == match.start;
        if (!is_key_line(text + start, end - start, key_words, &words) && found && !is_first) {
            if (words > 0 && (++other_lines > 1 || words > key_words))
                is_interrupted = true;
            continue;
        }
        if (is_interrupted) {
            buffer_append(spans, &span, sizeof span);
            span.start = start;
        }
        span.end = found && text[end - 1] == '\r' ? end - 1 : end;
        key_words = is_first ? words + count_prefix_words(text, start) : words;
        other_lines = 0;
        is_interrupted = false;
    }
    buffer_append(spans, &span, sizeof span);
}

/* With no BEGIN line as evidence, a short word counts only at the end of a line. */
static bool is_key_material(const char *word, size_t length, bool ends_line)
{
    if (length >= FULL_LINE)
        return has_capital(word, length);
    if (length >= LONG_WORD)
        return looks_random(word, length);
    return ends_line && (word[length] == '=' ? has_capital(word, length)
                                             : length >= SHORT_WORD && looks_random(word, length));
}

void private_key_find_before_end(const char *text, struct span match, struct buffer *spans)
{
    size_t marker = match.start, lines = 0, dashes = 0;
    bool ends_line = false;
    for (size_t at = marker; at > 0 && match.start - at < MAX_GAP_BYTES && lines <= MAX_GAP_LINES &&
                             dashes < strlen(DASHES);) {
        size_t end = at;
        while (at > 0 && is_base64(text[at - 1]))
            at--;
        if (at == end) {
            dashes = text[--at] == '-' ? dashes + 1 : 0;
            if (text[at] == '\n') {
                lines++;
                ends_line = true;
            }
            continue;
        }
        bool is_escape = at > 0 && text[at - 1] == '\\' && (text[at] == 'n' || text[at] == 'r');
        size_t start = is_escape ? at + 1 : at;
        if (is_key_material(text + start, end - start, ends_line && lines <= 1)) {
            match.start = start;
            lines = 0;
        }
        ends_line = is_escape;
        dashes = 0;
    }
    if (match.start < marker)
        private_key_split(text, match, spans);
}
