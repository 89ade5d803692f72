#include "helper/project/patterns.h"

#include <fnmatch.h>
#include <limits.h>
#include <strings.h>

#include "base/memory.h"
#include "base/text.h"
#include "base/utf8.h"

struct pattern {
    char *text;
    bool is_negated, needs_directory;
    bool is_anchored; /* it matches the whole path, and not the last name */
    bool is_literal;
};

static size_t without_trailing_spaces(const char *line, size_t length)
{
    size_t kept = 0;
    for (size_t at = 0; at < length; at++) {
        if (line[at] == '\\' && at + 1 < length)
            kept = ++at + 1;
        else if (line[at] != ' ')
            kept = at + 1;
    }
    return kept;
}

static void add_line(struct patterns *patterns, const char *line, size_t length)
{
    if (length > 0 && line[length - 1] == '\r')
        length--;
    const char *end = line + without_trailing_spaces(line, length);
    if (line == end || *line == '#')
        return;

    struct pattern pattern = { .is_negated = *line == '!', .needs_directory = end[-1] == '/' };
    if (pattern.is_negated)
        line++;
    if (pattern.needs_directory)
        end--;
    pattern.is_anchored = memchr(line, '/', (size_t)(end - line));
    if (pattern.is_anchored && *line == '/')
        line++;
    pattern.text = xstrndup(line, (size_t)(end - line));
    pattern.is_literal = !strpbrk(pattern.text, "*?[\\");
    buffer_append(&patterns->list, &pattern, sizeof pattern);
}

void patterns_add(struct patterns *patterns, const char *text)
{
    text += utf8_bom_length(text, strlen(text));
    while (*text) {
        size_t length = strcspn(text, "\n");
        add_line(patterns, text, length);
        text += text[length] ? length + 1 : length;
    }
}

void patterns_clear(struct patterns *patterns)
{
    struct pattern *list = (void *)patterns->list.data;
    for (size_t i = 0; i < patterns->list.length / sizeof *list; i++)
        free(list[i].text);
    buffer_clear(&patterns->list);
}

/* NULL after the last name. */
static const char *next_name(const char *path)
{
    const char *slash = strchr(path, '/');
    return slash ? slash + 1 : NULL;
}

static bool is_double_star(const char *pattern)
{
    size_t stars = strspn(pattern, "*");
    return stars >= 2 && stars == strcspn(pattern, "/");
}

static bool first_names_match(const char *pattern, const char *path, int flags)
{
    auto_free char *glob = xstrndup(pattern, strcspn(pattern, "/"));
    auto_free char *name = xstrndup(path, strcspn(path, "/"));
    return fnmatch(glob, name, flags) == 0;
}

/* "**" stands for any number of names, and at the end for at least one. After a mismatch it is
 * enough to let the latest "**" take one more, so the time is never exponential. */
static bool path_matches(const char *pattern, const char *path, int flags)
{
    const char *retry_pattern = NULL, *retry_path = NULL;
    while (path) {
        if (pattern && is_double_star(pattern)) {
            retry_pattern = pattern = next_name(pattern);
            retry_path = path;
            if (!pattern)
                return true;
        } else if (pattern && first_names_match(pattern, path, flags)) {
            pattern = next_name(pattern);
            path = next_name(path);
        } else if (retry_pattern) {
            pattern = retry_pattern;
            path = retry_path = next_name(retry_path);
        } else {
            return false;
        }
    }
    return !pattern;
}

static bool matches(const struct pattern *pattern, const char *subject, bool ignores_case)
{
    int flags = ignores_case ? FNM_CASEFOLD : 0;
    if (pattern->is_literal)
        return (ignores_case ? strcasecmp : strcmp)(pattern->text, subject) == 0;
    return pattern->is_anchored ? path_matches(pattern->text, subject, flags)
                                : fnmatch(pattern->text, subject, flags) == 0;
}

enum match patterns_match(const struct patterns *patterns, const char *path, bool is_directory)
{
    const struct pattern *list = (const void *)patterns->list.data;
    const char *name = basename(path);
    for (size_t i = patterns->list.length / sizeof *list; i-- > 0;)
        if ((is_directory || !list[i].needs_directory) &&
            matches(&list[i], list[i].is_anchored ? path : name, patterns->ignores_case))
            return list[i].is_negated ? MATCH_NEGATED : MATCH_POSITIVE;
    return MATCH_NONE;
}
