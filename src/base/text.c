#include "base/text.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <sys/random.h>
#include <time.h>

#include "base/memory.h"
#include "base/utf8.h"

#define COMPARED_LENGTH 64
#define ID_RANDOM_LENGTH 10

/* Crockford's base32, which omits the easily misread i, l, o and u. */
static const char id_alphabet[] = "0123456789abcdefghjkmnpqrstvwxyz";

bool path_is_within(const char *path, const char *directory)
{
    size_t length = streq(directory, "/") ? 0 : strlen(directory);
    return strncmp(path, directory, length) == 0 && (path[length] == '/' || path[length] == '\0');
}

char *path_join(const char *directory, const char *path)
{
    if (path[0] == '/')
        return xstrdup(path);
    return xasprintf("%s/%s", streq(directory, "/") ? "" : directory, path);
}

char *path_parent(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? xstrndup(path, MAX((size_t)(slash - path), 1)) : xstrdup(".");
}

char *path_normalize(const char *path)
{
    auto_free char *copy = xstrdup(path);
    auto_buffer struct buffer normal = { 0 };
    for (char *rest = copy, *part; (part = strsep(&rest, "/"));)
        if (*part && !streq(part, "."))
            buffer_printf(&normal, "/%s", part);
    return xstrdup(normal.length ? normal.data : "/");
}

char *path_resolve(const char *path)
{
    auto_free char *normal = path_normalize(path);
    char *current = xstrdup("/");
    for (char *rest = normal + 1, *part; (part = strsep(&rest, "/")) && *part;) {
        auto_free char *above = current;
        auto_free char *below = xasprintf("%s/%s", streq(above, "/") ? "" : above, part);
        current = streq(part, "..") ? path_parent(above) : realpath(below, NULL) ?: xstrdup(below);
    }
    return current;
}

char *trim_whitespace(const char *text)
{
    text += strspn(text, " \t\r\n");
    size_t length = strlen(text);
    while (length > 0 && isspace((unsigned char)text[length - 1]))
        length--;
    return xstrndup(text, length);
}

size_t count_newlines(const char *bytes, size_t length)
{
    size_t count = 0;
    for (const char *at = bytes, *end = bytes + length;
         at < end && (at = memchr(at, '\n', (size_t)(end - at))); at++)
        count++;
    return count;
}

void append_with_lf(struct buffer *into, const char *bytes, size_t length)
{
    char *out = buffer_reserve(into, length);
    size_t kept = 0;
    for (size_t i = 0; i < length; i++)
        if (bytes[i] != '\r' || i + 1 == length || bytes[i + 1] != '\n')
            out[kept++] = bytes[i];
    buffer_commit(into, kept);
}

void append_to_list(struct buffer *list, const char *item)
{
    buffer_printf(list, "%s%s", list->length ? ", " : "", item);
}

bool parse_number(const char *text, double *out)
{
    char *end;
    double number = strtod(text, &end);
    if (end == text || end[strspn(end, " \t\r\n")] || !isfinite(number) || strpbrk(text, "xX"))
        return false;
    *out = number;
    return true;
}

/* Swapping two neighbouring letters counts as one edit. */
static size_t edit_distance(const char *a, const char *b)
{
    size_t rows = strlen(a), columns = strlen(b), cost[COMPARED_LENGTH + 1][COMPARED_LENGTH + 1];
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            cost[i][j] = i == 0 || j == 0 ? i + j
                                          : MIN(cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]),
                                                MIN(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                cost[i][j] = MIN(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    }
    return cost[rows][columns];
}

static void keep_letters(char into[static COMPARED_LENGTH + 1], const char *name)
{
    size_t length = 0;
    for (; *name && length < COMPARED_LENGTH; name++)
        if (!strchr("-_ ", *name))
            into[length++] = (char)tolower((unsigned char)*name);
    into[length] = '\0';
}

/* Whether `part` begins or ends the name, as "lang" does "language" and "path" does "file_path". */
static bool is_part_of(const char *part, const char *name)
{
    size_t length = strlen(part), rest = strlen(name) - MIN(length, strlen(name));
    return length >= 3 && (starts_with(name, part) || (length >= 4 && streq(name + rest, part)));
}

void did_you_mean_offer(struct did_you_mean *search, const char *candidate)
{
    char typed[COMPARED_LENGTH + 1], known[COMPARED_LENGTH + 1];
    keep_letters(typed, search->typed);
    keep_letters(known, candidate);
    size_t distance = edit_distance(typed, known);
    bool is_typo = distance * 4 <= MAX(strlen(typed), strlen(known)) && distance <= 2;
    if (!is_typo && !is_part_of(typed, known) && !is_part_of(known, typed))
        return;
    if (!search->best || distance < search->distance) {
        search->best = candidate;
        search->distance = distance;
    }
}

char *did_you_mean_sentence(const char *best, const char *quote)
{
    return best ? xasprintf(" Did you mean %s%s%s?", quote, best, quote) : xstrdup("");
}

void id_generate(char id[static ID_SIZE], const char *prefix)
{
    unsigned char random[ID_RANDOM_LENGTH + 1] = { 0 };
    if (getrandom(random, ID_RANDOM_LENGTH, 0) != ID_RANDOM_LENGTH)
        abort();
    for (size_t i = 0; i < ID_RANDOM_LENGTH; i++)
        random[i] = (unsigned char)id_alphabet[random[i] % (sizeof id_alphabet - 1)];
    snprintf(id, ID_SIZE, "%.3s%.10s", prefix, (char *)random);
}

bool id_is_valid(const char *text, const char *prefix)
{
    if (!starts_with(text, prefix))
        return false;
    text += strlen(prefix);
    return strlen(text) == ID_RANDOM_LENGTH && strspn(text, id_alphabet) == ID_RANDOM_LENGTH;
}

void append_percent_encoded(struct buffer *into, const char *text)
{
    for (const unsigned char *at = (const void *)text; *at; at++)
        buffer_printf(into, isalnum(*at) || strchr("-._~", *at) ? "%c" : "%%%02X", *at);
}

char *percent_decode(const char *text, size_t length)
{
    char *decoded = xzalloc(length + 1), *out = decoded;
    for (size_t i = 0; i < length; i++) {
        bool escape = text[i] == '%' && i + 2 < length && isxdigit((unsigned char)text[i + 1]) &&
                      isxdigit((unsigned char)text[i + 2]);
        *out++ =
            (char)(escape ? strtol((char[]){ text[i + 1], text[i + 2], '\0' }, NULL, 16) : text[i]);
        i += escape ? 2 : 0;
    }
    return decoded;
}

void secret_generate(char secret[static SECRET_SIZE])
{
    char part[ID_SIZE];
    for (size_t length = 0; length < SECRET_SIZE - 1; length += strlen(part)) {
        id_generate(part, "");
        memcpy(secret + length, part, strlen(part) + 1);
    }
}

char *time_format(uint64_t wall_ms)
{
    struct tm parts = { 0 };
    char date_time[32] = "";
    strftime(date_time, sizeof date_time, "%FT%T",
             gmtime_r(&(time_t){ (time_t)(wall_ms / 1000) }, &parts));
    return xasprintf("%s.%03dZ", date_time, (int)(wall_ms % 1000));
}

char *duration_format(uint64_t seconds)
{
    static const struct {
        uint64_t seconds;
        const char *name;
    } units[] = { { 86400, "day" }, { 3600, "hour" }, { 60, "minute" }, { 1, "second" } };
    size_t i = 0;
    while (units[i].seconds > MAX(seconds, 1))
        i++;
    unsigned long long count = seconds / units[i].seconds;
    return xasprintf("%llu %s%s", count, units[i].name, count == 1 ? "" : "s");
}

/* Returns the length of a character that a terminal would only display, or else 0. */
static size_t printable_length(const char *bytes, size_t length)
{
    const unsigned char *at = (const unsigned char *)bytes;
    if (*at < 0x80)
        return *at >= ' ' && *at != 0x7f;
    size_t size = *at >= 0xf0 ? 4 : *at >= 0xe0 ? 3 : 2;
    if (size > length || !utf8_is_valid(bytes, size) || (at[0] == 0xc2 && at[1] < 0xa0))
        return 0;
    bool changes_direction = at[0] == 0xe2 && ((at[1] == 0x80 && at[2] >= 0xa8 && at[2] <= 0xae) ||
                                               (at[1] == 0x81 && at[2] >= 0xa6 && at[2] <= 0xa9));
    return changes_direction ? 0 : size;
}

static void append_escaped(struct buffer *into, const char *bytes, size_t length, const char *kept)
{
    for (const char *end = bytes + length; bytes < end;) {
        const char *start = bytes;
        for (size_t size; bytes < end && (size = printable_length(bytes, (size_t)(end - bytes)));)
            bytes += size;
        buffer_append(into, start, (size_t)(bytes - start));
        if (bytes == end)
            break;
        unsigned char byte = (unsigned char)*bytes++;
        if (byte && strchr(kept, byte))
            buffer_append(into, &byte, 1);
        else if (byte < 0x80)
            buffer_printf(into, "^%c", byte ^ 0x40);
        else
            buffer_printf(into, "<%02X>", byte);
    }
}

void append_printable(struct buffer *into, const char *bytes, size_t length)
{
    append_escaped(into, bytes, length, "\t\n");
}

void append_printable_line(struct buffer *into, const char *text)
{
    append_escaped(into, text, strlen(text), "");
}

void append_shell_word(struct buffer *into, const char *word)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./:,@";
    buffer_puts(into, into->length > 0 ? " " : "");
    if (*word && !word[strspn(word, plain)]) {
        buffer_puts(into, word);
        return;
    }
    buffer_puts(into, "'");
    for (; *word; word++)
        if (*word == '\'')
            buffer_puts(into, "'\\''");
        else
            buffer_append(into, word, 1);
    buffer_puts(into, "'");
}
