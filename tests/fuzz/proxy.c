/* Input: one proxy connection, as parts separated by '|'. The first letter of a part says who sent
 * its bytes, or names an event.
 *
 * Checks that the secret goes only to its own host and never comes back, and that a host's input
 * starts with a request that names an allowed host. A registry, which has the same secret in its
 * path, must get only downloads. */
#include "egress/proxy/session.h"
#include "tests/fuzz/fuzz.h"

#define SECRET "\xfe!s3cret"
#define SECRET_HOST "secret.test"
#define REGISTRY "registry.test"

struct world {
    struct proxy_session session;
    bool is_dialing, guest_typed_it;
    struct route route;
    struct buffer to_host, to_guest;
};

static bool allows(void *ctx, const struct endpoint *endpoint)
{
    return streq(endpoint->host, SECRET_HOST) || streq(endpoint->host, "a.test") ||
           streq(endpoint->host, "127.0.0.2") || streq(endpoint->host, REGISTRY);
}

static int dial(void *ctx, const struct endpoint *endpoint, bool is_plain, struct error *err)
{
    struct world *world = ctx;
    buffer_clear(&world->to_host);
    world->route = (struct route){ .endpoint = *endpoint,
                                   .is_loopback = true,
                                   .is_download_only = streq(endpoint->host, REGISTRY) };
    world->is_dialing = allows(ctx, endpoint);
    return world->is_dialing ? 0 : fail(err, ERR_DENIED, "No.");
}

static void on_refused(void *ctx, const struct endpoint *endpoint, const struct error *why)
{
    check(*why->message && !strchr(why->message, '\n')); /* a shell would run a second line */
}

static bool contains_secret(const struct buffer *bytes)
{
    return memmem(buffer_text(bytes), bytes->length, SECRET, strlen(SECRET));
}

static void check_first_request(const struct world *world)
{
    auto_buffer struct buffer copy = { 0 };
    __attribute__((cleanup(http_head_clear))) struct http_head head = { 0 };
    struct endpoint named;
    struct error err;
    buffer_append(&copy, world->to_host.data, world->to_host.length);
    if (world->route.endpoint.port != 80 || copy.length == 0 || copy.data[0] < ' ')
        return;
    check(http_read_request(&copy, &head, &err) == 1 && http_field_count(&head, "Host") == 1);
    check(endpoint_parse(http_field(&head, "Host"), &named) && allows(NULL, &named));
}

static void check_downloads(const struct world *world)
{
    if (!world->route.is_download_only || world->session.host.tls)
        return;
    auto_buffer struct buffer rest = { 0 };
    buffer_append(&rest, world->to_host.data, world->to_host.length);
    while (rest.length > 0) {
        __attribute__((cleanup(http_head_clear))) struct http_head head = { 0 };
        struct body body;
        struct error err;
        int result = http_read_request(&rest, &head, &err);
        if (result < 0 && err.code == ERR_LIMIT) /* the proxy adds a few headers */
            return;
        check(result == 1 && !http_field(&head, "Upgrade"));
        if (streq(head.method, "POST")) {
            check(strstr(head.target, "/git-upload-pack") || strstr(head.target, "/security/"));
            check(streq(http_field(&head, "Connection") ?: "", "close"));
            return;
        }
        check(streq(head.method, "GET") || streq(head.method, "HEAD"));
        check(body_begin(&body, &head, FRAMING_LENGTH, &err) == 0 && body.done);
    }
}

static void run_until_idle(struct world *world)
{
    struct proxy_session *session = &world->session;
    for (bool moved = true; moved;) {
        proxy_session_advance(session);
        struct buffer *sent = &tls_stream_wire_out(&session->host)->bytes;
        struct buffer *returned = &tls_stream_wire_out(&session->guest)->bytes;
        bool is_its_host = streq(world->route.endpoint.host, SECRET_HOST) ||
                           (world->route.is_download_only && world->route.endpoint.port == 80);
        moved = sent->length > 0 || returned->length > 0 || world->is_dialing;
        check(returned->length < 4 * BYTE_QUEUE_LIMIT);
        buffer_move(&world->to_host, sent, sent->length);
        check(is_its_host || world->guest_typed_it || !contains_secret(&world->to_host));
        buffer_move(&world->to_guest, returned, returned->length);
        if (world->is_dialing) {
            world->is_dialing = false;
            proxy_session_connected(session, &world->route, NULL);
        }
    }
    check_first_request(world);
    check_downloads(world);
}

static void play(struct world *world, char letter, struct buffer part)
{
    struct proxy_session *session = &world->session;
    bool is_hosts = letter == 'h' || letter == 'H';
    struct byte_queue *queue = tls_stream_wire_in(is_hosts ? &session->host : &session->guest);
    if (queue->ended || (is_hosts && !session->is_connected))
        return;
    if (is_hosts && !session->mask.forms && memchr(part.data, SECRET[0], part.length))
        return; /* only its own host knows the secret */
    world->guest_typed_it |= !is_hosts && memchr(part.data, SECRET[0], part.length);
    session->has_waited |= letter == 'w' && session->is_undecided;
    buffer_append(&queue->bytes, part.data, part.length);
    if (letter == 'G' || letter == 'H')
        byte_queue_end(queue, false);
    run_until_idle(world);
    check(!contains_secret(&world->to_guest));
}

void fuzz(struct buffer input)
{
    static const struct proxy_session_events events = { dial, allows, on_refused, allows };
    static struct secret secret = { "T", "sandpit-T-placeholder", SECRET, { SECRET_HOST, 0 } };
    static struct registry_path path = {
        { REGISTRY, 80 }, "/" SECRET "/npm", "/********/npm", false, true, true
    };
    static const struct policy policy = {
        .hosts.count = 1, .secrets = &secret, .secret_count = 1, .registry_paths = { &path, 1 }
    };
    static struct ca_store *trust;
    trust = trust ?: ca_store_new(&policy, &(struct error){ 0 });

    struct world world = {
        .session = { .events = &events, .ctx = &world, .policy = &policy, .trust = trust }
    };
    while (input.length > 0) {
        char letter = (char)take_byte(&input);
        const char *bar = memchr(input.data, '|', input.length);
        play(&world, letter, take_bytes(&input, bar ? (size_t)(bar - input.data) : input.length));
        take_byte(&input);
    }
    proxy_session_clear(&world.session);
    buffer_clear(&world.to_host);
    buffer_clear(&world.to_guest);
}
