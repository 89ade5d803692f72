/* Input: a frame size, then a browser's output. Checks that no command is answered twice, and that
 * what a page keeps stays bounded. */
#include "browser/page.h"
#include "tests/fuzz/fuzz.h"

static struct mux *host;
static struct page *page;

/* Stubs for sandbox/core/sandbox.c. */
struct channel *sandbox_open_channel(struct sandbox *box, const char *op, json_t *args,
                                     struct error *err)
{
    return mux_open(host, op, strlen(op));
}

void sandbox_flush(struct sandbox *box)
{
}

struct request *sandbox_request(struct sandbox *box, const struct request_spec *spec)
{
    json_auto_t *reply = json_pack("{s:O}", "path", json_object_get(spec->args, "name"));
    json_decref(spec->args);
    spec->done(spec->ctx, reply, NULL, NULL);
    return NULL;
}

static void on_event(struct devtools *devtools, const char *session, const char *method,
                     json_t *params)
{
    if (!page_handle_event(page, session, method, params))
        downloads_add(&page->downloads, method, params);
}

static void on_page_event(struct page *changed, enum page_event event)
{
    check(changed->tab_count <= PAGE_MAX_TABS);
}

static void on_answer(void *ctx, json_t *result, const char *error)
{
    bool *answered = ctx;
    check(!*answered && !result != !error);
    *answered = true;
}

static void check_list(const json_t *list, const char *key, size_t most)
{
    check(json_is_array(list) && json_array_size(list) <= 50);
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *item = json_array_get(list, i), *text = key ? json_object_get(item, key) : item;
        check(json_is_c_string(text) && json_string_length(text) <= most);
    }
}

void fuzz(struct buffer input)
{
    struct error err;
    static const struct devtools_events events = { .event = on_event };
    struct devtools devtools;
    bool answered[3] = { 0 };
    host = mux_new(MUX_HOST, NULL, NULL);
    check(devtools_open(&devtools, NULL, &events, &err) == 0);
    for (size_t i = 0; i < ARRAY_LEN(answered); i++)
        devtools_send(&devtools, i ? "s" : NULL, "Page.enable", NULL, on_answer, &answered[i]);
    page = page_open(&devtools, "", on_page_event);
    json_set_flag(page->sessions, "", true); /* so that a message needs no session to reach it */

    size_t step = take_byte(&input) ?: 1;
    for (struct buffer part; (part = take_bytes(&input, step)).length > 0;) {
        const char data_frame[] = { 2, 0, 0, (char)part.length, 0, 0, 0, MUX_HOST };
        check(mux_feed(host, data_frame, sizeof data_frame, &err) == 0);
        check(mux_feed(host, part.data, part.length, &err) == 0);
    }
    check_list(page->observed.errors, "text", 400);
    check_list(page->observed.errors, "stack", 2000);
    check_list(page->observed.console, NULL, 400);
    check_list(page->observed.failed_requests, "url", 200);
    check_list(page->observed.dialogs, "message", 200);
    check_list(page->observed.popups, NULL, 200);
    check_list(page->downloads.saved, "name", 500);
    page_close(page);
    devtools_close(&devtools);
    mux_free(host);
}
