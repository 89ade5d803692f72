#include "guest/net/egress/outbound.h"

#include "guest/core/stream.h"
#include "guest/exec/job.h"

struct host_rules outbound_rules;
bool outbound_server_asks;

bool outbound_may_dial(const struct endpoint *endpoint)
{
    return host_rules_permit(&outbound_rules, endpoint, &(struct permit){ 0 }) ||
           (outbound_server_asks && host_may_be_offered(endpoint->host));
}

void outbound_report_denied(const char *host, uint16_t port)
{
    /* User code can cause denials faster than the server reads them, so count those that are
     * dropped. */
    static uint64_t dropped;
    if (stream_is_congested()) {
        dropped++;
        return;
    }
    job_announce_all();
    stream_send_event(json_pack("{s:s, s:s, s:i, s:I}", "event", "denied", "host", host, "port",
                                port, "left_out", (json_int_t)dropped));
    dropped = 0;
}

struct channel *outbound_open_channel(json_t *header)
{
    job_announce_all();
    return stream_open_channel(header);
}

struct dial {
    struct channel *channel;
    int fd;
    const struct dial_events *events;
};

static void on_refused(void *ctx, const struct error *why)
{
    auto_free struct dial *dial = ctx;
    dial->events->refused(dial->fd);
    channel_abort(dial->channel, why);
}

static void on_early_data(void *ctx, const char *bytes, size_t length)
{
    on_refused(ctx, &(struct error){ ERR_INTERNAL, "Data arrived before the connection." });
}

static void on_connected(void *ctx, const char *note, size_t length)
{
    struct dial *dial = ctx;
    if (dial->events->connected(dial->channel, dial->fd) < 0)
        on_refused(dial, &(struct error){ ERR_UNAVAILABLE, "The program has closed its socket." });
    else
        free(dial);
}

int outbound_dial(const struct endpoint *endpoint, int fd, const struct dial_events *events)
{
    static const struct channel_events on_channel = {
        .oob = on_connected, .reset = on_refused, .data = on_early_data, .end = on_early_data
    };
    auto_free char *target = endpoint_format(endpoint);
    struct channel *channel =
        outbound_open_channel(json_pack("{s:s, s:s}", "op", "dial", "target", target));
    if (!channel) {
        events->refused(fd);
        return -1;
    }
    struct dial *dial = xmalloc(sizeof *dial);
    *dial = (struct dial){ channel, fd, events };
    channel_adopt(channel, &on_channel, dial);
    return 0;
}
