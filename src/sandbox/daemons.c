#include "sandbox/daemons.h"

#include <inttypes.h>

#include "base/utf8.h"
#include "sandbox/core/idle.h"
#include "sandbox/core/sandbox_private.h"

/* A stale list is better than waiting for a stuck sandbox. */
#define ANSWER_TIMEOUT_MS 2000
#define MAX_LISTED 40
#define MAX_COMMAND 100

struct daemons {
    struct sandbox_hook stopping;
    json_t *reply;     /* the latest, or NULL */
    uint64_t calls;    /* the sandbox's call count at that reply */
    bool is_stable;    /* nothing was running that could start a process */
    size_t references; /* the sandbox's, and one for each query */
};

struct query {
    struct daemons *daemons;
    uint64_t calls;
    bool was_busy;
    void (*done)(void *ctx);
    void *ctx;
};

static void release(struct daemons *daemons)
{
    if (--daemons->references > 0)
        return;
    json_decref(daemons->reply);
    free(daemons);
}

static void on_stopping(struct sandbox_hook *hook, struct sandbox *box)
{
    release(container_of(hook, struct daemons, stopping));
}

static void on_reply(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    auto_free struct query *query = ctx;
    struct daemons *daemons = query->daemons;
    if (reply) {
        json_decref(daemons->reply);
        daemons->reply = json_incref(reply);
        daemons->calls = query->calls;
        daemons->is_stable = !query->was_busy && json_get_flag(reply, "settled");
    }
    release(daemons);
    query->done(query->ctx);
}

static bool can_query(const struct sandbox *box)
{
    bool may_be_suspended = box->state == SANDBOX_PAUSED && box->backend->suspend;
    return sandbox_is_live(box) && sandbox_was_set_up(box) && !may_be_suspended;
}

bool daemons_refresh(struct sandbox *box, void (*done)(void *ctx), void *ctx)
{
    if (!can_query(box))
        return false;
    if (!box->daemons) {
        box->daemons = xmalloc(sizeof *box->daemons);
        *box->daemons = (struct daemons){ .references = 1 };
        sandbox_add_hook(box, HOOK_STOPPING, &box->daemons->stopping, on_stopping);
    }
    if (box->daemons->is_stable && box->daemons->calls == box->meter.now.calls)
        return false;

    struct query *query = xmalloc(sizeof *query);
    *query = (struct query){ box->daemons, box->meter.now.calls, sandbox_is_busy(box), done, ctx };
    box->daemons->references++;
    sandbox_request(box, &(struct request_spec){ .op = "daemons",
                                                 .timeout_ms = ANSWER_TIMEOUT_MS,
                                                 .done = on_reply,
                                                 .ctx = query });
    return true;
}

json_t *daemons_describe(const struct sandbox *box, json_t *tally, uint64_t *total)
{
    const json_t *reply = sandbox_is_live(box) && box->daemons ? box->daemons->reply : NULL;
    *total = json_get_count(reply, "count", 0);
    return processes_decode(box, json_object_get(reply, "daemons"), tally);
}

/* Masks before truncating, since part of a secret would not be recognised. */
static json_t *shorten_command(const struct sandbox *box, const char *command, json_t *tally)
{
    auto_buffer struct buffer text = { 0 };
    buffer_puts(&text, command);
    redact_buffer(box->manager->options.redactor, &text, SEARCH_TEXT, tally);
    auto_free char *shown =
        xstrndup(buffer_text(&text), utf8_fit_start(buffer_text(&text), text.length, MAX_COMMAND));
    strip_controls(shown);
    return json_from_text(shown);
}

json_t *processes_decode(const struct sandbox *box, const json_t *list, json_t *tally)
{
    json_t *processes = json_array();
    for (size_t i = 0; i < MIN(json_array_size(list), MAX_LISTED); i++) {
        const json_t *given = json_array_get(list, i);
        const char *job = json_get_string(given, "job", "");
        json_array_append_new(
            processes,
            json_pack("{s:I, s:o, s:s*}", "pid", (json_int_t)json_get_count(given, "pid", 0),
                      "command", shorten_command(box, json_get_string(given, "command", ""), tally),
                      "process_id", id_is_valid(job, JOB_ID_PREFIX) ? job : NULL));
    }
    return processes;
}

void process_describe(const json_t *process, struct buffer *into)
{
    const char *job = json_get_string(process, "process_id", NULL);
    buffer_printf(into, "pid %" PRIu64 "%s%s: %s", json_get_count(process, "pid", 0),
                  job ? " of " : "", job ?: "", json_get_string(process, "command", ""));
}
