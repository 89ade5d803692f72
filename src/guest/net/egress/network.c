#include "guest/net/egress/network.h"

#include <sys/socket.h>

#include "guest/core/loop.h"
#include "guest/net/egress/hosts_file.h"
#include "guest/net/egress/net_config.h"
#include "guest/net/egress/outbound.h"
#include "guest/net/egress/resolver.h"
#include "guest/net/egress/transparent.h"
#include "guest/net/sockets.h"
#include "guest/net/tunnel.h"
#include "os/fd.h"
#include "wire/protocol.h"

static void on_proxy_client(struct watch *watch)
{
    auto_fd int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    struct channel *channel =
        fd < 0 ? NULL
               : outbound_open_channel(json_pack("{s:s, s:o}", "op", "proxy", "local_names",
                                                 hosts_file_local_names()));
    if (channel)
        tunnel_to_socket(channel, take_fd(&fd));
}

static int start_proxy(void)
{
    static struct watch clients = { .ready = on_proxy_client };
    clients.fd = sockets_bind(INADDR_LOOPBACK, SOCK_STREAM, GUEST_PROXY_PORT);
    if (clients.fd < 0 || listen(clients.fd, SOMAXCONN) < 0)
        return -1;
    watch_set(&clients, EPOLLIN);
    return 0;
}

int network_start(const json_t *settings, bool *is_transparent, struct error *err)
{
    if (host_rules_read(&outbound_rules, json_object_get(settings, "hosts"), err) < 0)
        return -1;
    outbound_server_asks = json_get_flag(settings, "asks");
    *is_transparent = transparent_start() == 0;
    if (resolver_start(*is_transparent) < 0 || start_proxy() < 0 || net_config_write(settings) < 0)
        return fail(err, ERR_UNAVAILABLE,
                    "Cannot set up the sandbox's resolver and proxy: %m. See `sandpit doctor`.");
    return 0;
}

int network_update(const json_t *settings, struct error *err)
{
    host_rules_clear(&outbound_rules);
    if (host_rules_read(&outbound_rules, json_object_get(settings, "hosts"), err) < 0)
        return -1;
    if (json_object_get(settings, "authorities") && net_config_write(settings) < 0)
        return fail(err, ERR_UNAVAILABLE, "Cannot write the CA certificates: %m.");
    return 0;
}
