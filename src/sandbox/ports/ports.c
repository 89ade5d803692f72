#include "sandbox/ports/ports.h"

#include "net/port_auth.h"
#include "sandbox/core/sandbox_private.h"
#include "sandbox/ports/listener.h"

#define MAX_PORTS 64
#define NO_SLOT (-1)

/* An exposed port has either a listener, or a slot: an index into the public URLs that a provider
 * gave the sandbox. */
struct port {
    struct sandbox_hook stopping;
    LIST_ENTRY(port) link;
    uint16_t number;
    char *origin, *url;
    struct listener *listener;
    int slot;
};

/* Has the guest forward a public URL to a port. A `number` of 0 disconnects the URL. */
static void publish(struct sandbox *box, int slot, uint16_t number)
{
    sandbox_request(
        box, &(struct request_spec){ .op = "publish",
                                     .args = json_pack("{s:i, s:i}", "slot", slot, "port", number),
                                     .done = request_ignore_reply });
}

static void close_port(struct sandbox_hook *hook, struct sandbox *box)
{
    auto_free struct port *port = container_of(hook, struct port, stopping);
    sandbox_remove_hook(hook);
    LIST_REMOVE(port, link);
    if (port->listener) {
        listener_close(port->listener);
    } else {
        box->public_ports--;
        publish(box, port->slot, 0);
    }
    free(port->origin);
    free(port->url);
}

static struct port *find(const struct sandbox *box, uint16_t number)
{
    struct port *port;
    LIST_FOREACH (port, &box->ports, link)
        if (port->number == number)
            break;
    return port;
}

static char *origin_of(const char *host, uint16_t host_port)
{
    struct endpoint shown = { .host = "127.0.0.1" };
    if (host)
        endpoint_parse(host, &shown);
    shown.port = host_port;
    auto_free char *authority = endpoint_format(&shown);
    return xasprintf("http://%s", authority);
}

static json_t *recall(const struct sandbox *box, uint16_t number)
{
    auto_free char *key = xasprintf("%u", number);
    return json_object_get(box->metadata->ports, key);
}

/* `token` may be NULL. The port that was exposed longest ago makes room. */
static void remember(struct sandbox *box, uint16_t number, uint16_t host_port, const char *token)
{
    json_t *ports = json_copy(box->metadata->ports);
    if (!json_is_object(ports)) {
        json_decref(ports);
        ports = json_object();
    }
    auto_free char *key = xasprintf("%u", number);
    json_object_del(ports, key);
    if (json_object_size(ports) >= MAX_PORTS)
        json_object_del(ports, json_object_iter_key(json_object_iter(ports)));
    json_object_set_new(ports, key,
                        json_pack("{s:i, s:s*}", "host_port", host_port, "token", token));
    json_decref(box->metadata->ports);
    box->metadata->ports = ports;
    sandbox_save_metadata(box);
}

static uint16_t host_port_of(const json_t *remembered)
{
    return (uint16_t)json_get_count(remembered, "host_port", 0);
}

/* A port that other machines can reach gets a token in its URL. */
static struct port *port_new(struct sandbox *box, uint16_t number, const char *reached_at,
                             struct error *err)
{
    const char *host = box->manager->options.expose_host ?: reached_at;
    char token[SECRET_SIZE];
    const json_t *earlier = recall(box, number);
    const char *earlier_token = json_get_string(earlier, "token", "");
    if (strlen(earlier_token) == SECRET_SIZE - 1)
        memcpy(token, earlier_token, SECRET_SIZE);
    else
        secret_generate(token);
    uint16_t host_port = host_port_of(earlier);
    struct listener *listener = listener_open(box, number, host ? token : NULL, &host_port, err);
    if (!listener)
        return NULL;
    remember(box, number, host_port, host ? token : NULL);

    struct port *port = xmalloc(sizeof *port);
    *port = (struct port){ .number = number,
                           .origin = origin_of(host, host_port),
                           .listener = listener,
                           .slot = NO_SLOT };
    port->url = host ? xasprintf("%s/?" PORT_AUTH_PARAMETER "=%s", port->origin, token)
                     : xstrdup(port->origin);
    return port;
}

static bool is_taken(const struct sandbox *box, int slot)
{
    const struct port *port;
    LIST_FOREACH (port, &box->ports, link)
        if (port->slot == slot)
            break;
    return port;
}

/* Slots are used in rotation, so that a closed port's URL does not lead straight to the next
 * app. */
static struct port *port_new_public(struct sandbox *box, uint16_t number, struct error *err)
{
    const json_t *urls = box->report.public_urls;
    for (size_t tries = 0; tries < json_array_size(urls); tries++) {
        size_t slot = box->next_public_slot++ % json_array_size(urls);
        if (is_taken(box, (int)slot))
            continue;
        const char *url = json_string_value(json_array_get(urls, slot)) ?: "";
        struct port *port = xmalloc(sizeof *port);
        *port = (struct port){
            .number = number, .origin = xstrdup(url), .url = xstrdup(url), .slot = (int)slot
        };
        box->public_ports++;
        publish(box, port->slot, number);
        return port;
    }
    error_set(err, ERR_LIMIT,
              "All %zu of this sandbox's public URLs are in use. Close a port first.",
              json_array_size(urls));
    return NULL;
}

static struct port *port_add(struct sandbox *box, uint16_t number, const char *reached_at,
                             struct error *err)
{
    struct port *port = box->report.public_urls ? port_new_public(box, number, err)
                                                : port_new(box, number, reached_at, err);
    if (port) {
        LIST_INSERT_HEAD(&box->ports, port, link);
        sandbox_add_hook(box, HOOK_STOPPING, &port->stopping, close_port);
    }
    return port;
}

bool ports_are_public(const struct sandbox *box)
{
    return box->public_ports > 0;
}

static size_t count_ports(const struct sandbox *box)
{
    size_t count = 0;
    const struct port *port;
    LIST_FOREACH (port, &box->ports, link)
        count++;
    return count;
}

const char *port_expose(struct sandbox *box, uint16_t number, const char *reached_at,
                        struct error *err)
{
    struct port *port = find(box, number);
    if (!sandbox_is_live(box))
        *err = box->stop_error;
    else if (!port && count_ports(box) >= MAX_PORTS)
        error_set(err, ERR_LIMIT, "This sandbox has %d ports exposed. Close one first.", MAX_PORTS);
    else if (!port)
        port = port_add(box, number, reached_at, err);
    return port ? port->url : NULL;
}

bool port_close(struct sandbox *box, uint16_t number)
{
    struct port *port = find(box, number);
    if (port)
        close_port(&port->stopping, box);
    if (json_object_get(recall(box, number), "token")) /* whoever has it loses access for good */
        remember(box, number, host_port_of(recall(box, number)), NULL);
    return port;
}

json_t *ports_describe(const struct sandbox *box)
{
    json_t *ports = json_array();
    const struct port *port;
    LIST_FOREACH (port, &box->ports, link)
        json_array_insert_new(ports, 0,
                              json_pack("{s:i, s:s}", "port", port->number, "url", port->url));
    return ports;
}

char *port_url_inside(const struct sandbox *box, const char *url)
{
    const struct port *port;
    LIST_FOREACH (port, &box->ports, link) {
        if (!starts_with(url, port->origin))
            continue;
        const char *rest = url + strlen(streq(url, port->url) ? url : port->origin);
        if (strchr("/?#", *rest))
            return xasprintf("http://localhost:%u%s", port->number, rest);
    }
    return NULL;
}
