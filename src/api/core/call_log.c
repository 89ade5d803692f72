#include "api/core/call_log.h"

#include "base/utf8.h"
#include "sandbox/client.h"
#include "sandbox/usage/metrics.h"

#define MAX_DETAIL KIB

static void append_url(struct buffer *detail, const char *url)
{
    const char *scheme_end = strstr(url, "://");
    size_t scheme = scheme_end && scheme_end < url + strcspn(url, "?#@")
                        ? (size_t)(scheme_end - url) + strlen("://")
                        : 0;
    buffer_append(detail, url, scheme);
    url += scheme;
    const char *credentials_end = memrchr(url, '@', strcspn(url, "/?#"));
    url = credentials_end ? credentials_end + 1 : url;
    buffer_append(detail, url, strcspn(url, "?#"));
}

void call_detail_append(struct buffer *detail, const char *name, const char *value, bool is_url)
{
    if (detail->length > 0)
        buffer_puts(detail, " ");
    buffer_puts(detail, name);
    buffer_puts(detail, "=");
    if (is_url)
        append_url(detail, value);
    else
        buffer_puts(detail, value);
}

void call_log_open(struct call_log *log, const struct client *client,
                   const struct call_description *call)
{
    struct audit *audit = &client->manager->audit;
    *log = (struct call_log){ .name = call->name,
                              .manager = client->manager,
                              .entry = audit_new_entry(audit, "call", client->principal),
                              .began_ns = uv_hrtime() };
    if (!log->entry)
        return;
    call_log_set(log, "tool", call->name);
    call_log_set(log, "process_id", call->job_id);
    size_t length =
        call->detail ? utf8_fit_start(call->detail, strlen(call->detail), MAX_DETAIL) : 0;
    if (length > 0)
        json_object_set_new(log->entry, "detail", json_from_bytes(call->detail, length));
    audit_add_code(audit, log->entry, call->code);
}

void call_log_set(struct call_log *log, const char *column, const char *value)
{
    if (log->entry && value && *value)
        json_set_string(log->entry, column, value);
}

void call_log_begin(struct call_log *log)
{
    if (log->entry)
        audit_begin(&log->manager->audit, log->entry);
}

void call_log_end(struct call_log *log, const char *outcome, const struct error *err,
                  uint64_t masked)
{
    if (log->name)
        metrics_count_call(log->manager->metrics, log->name, outcome, uv_hrtime() - log->began_ns);
    if (log->entry && err) {
        auto_buffer struct buffer reason = { 0 };
        buffer_puts(&reason, err->message);
        redact_buffer(log->manager->options.redactor, &reason, SEARCH_TEXT, NULL);
        call_log_set(log, "reason", reason.data);
    }
    if (log->entry && masked > 0)
        json_set_count(log->entry, "masked", masked);
    if (log->entry)
        audit_end(&log->manager->audit, log->entry, outcome);
    json_decref(log->entry);
    *log = (struct call_log){ 0 };
}
