#include "redact/redactor.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/memory.h"
#include "base/text.h"
#include "redact/escaped_match.h"
#include "redact/patterns.h"
#include "redact/stream_mask.h"

#define MATCH_LIMIT 200000
#define HEAP_LIMIT_KIB 4096
#define ELLIPSIS "\xe2\x80\xa6"
/* A shorter prefix of a secret reveals nothing, and would match everywhere. */
#define MIN_PARTIAL 4
#define MIN_TRUNCATED 12
#define MAX_PARTIAL (4 * KIB)

struct rule {
    char *kind;
    pcre2_code *code, *unfinished;
    uint32_t min_length;
    size_t (*check)(const char *match, size_t length);
    void (*find_spans)(const char *text, struct span match, struct buffer *spans);
    bool is_personal;
    bool has_distinct_prefix; /* a partial match of MIN_TRUNCATED bytes is no coincidence */
};

struct redactor {
    struct rule *rules;
    size_t count;
    pcre2_match_context *limits;
};

static pcre2_code *compile(const char *kind, const char *pattern, uint32_t options,
                           struct error *err)
{
    int error_code;
    size_t offset;
    PCRE2_UCHAR why[128];
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, options,
                                     &error_code, &offset, NULL);
    if (code)
        return code;
    pcre2_get_error_message(error_code, why, sizeof why);
    error_set(err, ERR_INVALID_ARGUMENT,
              "The pattern '%s' is not a valid PCRE2 regular expression: %s, after %zu bytes.",
              kind, why, offset);
    return NULL;
}

static struct rule *add_rule(struct redactor *redactor, const char *kind, const char *pattern,
                             uint32_t options, struct error *err)
{
    pcre2_code *code = compile(kind, pattern, options, err);
    if (!code)
        return NULL;
    redactor->rules = xrealloc(redactor->rules, (redactor->count + 1) * sizeof *redactor->rules);
    struct rule *rule = &redactor->rules[redactor->count++];
    *rule = (struct rule){ .kind = xstrdup(kind), .code = code };
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
    pcre2_pattern_info(code, PCRE2_INFO_MINLENGTH, &rule->min_length);
    return rule;
}

static int add_secrets(struct redactor *redactor, const struct policy *policy, struct error *err)
{
    __attribute__((cleanup(mask_clear))) struct mask mask = { 0 };
    for (size_t i = 0; i < policy->secret_count; i++)
        if (strlen(policy->secrets[i].value) >= MIN_PARTIAL)
            mask_add(&mask, policy->secrets[i].value);
    const char *form;
    json_t *ignored;
    json_object_foreach (mask.forms, form, ignored) {
        auto_buffer struct buffer pattern = { 0 };
        escaped_match_pattern(form, &pattern);
        struct rule *rule = add_rule(redactor, "secret", pattern.data, PCRE2_CASELESS, err);
        if (!rule)
            return -1;
        rule->has_distinct_prefix = true;
    }
    return 0;
}

static int add_format(struct redactor *redactor, const struct format *format, struct error *err)
{
    struct rule *rule = add_rule(redactor, format->kind, format->pattern, 0, err);
    if (!rule)
        return -1;
    rule->check = format->check;
    rule->find_spans = format->find_spans;
    rule->is_personal = format->is_personal;
    rule->has_distinct_prefix = !format->is_personal;
    if (format->unfinished)
        rule->unfinished = compile(format->kind, format->unfinished, 0, err);
    return format->unfinished && !rule->unfinished ? -1 : 0;
}

static int add_pattern(struct redactor *redactor, const char *text, struct error *err)
{
    size_t length = strspn(text, KIND_CHARACTERS);
    if (length == 0 || length > MAX_KIND || text[length] != '=' || !text[length + 1])
        return fail(
            err, ERR_INVALID_ARGUMENT,
            "--redact-pattern takes NAME=REGEX, such as ticket=TK-[0-9]{6}. The name, of up "
            "to %d letters, digits, _ and -, is shown in the mask.",
            MAX_KIND);
    auto_free char *kind = xstrndup(text, length);
    uint32_t options = PCRE2_MULTILINE | PCRE2_UTF | PCRE2_UCP | PCRE2_MATCH_INVALID_UTF;
    auto_free char *pattern = xasprintf("(*ANYCRLF)%s", text + length + 1);
    /* Compile it without the prefix first, so that an error's offset refers to what the operator
     * typed. */
    pcre2_code *as_typed = compile(kind, text + length + 1, options, err);
    pcre2_code_free(as_typed);
    return as_typed && add_rule(redactor, kind, pattern, options, err) ? 0 : -1;
}

int redactor_new(enum redaction_level level, const struct policy *policy, const json_t *patterns,
                 struct redactor **out, struct error *err)
{
    if (level == REDACT_OFF && json_array_size(patterns) > 0)
        return fail(err, ERR_INVALID_ARGUMENT,
                    "--redact-pattern does nothing with --redact off. Drop one of the two.");
    if (level == REDACT_OFF)
        return 0;
    struct redactor *redactor = xzalloc(sizeof *redactor);
    redactor->limits = pcre2_match_context_create(NULL);
    pcre2_set_match_limit(redactor->limits, MATCH_LIMIT);
    pcre2_set_heap_limit(redactor->limits, HEAP_LIMIT_KIB);

    int result = add_secrets(redactor, policy, err);
    for (const struct format *format = formats; result == 0 && format->kind; format++)
        if (!format->is_personal || level == REDACT_PII)
            result = add_format(redactor, format, err);
    for (size_t i = 0; result == 0 && i < json_array_size(patterns); i++)
        result = add_pattern(redactor, json_string_value(json_array_get(patterns, i)), err);
    if (result < 0)
        redactor_free(redactor);
    else
        *out = redactor;
    return result;
}

void redactor_free(struct redactor *redactor)
{
    if (!redactor)
        return;
    for (struct rule *rule = redactor->rules; redactor->count-- > 0; rule++) {
        free(rule->kind);
        pcre2_code_free(rule->code);
        pcre2_code_free(rule->unfinished);
    }
    pcre2_match_context_free(redactor->limits);
    free(redactor->rules);
    free(redactor);
}

/* The state of one search. */
struct scan {
    const struct redactor *redactor;
    const char *bytes;
    size_t length;
    pcre2_match_data *data;
};

static void scan_clear(struct scan *scan)
{
    pcre2_match_data_free(scan->data);
}
#define auto_scan __attribute__((cleanup(scan_clear)))

static int match(struct scan *scan, const pcre2_code *code, size_t from, uint32_t options,
                 struct span *span)
{
    scan->data = scan->data ?: pcre2_match_data_create(1, NULL);
    int status = pcre2_match(code, (PCRE2_SPTR)scan->bytes, scan->length, from,
                             options | PCRE2_NOTEMPTY, scan->data, scan->redactor->limits);
    const size_t *found = pcre2_get_ovector_pointer(scan->data);
    bool is_found = status >= 0 || status == PCRE2_ERROR_PARTIAL;
    span->start = is_found ? found[0] : from;
    span->end = is_found ? found[1] : scan->length;
    return status;
}

static void find_all(struct scan *scan, const struct rule *rule, struct buffer *spans)
{
    struct span span = { .kind = rule->kind };
    for (size_t from = 0; from < scan->length; from = MAX(span.end, span.start + 1)) {
        int status = match(scan, rule->code, from, 0, &span);
        if (status == PCRE2_ERROR_NOMATCH)
            return;
        if (status < 0)
            span.kind = "unchecked";
        else if (rule->check)
            span.end = span.start + rule->check(scan->bytes + span.start, span.end - span.start);
        if (status >= 0 && rule->find_spans)
            rule->find_spans(scan->bytes, span, spans);
        else if (span.end > span.start)
            buffer_append(spans, &span, sizeof span);
    }
}

static size_t find_unfinished(struct scan *scan, const struct rule *rule, size_t from)
{
    struct span span = { .end = MAX(from, scan->length - MIN(scan->length, MAX_PARTIAL)) };
    if (rule->unfinished)
        return match(scan, rule->unfinished, span.end, 0, &span) >= 0 ? span.start : scan->length;
    int status = 0;
    while (status >= 0 && span.end < scan->length)
        status = match(scan, rule->code, span.end, PCRE2_PARTIAL_SOFT, &span);
    return status == PCRE2_ERROR_PARTIAL ? span.start : scan->length;
}

static void find_truncated(struct scan *scan, const struct rule *rule, struct buffer *spans)
{
    size_t length = scan->length, min_length = rule->unfinished ? 1 : MIN_TRUNCATED;
    for (size_t from = 0; from < length; from = scan->length + strlen(ELLIPSIS)) {
        const char *cut = memmem(scan->bytes + from, length - from, ELLIPSIS, strlen(ELLIPSIS));
        scan->length = cut ? (size_t)(cut - scan->bytes) : length;
        struct span span = { find_unfinished(scan, rule, from), scan->length, rule->kind };
        if (span.end - span.start >= min_length)
            buffer_append(spans, &span, sizeof span);
    }
    scan->length = length;
}

/* Sorts by start, longest first, so that the longest names the merged span. glibc's qsort is
 * stable. */
static int compare_spans(const void *left, const void *right)
{
    const struct span *a = left, *b = right;
    return a->start != b->start ? (a->start > b->start) - (a->start < b->start)
                                : (a->end < b->end) - (a->end > b->end);
}

static void merge(struct buffer *spans)
{
    struct span *all = (void *)spans->data, *last = all;
    size_t count = spans->length / sizeof *all;
    if (count < 2)
        return;
    qsort(all, count, sizeof *all, compare_spans);
    for (const struct span *next = all + 1; next < all + count; next++) {
        if (next->start < last->end)
            last->end = MAX(last->end, next->end);
        else
            *++last = *next;
    }
    buffer_truncate(spans, (size_t)(last + 1 - all) * sizeof *all);
}

static void find_with_each_rule(const struct redactor *redactor, const char *bytes, size_t length,
                                enum search search, struct buffer *spans)
{
    auto_scan struct scan scan = { redactor, bytes, length, NULL };
    for (size_t i = 0; i < redactor->count; i++) {
        const struct rule *rule = &redactor->rules[i];
        if (length >= rule->min_length && !(search == SEARCH_IMAGE && rule->is_personal))
            find_all(&scan, rule, spans);
        if (search == SEARCH_CUT && rule->has_distinct_prefix)
            find_truncated(&scan, rule, spans);
    }
    merge(spans);
}

static bool has_nul_at_distance(const char *bytes, size_t length, size_t at, size_t distance)
{
    return (at >= distance && !bytes[at - distance]) ||
           (at + distance < length && !bytes[at + distance]);
}

/* In UTF-16 and UTF-32, the NULs between a token's characters repeat every 2 or 4 bytes. */
static bool is_padding(const char *bytes, size_t length, size_t at)
{
    return !bytes[at] &&
           (has_nul_at_distance(bytes, length, at, 2) || has_nul_at_distance(bytes, length, at, 4));
}

/* Searches a copy without the padding, and maps the spans back to the original offsets. */
static void find_in_utf16(const struct redactor *redactor, const char *bytes, size_t length,
                          enum search search, struct buffer *spans)
{
    auto_buffer struct buffer found = { 0 };
    auto_free char *narrow = xmalloc(length);
    size_t count = 0;
    for (size_t at = 0; at < length; at++)
        if (!is_padding(bytes, length, at))
            narrow[count++] = bytes[at];
    find_with_each_rule(redactor, narrow, count, search, &found);

    struct span *span = (void *)found.data;
    size_t left = found.length / sizeof *span, start = 0;
    for (size_t at = 0, passed = 0; left > 0; at++) {
        if (is_padding(bytes, length, at))
            continue;
        start = passed == span->start ? at : start;
        if (++passed < span->end)
            continue;
        buffer_append(spans, &(struct span){ start, at + 1, span++->kind }, sizeof *span);
        left--;
    }
    merge(spans);
}

void redactor_find(const struct redactor *redactor, const char *bytes, size_t length,
                   enum search search, struct buffer *spans)
{
    if (!redactor || length == 0)
        return;
    find_with_each_rule(redactor, bytes, length, search, spans);
    if (memchr(bytes, '\0', length))
        find_in_utf16(redactor, bytes, length, search, spans);
}

size_t redactor_find_unfinished(const struct redactor *redactor, const char *bytes, size_t length)
{
    auto_scan struct scan scan = { redactor, bytes, length, NULL };
    size_t earliest = length;
    for (size_t i = 0; redactor && length > 0 && i < redactor->count; i++) {
        size_t start = find_unfinished(&scan, &redactor->rules[i], 0);
        if (length - start >= MIN_PARTIAL || redactor->rules[i].unfinished)
            earliest = MIN(earliest, start);
    }
    return earliest;
}

bool redactor_has_kind(const struct redactor *redactor, const char *kind)
{
    for (size_t i = 0; redactor && i < redactor->count; i++)
        if (streq(redactor->rules[i].kind, kind) || streq(kind, "unchecked"))
            return true;
    return false;
}
