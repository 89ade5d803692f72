#include "guest/net/egress/dial.h"

#include "guest/net/egress/network.h"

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
