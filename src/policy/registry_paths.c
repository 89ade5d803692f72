#include "policy/registry_paths.h"

#include <ctype.h>
#include <strings.h>

#include "base/memory.h"
#include "base/text.h"

#define SHORTEST_TOKEN 12
#define SHORTEST_LETTER_RUN 14

/* Whether a word ends between `at[0]` and `at[1]` without a separator, as in "camelCase" or
 * "py310". */
static bool is_word_break(const unsigned char *at)
{
    if (!isalnum(at[0]) || !isalnum(at[1]))
        return false;
    return !isdigit(at[0]) != !isdigit(at[1]) ||
           (isupper(at[1]) && (islower(at[0]) || islower(at[2])));
}

/* Tells tokens from names, which are made of words. Random text has a word break every two or three
 * characters or, if it is all letters of one case, few vowels. */
static bool looks_random(const char *segment)
{
    size_t length = strlen(segment), breaks = 0, letters = 0, vowels = 0;
    bool is_unpronounceable = false;
    for (const unsigned char *at = (const unsigned char *)segment; *at; at++) {
        breaks += is_word_break(at);
        letters = isalnum(*at) ? letters + !!isalpha(*at) : 0;
        vowels = isalnum(*at) ? vowels + !!strchr("aeiou", tolower(*at)) : 0;
        is_unpronounceable |=
            !isalnum(at[1]) && letters >= SHORTEST_LETTER_RUN && vowels * 4 < letters;
    }
    return length >= SHORTEST_TOKEN &&
           (is_unpronounceable || breaks * 4 >= MIN(length, 2 * SHORTEST_TOKEN));
}

static bool holds_secret(const char *segment, const char *secret)
{
    auto_free char *decoded = percent_decode(segment, strlen(segment));
    return secret && strstr(decoded, secret);
}

void registry_path_mask(char *path, const char *secret)
{
    /* Azure's feeds have public GUIDs in their paths, and take credentials in a header. */
    bool is_azure = strstr(path, "/_packaging/");
    for (char *at = path; *(at += strspn(at, "/"));) {
        size_t length = strcspn(at, "/");
        auto_free char *segment = xstrndup(at, length);
        if (holds_secret(segment, secret) || (!is_azure && looks_random(segment)))
            memset(at, '*', length);
        at += length;
    }
}

char *registry_path_next_token(const struct registry_path *path, size_t *offset)
{
    size_t start = *offset + strcspn(path->masked + *offset, "*");
    size_t length = strspn(path->masked + start, "*");
    *offset = start + length;
    return length > 0 ? xstrndup(path->real + start, length) : NULL;
}

bool registry_path_is_for(const struct registry_path *path, const struct endpoint *endpoint)
{
    return hosts_are_same(path->endpoint.host, endpoint->host) &&
           path->endpoint.port == endpoint->port;
}

void registry_paths_add(struct registry_paths *paths, const struct registry_path *path)
{
    paths->items = xrealloc(paths->items, (paths->count + 1) * sizeof *path);
    struct registry_path *copy = &paths->items[paths->count++];
    size_t length = strlen(path->real);
    while (length > 0 && path->real[length - 1] == '/')
        length--;
    *copy = *path;
    copy->real = xstrndup(path->real, length);
    copy->masked = xstrndup(path->masked, length);
}

void registry_paths_clear(struct registry_paths *paths)
{
    for (size_t i = 0; i < paths->count; i++) {
        free(paths->items[i].real);
        free(paths->items[i].masked);
    }
    free(paths->items);
    *paths = (struct registry_paths){ 0 };
}

void registry_paths_mark_go(struct registry_paths *paths, size_t first)
{
    for (size_t i = first; i < paths->count; i++)
        paths->items[i].is_go = true;
}

bool registry_paths_have_go(const struct registry_paths *paths, const struct endpoint *endpoint)
{
    for (size_t i = 0; i < paths->count; i++)
        if (paths->items[i].is_go && registry_path_is_for(&paths->items[i], endpoint))
            return true;
    return false;
}

/* Matches the first `length` bytes of `masked` against the start of `path`, where a client may have
 * written an asterisk as %2A. Returns the length of the match in `path`, or -1. */
static ssize_t match_prefix(const char *path, const char *masked, size_t length)
{
    const char *at = path;
    for (size_t i = 0; i < length; i++) {
        if (masked[i] == '*' && strncasecmp(at, "%2A", strlen("%2A")) == 0)
            at += strlen("%2A");
        else if (*at++ != masked[i])
            return -1;
    }
    return !*at || *at == '/' || *at == '?' ? at - path : -1;
}

bool registry_paths_have_npm(const struct registry_paths *paths, const struct endpoint *endpoint,
                             const char *path, size_t length)
{
    for (size_t i = 0; i < paths->count; i++) {
        const struct registry_path *each = &paths->items[i];
        if (each->is_npm && registry_path_is_for(each, endpoint) &&
            match_prefix(path, each->masked, strlen(each->masked)) == (ssize_t)length)
            return true;
    }
    return false;
}

/* Returns the length of the longest prefix of complete segments that `path` shares with `masked`,
 * or 0 unless that covers every token. The prefix may be shorter than `masked`, because a
 * registry's links can diverge after the token. */
static size_t shared_length(const char *path, const char *masked)
{
    const char *last = strrchr(masked, '*');
    for (size_t length = strlen(masked); last && masked + length > last; length--)
        if ((!masked[length] || masked[length] == '/') && match_prefix(path, masked, length) >= 0)
            return length;
    return 0;
}

void registry_paths_unmask(const struct registry_paths *paths, const struct endpoint *endpoint,
                           bool is_private, const char *path, struct buffer *into)
{
    /* Two repositories on one host may have tokens of the same length, so choose the longest
     * match. */
    const struct registry_path *best = NULL;
    size_t longest = 0;
    for (size_t i = 0; i < paths->count; i++) {
        const struct registry_path *each = &paths->items[i];
        if (!registry_path_is_for(each, endpoint) || (each->is_secure && !is_private))
            continue;
        size_t length = shared_length(path, each->masked);
        if (length > longest) {
            best = each;
            longest = length;
        }
    }
    if (best) {
        buffer_append(into, best->real, longest);
        path += match_prefix(path, best->masked, longest);
    }
    buffer_puts(into, path);
}
