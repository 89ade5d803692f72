#include "guest/net/egress/outbound.h"

#include "guest/core/stream.h"
#include "guest/exec/job.h"

struct host_rules network_rules;

void network_report_denied(const char *host, uint16_t port)
{
    /* User code can cause denials faster than the server reads them, so count those that are
     * dropped. */
    static uint64_t left_out;
    if (stream_is_congested()) {
        left_out++;
        return;
    }
    job_announce_all();
    stream_send_event(json_pack("{s:s, s:s, s:i, s:I}", "event", "denied", "host", host, "port",
                                port, "left_out", (json_int_t)left_out));
    left_out = 0;
}

struct channel *network_open_channel(json_t *header)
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

static void on_out_of_turn(void *ctx, const char *bytes, size_t length)
{
    on_refused(ctx, &(struct error){ ERR_INTERNAL, "It has not connected yet." });
}

static void on_connected(void *ctx, const char *note, size_t length)
{
    struct dial *dial = ctx;
    if (dial->events->connected(dial->channel, dial->fd) < 0)
        on_refused(dial, &(struct error){ ERR_UNAVAILABLE, "The program has gone." });
    else
        free(dial);
}

int dial_start(const struct endpoint *endpoint, int fd, const struct dial_events *events)
{
    static const struct channel_events on_channel = {
        .oob = on_connected, .reset = on_refused, .data = on_out_of_turn, .end = on_out_of_turn
    };
    auto_free char *target = endpoint_format(endpoint);
    struct channel *channel =
        network_open_channel(json_pack("{s:s, s:s}", "op", "dial", "target", target));
    if (!channel) {
        events->refused(fd);
        return -1;
    }
    struct dial *dial = xmalloc(sizeof *dial);
    *dial = (struct dial){ channel, fd, events };
    channel_adopt(channel, &on_channel, dial);
    return 0;
}
