#include "browser/observe.h"

#include "base/memory.h"
#include "base/text.h"
#include "base/utf8.h"

#define MAX_LISTED 15
/* Less than MAX_LISTED, so that console errors cannot crowd out exceptions. */
#define MAX_FROM_CONSOLE 10
/* The most frames of a stack, arguments of a console call, or members of an object. */
#define MAX_PARTS 8
#define MAX_IN_FLIGHT 2000
#define MAX_TEXT 400
#define MAX_STACK 2000
#define FRAME "\n    at "

void observations_clear(struct observations *observed)
{
    json_decref(observed->errors);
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

static void append_value(struct buffer *text, const json_t *remote)
{
    const json_t *value = json_object_get(remote, "value");
    const json_t *members = json_object_get(json_object_get(remote, "preview"), "properties");
    bool is_plain = streq(json_get_string(remote, "className", ""), "Object") && members;
    if (json_is_string(value) || (!is_plain && json_object_get(remote, "description")))
        buffer_printf(text, "%.*s", MAX_STACK,
                      json_string_value(value) ?: json_get_string(remote, "description", ""));
    else if (value)
        json_append_dump(text, value);
    else if (!is_plain)
        buffer_puts(text, "undefined");
    for (size_t i = 0; is_plain && i < MIN(json_array_size(members), MAX_PARTS); i++) {
        const json_t *member = json_array_get(members, i);
        const char *shown = json_get_string(member, "value", "");
        buffer_printf(text, "%s%.40s: %.80s%s%s", i ? ", " : "{",
                      json_get_string(member, "name", ""), shown, strlen(shown) > 80 ? "…" : "",
                      i + 1 == json_array_size(members) ? "}" : "");
    }
}

static void on_exception(struct observations *observed, json_t *params)
{
    const json_t *details = json_object_get(params, "exceptionDetails");
    auto_buffer struct buffer text = { 0 };
    buffer_puts(&text, strstr(json_get_string(details, "text", ""), "promise")
                           ? "Uncaught (in promise) "
                           : "Uncaught ");
    append_value(&text, json_object_get(details, "exception"));
    add_error(observed, &text, details, true);
}

static void on_console(struct observations *observed, json_t *params)
{
    const char *type = json_get_string(params, "type", "");
    const json_t *args = json_object_get(params, "args");
    auto_buffer struct buffer text = { 0 };
    if (!streq(type, "error") && !streq(type, "assert"))
        return;
    for (size_t i = 0; i < MIN(json_array_size(args), MAX_PARTS); i++) {
        buffer_puts(&text, i ? " " : "");
        append_value(&text, json_array_get(args, i));
    }
    add_error(observed, &text, params, false);
}

/* Errors that the browser logs itself, such as a script with the wrong MIME type. Network errors
 * are skipped, as failed requests have their own list. */
static void on_log(struct observations *observed, json_t *params)
{
    const json_t *entry = json_object_get(params, "entry");
    auto_buffer struct buffer text = { 0 };
    if (!streq(json_get_string(entry, "level", ""), "error") ||
        streq(json_get_string(entry, "source", ""), "network"))
        return;
    buffer_printf(&text, "%.*s", MAX_TEXT, json_get_string(entry, "text", ""));
    add_error(observed, &text, entry,
              starts_with(buffer_text(&text), "Uncaught")); /* from a worker */
}

static const char *request_id(const json_t *params)
{
    const char *id = json_get_string(params, "requestId", "");
    return strlen(id) < 64 ? id : "";
}

static void on_request(struct observations *observed, json_t *params)
{
    const json_t *request = json_object_get(params, "request");
    const char *url = json_get_string(request, "url", ""),
               *type = json_get_string(params, "type", "");
    bool browsers_own = streq(type, "Other") && strstr(url, "/favicon.ico");
    if (!browsers_own && json_object_size(observed->in_flight) < MAX_IN_FLIGHT)
        json_object_set_new(observed->in_flight, request_id(params),
                            json_pack("{s:o, s:o}", "url", clipped(url, MAX_TEXT / 2), "method",
                                      clipped(json_get_string(request, "method", ""), 16)));
}

/* With a `key`, the request has failed, and `value` is the status or error. Takes that reference.
 */
static void end_request(struct observations *observed, json_t *params, const char *key,
                        json_t *value)
{
    json_auto_t *detail = value;
    json_t *request = json_object_get(observed->in_flight, request_id(params));
    if (request && key) {
        json_object_set(request, key, detail);
        observed->failures++;
        add_to_list(observed->failed_requests, json_incref(request), MAX_LISTED);
    }
    json_object_del(observed->in_flight, request_id(params));
}

static void on_response(struct observations *observed, json_t *params)
{
    uint64_t status = json_get_count(json_object_get(params, "response"), "status", 0);
    if (status >= 400)
        end_request(observed, params, "status", json_integer((json_int_t)status));
    else if (streq(json_get_string(params, "type", ""), "EventSource")) /* it would never finish */
        end_request(observed, params, NULL, NULL);
}

static void on_finished(struct observations *observed, json_t *params)
{
    end_request(observed, params, NULL, NULL);
}

static void on_failed(struct observations *observed, json_t *params)
{
    end_request(observed, params, json_get_flag(params, "canceled") ? NULL : "error",
                clipped(json_get_string(params, "errorText", ""), 80));
}

static void on_dialog(struct observations *observed, json_t *params)
{
    add_to_list(observed->dialogs,
                json_pack("{s:o, s:o}", "type", clipped(json_get_string(params, "type", ""), 16),
                          "message", clipped(json_get_string(params, "message", ""), MAX_TEXT / 2)),
                MAX_LISTED);
}

static void on_popup(struct observations *observed, json_t *params)
{
    add_to_list(observed->popups, clipped(json_get_string(params, "url", ""), MAX_TEXT / 2),
                MAX_LISTED);
}

void observations_add(struct observations *observed, const char *method, json_t *params)
{
    static const struct {
        const char *method;
        void (*handle)(struct observations *observed, json_t *params);
    } handlers[] = {
        { "Runtime.exceptionThrown", on_exception },
        { "Runtime.consoleAPICalled", on_console },
        { "Log.entryAdded", on_log },
        { "Network.requestWillBeSent", on_request },
        { "Network.responseReceived", on_response },
        { "Network.loadingFinished", on_finished },
        { "Network.loadingFailed", on_failed },
        { "Page.javascriptDialogOpening", on_dialog },
        { "Page.windowOpen", on_popup },
    };
    for (size_t i = 0; i < ARRAY_LEN(handlers); i++)
        if (streq(handlers[i].method, method))
            handlers[i].handle(observed, params);
}
