#include "browser/observe.h"

#include "base/clock.h"
#include "base/utf8.h"
#include "browser/devtools.h"
#include "net/http.h"

#define MAX_LISTED 15
/* Less than MAX_LISTED, so that console errors cannot crowd out exceptions. */
#define MAX_FROM_CONSOLE 10
/* Less than MAX_LISTED, so that trackers cannot crowd out the requests to the app itself. */
#define MAX_EXTERNAL 8
/* The most frames of a stack, arguments of a console call, or members of an object. */
#define MAX_PARTS 8
#define MAX_IN_FLIGHT 2000
#define MAX_TEXT 400
#define MAX_STACK 2000
/* The time that a page gets to show what it has received. */
#define RENDER_MS 50
/* A request for data that is older may be a long poll. */
#define MAX_DATA_AGE_MS 5000
#define FRAME "\n    at "

void observations_clear(struct observations *observed)
{
    json_decref(observed->errors);
    json_decref(observed->console);
    json_decref(observed->failed_requests);
    json_decref(observed->dialogs);
    json_decref(observed->popups);
    json_decref(observed->in_flight);
    *observed = (struct observations){ 0 };
}

void observations_reset(struct observations *observed)
{
    observations_clear(observed);
    *observed = (struct observations){ .errors = json_array(),
                                       .console = json_array(),
                                       .failed_requests = json_array(),
                                       .dialogs = json_array(),
                                       .popups = json_array(),
                                       .in_flight = json_object() };
}

static json_t *clipped(const char *text, size_t most)
{
    return json_from_bytes(text, utf8_fit_start(text, strlen(text), most));
}

/* Takes the reference. A duplicate is left out. */
static void add_to_list(json_t *array, json_t *item, size_t most)
{
    json_auto_t *owned = item;
    for (size_t i = 0; i < json_array_size(array); i++)
        if (json_equal(json_array_get(array, i), owned))
            return;
    if (json_array_size(array) < most)
        json_array_append(array, owned);
}

static void append_frame(struct buffer *text, const json_t *frame)
{
    if (*json_get_string(frame, "url", ""))
        buffer_printf(text, FRAME "%.300s:%d:%d", json_get_string(frame, "url", ""),
                      (int)(json_get_count(frame, "lineNumber", 0) + 1),
                      (int)(json_get_count(frame, "columnNumber", 0) + 1));
}

/* `source` has the error's location. It is an exception's details, a console call or a log entry.
 */
static void add_error(struct observations *observed, struct buffer *text, const json_t *source,
                      bool uncaught)
{
    json_t *frames = json_object_get(json_object_get(source, "stackTrace"), "callFrames");
    buffer_reserve(text, 0);
    for (size_t i = 0; i < MIN(json_array_size(frames), MAX_PARTS); i++)
        append_frame(text, json_array_get(frames, i));
    append_frame(text, source);

    char *stack = strstr(text->data, FRAME);
    if (stack)
        *stack++ = '\0';
    if (uncaught)
        observed->exceptions++;
    else
        observed->console_errors++;
    add_to_list(observed->errors,
                json_pack("{s:o, s:o, s:b}", "text", clipped(text->data, MAX_TEXT), "stack",
                          clipped(stack ?: "", MAX_STACK), "uncaught", uncaught),
                uncaught ? MAX_LISTED : MAX_FROM_CONSOLE);
}

static void append_members(struct buffer *text, const json_t *preview, bool is_array)
{
    const json_t *members = json_object_get(preview, "properties");
    buffer_puts(text, is_array ? "[" : "{");
    for (size_t i = 0; i < MIN(json_array_size(members), MAX_PARTS); i++) {
        const json_t *member = json_array_get(members, i);
        const char *shown = json_get_string(member, "value", "");
        buffer_puts(text, i ? ", " : "");
        if (!is_array)
            buffer_printf(text, "%.40s: ", json_get_string(member, "name", ""));
        buffer_printf(text, "%.80s%s", shown, strlen(shown) > 80 ? "…" : "");
    }
    if (json_array_size(members) > MAX_PARTS || json_get_flag(preview, "overflow"))
        buffer_puts(text, ", …");
    buffer_puts(text, is_array ? "]" : "}");
}

static void append_value(struct buffer *text, const json_t *remote)
{
    const json_t *value = json_object_get(remote, "value");
    const json_t *preview = json_object_get(remote, "preview");
    const char *class = json_get_string(remote, "className", "");
    const char *shown = json_string_value(value) ?: json_get_string(remote, "description", NULL);
    if (preview && (streq(class, "Object") || streq(class, "Array")))
        append_members(text, preview, streq(class, "Array"));
    else if (shown)
        buffer_printf(text, "%.*s", MAX_STACK, shown);
    else if (value)
        json_append_dump(text, value);
    else
        buffer_puts(text, "undefined");
}

/* As in the console, the first argument may be a format. Its %c takes a style, which is dropped. */
static void append_arguments(struct buffer *text, const json_t *args)
{
    size_t next = 1, count = MIN(json_array_size(args), MAX_PARTS);
    auto_buffer struct buffer first = { 0 };
    if (count > 0)
        append_value(&first, json_array_get(args, 0));
    for (const char *at = buffer_text(&first); *at; at++) {
        if (at[0] != '%' || !at[1] || !strchr("sdifoOc", at[1]) || next == count) {
            buffer_append(text, at, 1);
            continue;
        }
        if (*++at != 'c')
            append_value(text, json_array_get(args, next));
        next++;
    }
    for (; next < count; next++) {
        buffer_puts(text, " ");
        append_value(text, json_array_get(args, next));
    }
}

static void on_exception(struct observations *observed, const char *session, json_t *params)
{
    const json_t *details = json_object_get(params, "exceptionDetails");
    auto_buffer struct buffer text = { 0 };
    buffer_puts(&text, strstr(json_get_string(details, "text", ""), "promise")
                           ? "Uncaught (in promise) "
                           : "Uncaught ");
    if (json_object_get(details, "exception")) {
        append_value(&text, json_object_get(details, "exception"));
    } else { /* Chromium's own code rejected a promise, and the text has the message */
        buffer_truncate(&text, 0);
        buffer_printf(&text, "%.*s", MAX_TEXT, json_get_string(details, "text", ""));
    }
    add_error(observed, &text, details, true);
}

static void on_console(struct observations *observed, const char *session, json_t *params)
{
    const char *type = json_get_string(params, "type", "");
    auto_buffer struct buffer text = { 0 };
    if (streq(type, "endGroup") || streq(type, "clear"))
        return;
    if (streq(type, "warning"))
        buffer_puts(&text, "warning: ");
    append_arguments(&text, json_object_get(params, "args"));
    if (streq(type, "error") || streq(type, "assert")) {
        add_error(observed, &text, params, false);
        return;
    }
    if (++observed->console_lines > OBSERVED_MAX_CONSOLE)
        json_array_remove(observed->console, 0);
    json_array_append_new(observed->console, clipped(buffer_text(&text), MAX_TEXT));
}

/* Errors that the browser logs itself, such as a script with the wrong MIME type. Failed requests
 * have their own list, and workers their own sessions. */
static void on_log(struct observations *observed, const char *session, json_t *params)
{
    const json_t *entry = json_object_get(params, "entry");
    const char *source = json_get_string(entry, "source", "");
    auto_buffer struct buffer text = { 0 };
    if (!streq(json_get_string(entry, "level", ""), "error") || streq(source, "network") ||
        streq(source, "worker"))
        return;
    buffer_printf(&text, "%.*s", MAX_TEXT, json_get_string(entry, "text", ""));
    add_error(observed, &text, entry, false);
}

static const char *request_id(const json_t *params)
{
    return devtools_get_id(params, "requestId");
}

static const char *what_request_brings(const char *type)
{
    if (streq(type, "Document") || streq(type, "Script"))
        return "code";
    return streq(type, "Fetch") || streq(type, "XHR") ? "data" : NULL;
}

static void on_request(struct observations *observed, const char *session, json_t *params)
{
    const json_t *request = json_object_get(params, "request");
    const char *url = json_get_string(request, "url", ""),
               *type = json_get_string(params, "type", "");
    bool browsers_own = streq(type, "Other") && strstr(url, "/favicon.ico");
    if (!browsers_own && json_object_size(observed->in_flight) < MAX_IN_FLIGHT)
        json_object_set_new(observed->in_flight, request_id(params),
                            json_pack("{s:I, s:s, s:s, s:o, s:o, s:s*}", "sent_ms",
                                      (json_int_t)monotonic_ms(), "session", session, "loader",
                                      devtools_get_id(params, "loaderId"), "url",
                                      clipped(url, MAX_TEXT / 2), "method",
                                      clipped(json_get_string(request, "method", ""), 16), "brings",
                                      what_request_brings(type)));
}

bool browser_url_is_external(const char *text)
{
    struct http_url url;
    return http_parse_url(text, &url) && !streq(url.endpoint.host, "localhost") &&
           !host_is_loopback(url.endpoint.host);
}

/* With a `key`, the request has failed, and `value` is the status or error. Takes that reference.
 */
static void end_request(struct observations *observed, json_t *params, const char *key,
                        json_t *value)
{
    json_auto_t *detail = value;
    json_t *request = json_object_get(observed->in_flight, request_id(params));
    if (request && key) {
        bool external = browser_url_is_external(json_get_string(request, "url", ""));
        observed->failures++;
        observed->external_failures += external;
        add_to_list(observed->failed_requests,
                    json_pack("{s:O, s:O, s:O}", "url", json_object_get(request, "url"), "method",
                              json_object_get(request, "method"), key, detail),
                    external ? MAX_EXTERNAL : MAX_LISTED);
    }
    if (json_object_get(request, "brings") &&
        !streq(json_get_string(request, "loader", ""), request_id(params))) /* not a document */
        observed->last_arrival_ms = monotonic_ms();
    json_object_del(observed->in_flight, request_id(params));
}

void observations_drop_requests(struct observations *observed, const char *session)
{
    devtools_drop_members(observed->in_flight, session);
}

/* The requests of a tab's old document may end without an event. */
static void on_navigated(struct observations *observed, const char *session, json_t *params)
{
    const json_t *frame = json_object_get(params, "frame");
    const char *id;
    json_t *request;
    void *next;
    if (json_object_get(frame, "parentId"))
        return;
    json_object_foreach_safe(observed->in_flight, next, id,
                             request) if (streq(json_get_string(request, "session", ""), session) &&
                                          !streq(json_get_string(request, "loader", ""),
                                                 devtools_get_id(frame, "loaderId")))
        json_object_del(observed->in_flight, id);
}

const char *observations_loading(const struct observations *observed)
{
    const char *id;
    json_t *request;
    uint64_t now = monotonic_ms();
    bool awaits_data = now < observed->last_arrival_ms + RENDER_MS;
    json_object_foreach (observed->in_flight, id, request) {
        const char *brings = json_get_string(request, "brings", "");
        if (streq(brings, "code"))
            return "code";
        awaits_data |= *brings && now < json_get_count(request, "sent_ms", 0) + MAX_DATA_AGE_MS;
    }
    return awaits_data ? "data" : NULL;
}

json_t *observations_list_pending(const struct observations *observed)
{
    const char *id;
    json_t *request, *urls = json_array();
    json_object_foreach (observed->in_flight, id, request)
        if (json_object_get(request, "brings"))
            add_to_list(urls, json_incref(json_object_get(request, "url")), MAX_LISTED);
    return urls;
}

static void on_response(struct observations *observed, const char *session, json_t *params)
{
    uint64_t status = json_get_count(json_object_get(params, "response"), "status", 0);
    if (status >= 400)
        end_request(observed, params, "status", json_integer((json_int_t)status));
    else if (streq(json_get_string(json_object_get(params, "response"), "mimeType", ""),
                   "text/event-stream")) /* it may never finish */
        end_request(observed, params, NULL, NULL);
}

static void on_finished(struct observations *observed, const char *session, json_t *params)
{
    end_request(observed, params, NULL, NULL);
}

static void on_failed(struct observations *observed, const char *session, json_t *params)
{
    end_request(observed, params, json_get_flag(params, "canceled") ? NULL : "error",
                clipped(json_get_string(params, "errorText", ""), 80));
}

static void on_dialog(struct observations *observed, const char *session, json_t *params)
{
    add_to_list(observed->dialogs,
                json_pack("{s:o, s:o}", "type", clipped(json_get_string(params, "type", ""), 16),
                          "message", clipped(json_get_string(params, "message", ""), MAX_TEXT / 2)),
                MAX_LISTED);
}

static void on_popup(struct observations *observed, const char *session, json_t *params)
{
    add_to_list(observed->popups, clipped(json_get_string(params, "url", ""), MAX_TEXT / 2),
                MAX_LISTED);
}

void observations_add(struct observations *observed, const char *session, const char *method,
                      json_t *params)
{
    static const struct {
        const char *method;
        void (*handle)(struct observations *observed, const char *session, json_t *params);
    } handlers[] = {
        { "Runtime.exceptionThrown", on_exception },
        { "Runtime.consoleAPICalled", on_console },
        { "Log.entryAdded", on_log },
        { "Network.requestWillBeSent", on_request },
        { "Network.responseReceived", on_response },
        { "Network.loadingFinished", on_finished },
        { "Network.loadingFailed", on_failed },
        { "Page.javascriptDialogOpening", on_dialog },
        { "Page.frameNavigated", on_navigated },
        { "Page.windowOpen", on_popup },
    };
    for (size_t i = 0; i < ARRAY_LEN(handlers); i++)
        if (streq(handlers[i].method, method))
            handlers[i].handle(observed, session, params);
}
