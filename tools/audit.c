#include "tools/audit.h"

#include "base/utf8.h"

#define MAX_DETAIL KIB

static struct audit *audit_of(const struct call *call)
{
    return &client_of(call)->manager->audit;
}

/* A login or a query may hold a token of no known format. */
static void append_url(struct buffer *detail, const char *url)
{
    const char *scheme_end = strstr(url, "://");
    size_t scheme = scheme_end && scheme_end < url + strcspn(url, "?#@")
                        ? (size_t)(scheme_end - url) + strlen("://")
                        : 0;
    buffer_append(detail, url, scheme);
    url += scheme;
    const char *login_end = memrchr(url, '@', strcspn(url, "/?#"));
    url = login_end ? login_end + 1 : url;
    buffer_append(detail, url, strcspn(url, "?#"));
}

/* The arguments that say what a call is about, and never its data. */
static json_t *detail_of(json_t *args)
{
    static const char *const names[] = { "language", "action",    "direction",     "name",
                                         "path",     "host_path", "port",          "url",
                                         "repo",     "ref",       "from_snapshot", "delete_files" };
    auto_buffer struct buffer detail = { 0 };
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        const json_t *value = json_object_get(args, names[i]);
        if (!value)
            continue;
        buffer_puts(&detail, detail.length ? " " : "");
        buffer_puts(&detail, names[i]);
        buffer_puts(&detail, "=");
        if (!json_is_string(value))
            json_append_dump(&detail, value);
        else if (streq(names[i], "url") || streq(names[i], "repo"))
            append_url(&detail, json_string_value(value));
        else
            buffer_puts(&detail, json_string_value(value));
    }
    size_t length = utf8_fit_start(detail.data, detail.length, MAX_DETAIL);
    return length ? json_from_bytes(detail.data, length) : NULL;
}

void journal_open(struct call *call)
{
    json_t *entry = audit_new_entry(audit_of(call), "call", client_of(call)->principal);
    task_of(call)->entry = entry;
    if (!entry)
        return;
    json_object_set(entry, "tool", json_object_get(call->tool->schema, "name"));
    json_object_set_new(entry, "detail", detail_of(call->args));
    json_object_set(entry, "process_id", json_object_get(call->args, "process_id"));
    audit_add_code(audit_of(call), entry, json_object_get(call->args, "code"));
}

static void name_sandbox(struct call *call, json_t *entry)
{
    const struct sandbox *box = task_of(call)->box;
    const char *asked = json_get_string(call->args, "sandbox_id", "");
    if (box)
        json_object_set_new(entry, "name", json_string(box->metadata->name));
    else if (store_name_is_valid(asked))
        json_set_string(entry, id_is_valid(asked, SANDBOX_ID_PREFIX) ? "sandbox_id" : "name",
                        asked);
    json_object_set(entry, "sandbox_id", json_object_get(call->facts, "sandbox_id"));
}

void journal_begin(struct call *call)
{
    json_t *entry = task_of(call)->entry;
    if (!entry)
        return;
    name_sandbox(call, entry);
    audit_begin(audit_of(call), entry);
}

static const char *outcome_of(const struct call *call)
{
    const json_t *passed = json_object_get(call->facts, "passed");
    if (!call->sink)
        return "cancelled";
    if (passed)
        return json_is_true(passed) ? "passed" : "failed";
    return json_get_string(json_object_get(call->facts, "error"), "code",
                           json_get_string(call->facts, "status", "ok"));
}

void journal_add_findings(json_t *entry, const json_t *findings)
{
    auto_buffer struct buffer rules = { 0 };
    for (size_t i = 0; i < json_array_size(findings); i++)
        append_to_list(&rules, json_get_string(json_array_get(findings, i), "rule", ""));
    if (rules.length > 0)
        json_set_string(entry, "findings", rules.data);
}

static void add_masks(json_t *entry, json_t *masks)
{
    uint64_t total = 0;
    const char *kind;
    json_t *count;
    json_object_foreach (masks, kind, count)
        total += (uint64_t)json_integer_value(count);
    if (total > 0)
        json_set_count(entry, "masked", total);
}

void journal_end(struct call *call)
{
    json_auto_t *entry = task_of(call)->entry;
    metrics_count_call(client_of(call)->manager->metrics,
                       json_get_string(call->tool->schema, "name", ""), outcome_of(call),
                       uv_hrtime() - task_of(call)->began_ns);
    if (!entry)
        return;
    name_sandbox(call, entry);
    json_object_set(entry, "process_id", json_object_get(call->facts, "process_id"));
    json_object_set(entry, "reason",
                    json_object_get(json_object_get(call->facts, "error"), "message"));
    journal_add_findings(entry, json_object_get(call->facts, "findings"));
    add_masks(entry, task_of(call)->masks);
    audit_end(audit_of(call), entry, outcome_of(call));
}
