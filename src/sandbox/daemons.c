#include "sandbox/daemons.h"

#include "sandbox/core/idle.h"
#include "sandbox/core/sandbox_private.h"

/* A stale list is better than waiting for a stuck sandbox. */
#define ANSWER_TIMEOUT_MS 2000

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
        daemons->is_stable = !query->was_busy && reply_daemons_are_final(reply);
    }
    release(daemons);
    query->done(query->ctx);
}

bool daemons_refresh(struct sandbox *box, void (*done)(void *ctx), void *ctx)
{
    if (!sandbox_can_be_queried(box))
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

void daemons_list(const struct sandbox *box, struct process_list *out)
{
    reply_decode_daemons(sandbox_is_live(box) && box->daemons ? box->daemons->reply : NULL, out);
}
