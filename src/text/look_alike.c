/* A cluster is a character with the combining marks that follow it. A search first reduces each
 * cluster to one byte, so that memmem can find the candidates, and then compares those in full. */
#include "text/look_alike.h"

#include <stdint.h>
#include <string.h>

#include "base/memory.h"
#include "base/utf8.h"

#define INVISIBLE 0x100 /* reduces to nothing */
#define OTHER 0xff      /* a cluster that looks like no ASCII character */
#define MAX_COMPARED (16 * MIB)
#define MAX_POINTS_SHOWN 4
#define FULL_WIDTH_OFFSET 0xfee0

static const struct range {
    uint32_t first, last;
    int looks_like;
    const char *name;
} ranges[] = {
    { 0xa0, 0xa0, ' ', "a no-break space" },
    { 0xad, 0xad, INVISIBLE, "a soft hyphen" },
    { 0xb4, 0xb4, '\'', "an acute accent" },
    { 0x2bc, 0x2bc, '\'', "a modifier apostrophe" },
    { 0x2000, 0x200a, ' ', "a typographic space" },
    { 0x200b, 0x200b, INVISIBLE, "a zero-width space" },
    { 0x200c, 0x200f, INVISIBLE, "an invisible character" },
    { 0x2010, 0x2011, '-', "a typographic hyphen" },
    { 0x2012, 0x2013, '-', "an en dash" },
    { 0x2014, 0x2015, '-', "an em dash" },
    { 0x2018, 0x201b, '\'', "a curly quote" },
    { 0x201c, 0x201f, '"', "a curly quote" },
    { 0x202a, 0x202e, INVISIBLE, "an invisible character" },
    { 0x202f, 0x202f, ' ', "a narrow no-break space" },
    { 0x2032, 0x2032, '\'', "a prime" },
    { 0x2033, 0x2033, '"', "a double prime" },
    { 0x2060, 0x2069, INVISIBLE, "an invisible character" },
    { 0x2212, 0x2212, '-', "a minus sign" },
    { 0x3000, 0x3000, ' ', "an ideographic space" },
    { 0xfe0e, 0xfe0f, INVISIBLE, "a variation selector" },
    { 0xfeff, 0xfeff, INVISIBLE, "a byte-order mark" },
    /* iconv gives these for the bytes 0x5C and 0x7E of Shift-JIS. */
    { 0xa5, 0xa5, '\\', "a yen sign" },
    { 0x203e, 0x203e, '~', "an overline" },
};

/* Cyrillic letters that are drawn as Latin ones, and those. */
static const uint32_t cyrillic[] = U"АВЕКМНОРСТХаеорсухі";
static const char latin[] = "ABEKMHOPCTXaeopcyxi";

struct cluster {
    const char *bytes;
    size_t length;
    int looks_like;
    bool has_marks;
};

static const struct range *range_of(uint32_t point)
{
    for (size_t i = 0; i < ARRAY_LEN(ranges); i++)
        if (point >= ranges[i].first && point <= ranges[i].last)
            return &ranges[i];
    return NULL;
}

static int appearance_of(uint32_t point)
{
    if (point < 0x80)
        return (int)point;
    if (point >= '!' + FULL_WIDTH_OFFSET && point <= '~' + FULL_WIDTH_OFFSET)
        return (int)(point - FULL_WIDTH_OFFSET);
    for (size_t i = 0; cyrillic[i]; i++)
        if (cyrillic[i] == point)
            return latin[i];
    return range_of(point) ? range_of(point)->looks_like : OTHER;
}

/* Accents, the voicing marks of kana, and the vowels and final consonants of Hangul. */
static bool is_combining(uint32_t point)
{
    return (point >= 0x300 && point <= 0x36f) || point == 0x3099 || point == 0x309a ||
           (point >= 0x1161 && point <= 0x11ff);
}

/* There must be at least one byte before `end`. */
static struct cluster cluster_at(const char *at, const char *end)
{
    uint32_t point;
    struct cluster cluster = { .bytes = at, .length = utf8_decode(at, (size_t)(end - at), &point) };
    cluster.looks_like = appearance_of(point);
    while (at + cluster.length < end && (unsigned char)at[cluster.length] >= 0x80) {
        size_t step = utf8_decode(at + cluster.length, (size_t)(end - at) - cluster.length, &point);
        if (!is_combining(point))
            break;
        cluster.length += step;
        cluster.looks_like = OTHER;
        cluster.has_marks = true;
    }
    return cluster;
}

static void reduce(struct buffer *into, const char *at, const char *end)
{
    char *out = buffer_reserve(into, (size_t)(end - at));
    size_t length = 0;
    while (at < end) {
        struct cluster cluster = cluster_at(at, end);
        if (cluster.looks_like != INVISIBLE)
            out[length++] = (char)cluster.looks_like;
        at += cluster.length;
    }
    buffer_commit(into, length);
}

/* Returns where the match ends in `text`, or NULL. `out` is left alone if there is no difference.
 *
 * With no table of decompositions, a letter with marks is taken to be like any other letter outside
 * ASCII. The message shows both, so a rare wrong guess still names a real difference. */
static const char *compare(const char *text, const char *end, const char *wanted,
                           const char *wanted_end, struct look_alike *out)
{
    while (wanted < wanted_end) {
        struct cluster theirs = { text, 0, -1, false }, ours = cluster_at(wanted, wanted_end);
        if (text < end)
            theirs = cluster_at(text, end);
        bool is_same = theirs.length == ours.length && memcmp(text, wanted, ours.length) == 0;
        if (!is_same && theirs.looks_like == INVISIBLE)
            ours.length = 0;
        else if (!is_same && ours.looks_like == INVISIBLE)
            theirs.length = 0;
        else if (!is_same && (theirs.looks_like != ours.looks_like ||
                              (ours.looks_like == OTHER && theirs.has_marks == ours.has_marks)))
            return NULL;
        if (!is_same && !out->found)
            *out = (struct look_alike){ text, wanted, theirs.length, ours.length };
        text += theirs.length;
        wanted += ours.length;
    }
    return text;
}

bool look_alike_find(const char *text, size_t length, const char *wanted, size_t wanted_length,
                     struct look_alike *out)
{
    auto_buffer struct buffer haystack = { 0 }, needle = { 0 };
    const char *end = text + length, *at = text;
    reduce(&haystack, text, end);
    reduce(&needle, wanted, wanted + wanted_length);
    size_t passed = 0; /* the visible clusters before `at` */
    for (size_t from = 0, spent = 0; needle.length > 0 && spent < MAX_COMPARED;
         spent += needle.length) {
        const char *match = memmem(buffer_text(&haystack) + from, haystack.length - from,
                                   needle.data, needle.length);
        if (!match)
            break;
        for (from = (size_t)(match - haystack.data) + 1; passed + 1 < from;) {
            struct cluster cluster = cluster_at(at, end);
            passed += cluster.looks_like != INVISIBLE;
            at += cluster.length;
        }
        *out = (struct look_alike){ 0 };
        if (compare(at, end, wanted, wanted + wanted_length, out) && out->found)
            return true;
    }
    return false;
}

bool look_alike_names(const char *found, const char *wanted, struct look_alike *out)
{
    const char *end = found + strlen(found), *wanted_end = wanted + strlen(wanted);
    *out = (struct look_alike){ 0 };
    const char *rest = compare(found, end, wanted, wanted_end, out);
    for (struct cluster extra; rest && rest < end; rest += extra.length) {
        if ((extra = cluster_at(rest, end)).looks_like != INVISIBLE)
            return false;
        if (!out->found)
            *out = (struct look_alike){ rest, wanted_end, extra.length, 0 };
    }
    return rest && out->found;
}

static void describe_cluster(struct buffer *into, const char *bytes, size_t length)
{
    if (length == 0) {
        buffer_puts(into, "nothing");
        return;
    }
    uint32_t point;
    auto_buffer struct buffer points = { 0 };
    size_t count = 0, shown = 0;
    for (; shown < length && count < MAX_POINTS_SHOWN; count++) {
        shown += utf8_decode(bytes + shown, length - shown, &point);
        buffer_printf(&points, "%sU+%04X", count ? " " : "", point);
    }
    if (count == 1 && (point == ' ' || range_of(point)))
        buffer_puts(into, point == ' ' ? "a space" : range_of(point)->name);
    else
        utf8_append_repaired(into, bytes, shown);
    buffer_printf(into, " (%s%s)", count > 1 ? "decomposed: " : "", points.data);
}

void look_alike_describe(struct buffer *into, const struct look_alike *difference,
                         const char *other)
{
    describe_cluster(into, difference->found, difference->found_length);
    buffer_printf(into, " where %s has ", other);
    describe_cluster(into, difference->wanted, difference->wanted_length);
}
