#include "api/ports.h"

#include "api/core/operation_private.h"
#include "sandbox/ports/ports.h"

struct exposure {
    struct operation *op;
    uint16_t port;
    api_expose_cb *done;
    void *ctx;
};

static void on_waited(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    auto_free struct exposure *exposure = ctx;
    struct operation *op = exposure->op;
    const char *host = op->client->reached_at.host;
    struct error failure;
    const char *url =
        err ? NULL : port_expose(op->box, exposure->port, *host ? host : NULL, &failure);
    if (!url) {
        exposure->done(exposure->ctx, NULL, err ?: &failure);
        return;
    }
    struct expose_result result = { .url = url, .is_public = ports_are_public(op->box) };
    reply_decode_port(reply, &result.reply);
    exposure->done(exposure->ctx, &result, NULL);
}

void api_expose_port(struct operation *op, uint16_t port, uint64_t wait_ms, api_expose_cb *done,
                     void *ctx)
{
    struct exposure *exposure = xmalloc(sizeof *exposure);
    *exposure = (struct exposure){ op, port, done, ctx };
    json_t *args = json_pack("{s:i, s:I}", "port", port, "wait_ms", (json_int_t)wait_ms);
    operation_request(op, &(struct request_spec){ .op = "await_port",
                                                  .args = args,
                                                  .timeout_ms = wait_ms + REQUEST_TIMEOUT_MS,
                                                  .done = on_waited,
                                                  .ctx = exposure });
}

bool api_close_port(struct operation *op, uint16_t port)
{
    return port_close(op->box, port);
}
