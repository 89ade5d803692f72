/* One connection through the egress proxy: theory of operation.
 *
 * A session has two streams, `guest` and `host`. Its owner fills and drains their queues, and calls
 * proxy_session_advance, which runs the current phase until nothing moves.
 *
 *     REQUEST   Read a request's head. CONNECT, or a URL on a new host, leads to DIALING. A request
 *               for the connected host leads to EXCHANGE.
 *     DIALING   Wait for the owner to connect. Then a tunnel goes to SNIFFING, and a proxied
 *               request to EXCHANGE. A session may also start here, as a tunnel.
 *     SNIFFING  Identify the tunnel's protocol. HTTP leads to REQUEST. TLS has its SNI checked, and
 *               leads to REQUEST if the host is inspected, or else to RAW. Anything else leads to
 *               RAW, except on an inspected host or port 80, where it is refused.
 *     EXCHANGE  Relay one request's body and its response. Then REQUEST again, or RAW after a 101.
 *               A registry's redirect may lead to DIALING, and one last EXCHANGE (redirect.h).
 *     RAW       Relay bytes unparsed, except to mask a WebSocket from a host that has a secret.
 *     OVER      Final, and reachable from every phase. Queued output for the guest is still sent.
 *
 * A host is inspected if it has a secret or is download-only. The proxy then terminates TLS with a
 * certificate from ca.c, and opens its own verified TLS connection to the host.
 *
 * Invariants:
 *
 *   - The owner's `dial` decides whether a host is allowed. The session makes sure that the SNI and
 *     the Host header do not name a different one (check_claim).
 *   - A head is checked in full, and rebuilt, before any of the request is sent. Requests are
 *     handled one at a time, so a pipelined request waits until its own check.
 *   - A secret is filled in only over TLS or loopback, and only if the Host header names its host.
 *     Everything that comes back from that host is masked.
 *   - An error page is sent only to a client that speaks HTTP, and before its response has begun.
 *     Otherwise the connection is aborted, so that a truncated response cannot look complete.
 *   - Bytes move only when the next queue has room, which bounds memory in both directions. */
#include "egress/proxy/session.h"

#include "base/text.h"
#include "egress/proxy/download.h"
#include "egress/proxy/request.h"
#include "egress/proxy/sni.h"

#define MAX_QUOTED_PATH 100
#define NOT_TRUSTED \
    "the program did not accept the proxy's certificate. Make it trust the file in $SSL_CERT_FILE"

static void finish(struct proxy_session *session, bool broken)
{
    session->phase = PHASE_OVER;
    byte_queue_end(&session->guest.out, broken);
}

static const char *status_for(enum error_code code)
{
    switch (code) {
    case ERR_DENIED:
        return "403 Blocked by sandpit";
    case ERR_UNAVAILABLE:
        return "502 Bad Gateway";
    case ERR_LIMIT:
        return "503 Service Unavailable";
    default:
        return "400 Bad Request";
    }
}

/* The body starts with '#' because `curl | bash` would otherwise execute it. */
static void send_error_page(struct proxy_session *session, const struct error *why)
{
    auto_free char *text = xasprintf("# sandpit: %s\n", why->message);
    bool wants_body = !streq(session->request.method ?: "", "HEAD");
    buffer_printf(&session->guest.out.bytes,
                  "HTTP/1.1 %s\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n"
                  "Connection: close\r\n\r\n%s",
                  status_for(why->code), strlen(text), wants_body ? text : "");
    finish(session, false);
}

static void refuse(struct proxy_session *session, const struct endpoint *endpoint,
                   const struct error *why)
{
    session->events->refused(session->ctx, endpoint, why);
    if (session->phase == PHASE_SNIFFING || session->reply.state != REPLY_AWAITED)
        finish(session, true);
    else
        send_error_page(session, why);
}

static void refuse_malformed(struct proxy_session *session, const struct error *detail)
{
    struct error why;
    error_set(&why, ERR_INVALID_ARGUMENT, "This request was not passed on: %s.", detail->message);
    refuse(session, &session->target, &why);
}

/* Connecting */

static void replace_host(struct proxy_session *session, const struct endpoint *endpoint,
                         bool is_plain)
{
    struct error err;
    tls_stream_clear(&session->host);
    session->is_connected = session->has_served = false;
    session->phase = PHASE_DIALING;
    if (session->events->dial(session->ctx, endpoint, is_plain, &err) < 0)
        proxy_session_connected(session, NULL, &err);
}

static void dial(struct proxy_session *session, bool is_plain)
{
    mask_clear(&session->mask);
    session->has_secret = session->has_path_token = false;
    replace_host(session, &session->target, is_plain);
}

void proxy_session_dial(struct proxy_session *session, const struct endpoint *target)
{
    session->is_tunnel = true;
    session->target = *target;
    dial(session, target->port == 80);
}

static void mask_path_tokens(struct proxy_session *session, const struct registry_path *path)
{
    size_t offset = 0;
    for (char *token; (token = registry_path_next_token(path, &offset)); free(token)) {
        mask_add(&session->mask, token);
        session->has_path_token = true;
    }
}

static void mask_secrets(struct proxy_session *session)
{
    const struct route *route = &session->route;
    const struct registry_paths *paths = &session->policy->registry_paths;
    for (size_t i = 0; i < paths->count; i++)
        if (registry_path_is_for(&paths->items[i], &route->endpoint))
            mask_path_tokens(session, &paths->items[i]);
    session->has_secret |=
        session->has_path_token || policy_secret_for(session->policy, &route->endpoint);
    for (size_t i = 0; i < session->policy->secret_count; i++)
        if (secret_is_for(&session->policy->secrets[i], &route->endpoint))
            mask_add(&session->mask, session->policy->secrets[i].value);
    if (route->is_forwarded &&
        *route->proxy_credentials) /* the proxy's error pages may echo these */
        mask_add(&session->mask, strchr(route->proxy_credentials, ' ') + 1);
}

static void begin_exchange(struct proxy_session *session);
static void begin_redirected_exchange(struct proxy_session *session);

void proxy_session_connected(struct proxy_session *session, const struct route *route,
                             const struct error *err)
{
    if (err) {
        if (session->request.method)
            send_error_page(session, err);
        else
            finish(session, true);
        return;
    }
    session->route = *route;
    session->is_connected = true;
    mask_secrets(session);
    if (session->redirect.hops > 0) {
        begin_redirected_exchange(session);
        return;
    }
    if (!session->is_tunnel) {
        begin_exchange(session);
        return;
    }
    if (session->request.method)
        buffer_puts(&session->guest.out.bytes, "HTTP/1.1 200 Connection established\r\n\r\n");
    http_head_clear(&session->request);
    session->phase = PHASE_SNIFFING;
}

static bool same_endpoint(const struct endpoint *a, const struct endpoint *b)
{
    return streq(a->host, b->host) && a->port == b->port;
}

/* Prevents domain fronting. Many sites share an address, so a connection to an allowed site could
 * be used to request another. The SNI or Host header may differ from the target only if the target
 * is an IP address and the claimed name is allowed too. */
static bool check_claim(struct proxy_session *session, struct endpoint claimed, const char *where)
{
    const struct endpoint *target = &session->target;
    claimed.port = claimed.port ?: target->port;
    session->host_matches = same_endpoint(&claimed, target);
    if (session->host_matches ||
        (host_is_address(target->host) && session->events->allows(session->ctx, &claimed)))
        return true;

    struct error why;
    auto_free char *one = endpoint_format(target), *other = endpoint_format(&claimed);
    error_set(&why, ERR_DENIED, "The connection is to %s, but %s is %s. Make them the same.", one,
              where, other);
    refuse(session, &claimed, &why);
    return false;
}

/* Tunnels */

/* Whether the proxy must see every request. If so, it terminates TLS and refuses protocols other
 * than HTTP/1. */
static bool is_inspected(const struct proxy_session *session)
{
    return session->has_secret || session->route.is_download_only;
}

static void refuse_upload(struct proxy_session *session, const char *what)
{
    struct error why;
    auto_free char *host = endpoint_as_rule(&session->target);
    auto_free char *remedy = endpoint_as_rule(&session->route.endpoint);
    error_set(&why, ERR_DENIED,
              "%s was not sent, as the registry %s is download-only. Retrying will not help. The "
              "operator can allow uploads with --allow-host %s",
              what, host, remedy);
    refuse(session, &session->target, &why);
}

static void refuse_protocol(struct proxy_session *session, const char *reason)
{
    struct error why;
    error_set(&why, ERR_DENIED, "The connection to %s was closed: %s.", session->target.host,
              reason);
    refuse(session, &session->target, &why);
}

static void handle_client_hello(struct proxy_session *session)
{
    struct endpoint name;
    int result = sni_read(&session->guest.in.bytes, &name);
    if (result == 0 && !session->guest.in.ended)
        return;
    if (result <= 0 || session->route.is_forwarded) {
        refuse_protocol(session, result <= 0 ? "its TLS ClientHello is malformed"
                                             : "the server's HTTP_PROXY takes no TLS on port 80");
        return;
    }
    if (*name.host && !check_claim(session, name, "the name in its TLS ClientHello"))
        return;
    if (!is_inspected(session)) {
        session->phase = PHASE_RAW;
        return;
    }
    session->phase = PHASE_REQUEST;
    SSL *tls = ca_store_tls_server(session->trust, session->target.host);
    if (tls)
        tls_stream_start_tls(&session->guest, tls);
    else
        finish(session, true);
}

/* Detects the protocol from the tunnel's first bytes. http_sniff and sni_sniff return 1 for yes, 0
 * for no, and -1 if they need more bytes. */
static void sniff(struct proxy_session *session)
{
    const struct byte_queue *from_guest = &session->guest.in, *from_host = &session->host.in;
    bool is_strict = is_inspected(session) || session->target.port == 80;
    int is_http = http_sniff(&from_guest->bytes), is_tls = sni_sniff(&from_guest->bytes);
    if (session->target.port == 443 &&
        from_guest->bytes.length > 0) /* some hosts accept any version */
        is_tls = sni_is_record_type(from_guest->bytes.data[0]);
    session->is_undecided = !is_strict && is_http < 0 && from_guest->bytes.length > 0;

    /* Never time out on possible TLS: a slowly sent ClientHello would escape the SNI check. */
    if (is_tls < 0 && from_guest->bytes.length > 0 && !from_guest->ended)
        return;
    if (is_tls > 0)
        handle_client_hello(session);
    else if (is_http > 0)
        session->phase = PHASE_REQUEST;
    else if (is_http < 0 && !from_guest->ended && from_host->bytes.length == 0 &&
             !from_host->ended && !session->has_waited)
        return;
    else if (!is_strict)
        session->phase = PHASE_RAW;
    else if (from_guest->bytes.length == 0 && from_host->bytes.length == 0)
        finish(session, false);
    else if (session->route.is_download_only)
        refuse_upload(session, "Data that is not HTTP/1");
    else
        refuse_protocol(session, session->has_secret
                                     ? "a host that has a secret takes only HTTP/1.1, with or "
                                       "without TLS"
                                     : "port 80 takes only HTTP/1.1");
}

static void pass_raw(struct proxy_session *session)
{
    struct tls_stream *guest = &session->guest, *host = &session->host;
    byte_queue_move(&guest->in, &host->out);
    if (!session->has_secret)
        byte_queue_move(&host->in, &guest->out);
    else if (!websocket_pass(&session->websocket, &session->mask, &host->in, &guest->out))
        finish(session, true);
    if (guest->out.broken || guest->in.broken ||
        (guest->out.ended && byte_queue_is_drained(tls_stream_wire_out(host))))
        finish(session, true);
}

/* HTTP */

/* Returns false if the request was refused. */
static bool check_download(struct proxy_session *session)
{
    const char *path = session->path;
    const char *fault =
        download_check(&session->request, path, &session->route.endpoint, session->policy);
    if (!fault)
        return true;
    /* Leave out the query, since it may hold the data that the request tried to upload. */
    auto_free char *what = xasprintf("%.20s %.*s%s", session->request.method,
                                     (int)MIN(strcspn(path, "?"), MAX_QUOTED_PATH), path, fault);
    for (char *at = what; *at; at++)
        if (*at < ' ' || *at > '~')
            *at = '?';
    refuse_upload(session, what);
    return false;
}

/* Returns false if the request was refused. */
static bool start_host_tls(struct proxy_session *session)
{
    SSL *tls = ca_store_tls_client(session->trust, session->route.endpoint.host);
    if (tls)
        tls_stream_start_tls(&session->host, tls);
    else
        refuse(session, &session->target,
               &(struct error){ ERR_UNAVAILABLE, "The server cannot start TLS." });
    return tls;
}

static void begin_exchange(struct proxy_session *session)
{
    struct tls_stream *host = &session->host;
    if (session->route.is_download_only && !check_download(session))
        return;
    if ((session->wants_tls || session->guest.tls) && !host->tls && !start_host_tls(session))
        return;
    bool is_private = host->tls || session->route.is_loopback;
    request_write_head(&(struct request_plan){ .head = &session->request,
                                               .path = session->path,
                                               .asked = &session->target,
                                               .route = &session->route,
                                               .policy = session->policy,
                                               .has_secret = session->has_secret,
                                               .has_path_token = session->has_path_token,
                                               .is_private = is_private,
                                               .host_matches = session->host_matches },
                       &host->out.bytes);
    reply_init(&session->reply, &session->request, &session->route, &session->mask,
               session->has_secret);
    session->reply.holds_redirects =
        session->route.is_download_only &&
        registry_paths_have_go(&session->policy->registry_paths, &session->route.endpoint);
    session->phase = PHASE_EXCHANGE;
}

/* The registry's secrets stay masked, since its redirect may have passed them on. The connection
 * to the registry is gone, so the client's ends with this response. */
static void begin_redirected_exchange(struct proxy_session *session)
{
    if (session->redirect.is_secure && !start_host_tls(session))
        return;
    redirect_write_request(&session->redirect, session->request.method, &session->route,
                           &session->host.out.bytes);
    reply_init(&session->reply, &session->request, &session->route, &session->mask,
               session->has_secret);
    session->reply.holds_redirects = session->reply.is_last = true;
    session->phase = PHASE_EXCHANGE;
}

/* Parses the request's target. Sets `path` and, unless this is a tunnel, `target`. */
static int read_target(struct proxy_session *session, struct error *err)
{
    const struct http_head *request = &session->request;
    struct http_url url;
    session->path = request->target;
    if (http_field_count(request, "Host") > 1)
        return fail(err, ERR_INVALID_ARGUMENT, "it has two Host headers");
    if (session->is_tunnel && (*request->target == '/' || streq(request->target, "*")))
        return 0;
    if (!http_parse_url(request->target, &url))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "its target is not an http or https URL with a valid host and no credentials");
    if (session->is_tunnel && !same_endpoint(&url.endpoint, &session->target))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "its URL names a different host from the connection's");

    session->path = url.path;
    if (session->is_tunnel)
        return 0;
    session->is_connected &=
        same_endpoint(&url.endpoint, &session->target) && url.is_secure == session->wants_tls;
    session->target = url.endpoint;
    session->wants_tls = url.is_secure;
    return 0;
}

static void handle_connect(struct proxy_session *session)
{
    struct endpoint target;
    if (session->is_tunnel || !endpoint_parse(session->request.target, &target) || !target.port) {
        refuse_malformed(session, &(struct error){ .message = "CONNECT takes HOST:PORT, once" });
        return;
    }
    session->wants_tls = false;
    proxy_session_dial(session, &target);
}

static void handle_request(struct proxy_session *session)
{
    struct error err;
    struct endpoint claimed;
    const char *host = http_field(&session->request, "Host");
    if (read_target(session, &err) < 0 ||
        body_begin(&session->upload, &session->request, FRAMING_LENGTH, &err) < 0)
        refuse_malformed(session, &err);
    else if (host && !endpoint_parse(host, &claimed))
        refuse_malformed(session,
                         &(struct error){ .message = "its Host header is not a valid host" });
    else if (!check_claim(session, host ? claimed : session->target, "its Host header"))
        return;
    else if (session->is_connected)
        begin_exchange(session);
    else
        dial(session, !session->wants_tls);
}

/* Guesses whether the client rejected our certificate. Package managers open spare connections and
 * drop them in mid-handshake, so for a registry only an explicit TLS error counts. */
static bool has_rejected_certificate(const struct proxy_session *session)
{
    const struct tls_stream *guest = &session->guest;
    return guest->failure.code && !session->has_served &&
           !(guest->closed_in_handshake && session->route.is_download_only);
}

static void await_request(struct proxy_session *session)
{
    const struct byte_queue *from_host = &session->host.in;
    struct tls_stream *guest = &session->guest;
    struct error err;
    if (!byte_queue_has_room(&session->host.out))
        return;
    bool host_is_done = session->is_connected && (from_host->ended || from_host->bytes.length > 0);
    int result = host_is_done ? 0 : http_read_request(&guest->in.bytes, &session->request, &err);

    if (result < 0)
        refuse_malformed(session, &err);
    else if (result > 0 && streq(session->request.method, "CONNECT"))
        handle_connect(session);
    else if (result > 0)
        handle_request(session);
    else if (has_rejected_certificate(session))
        refuse_protocol(session, NOT_TRUSTED);
    else if (host_is_done ||
             (guest->in.ended && tls_stream_wire_out(&session->host)->bytes.length == 0))
        finish(session, false);
}

static bool pass_upload(struct proxy_session *session)
{
    struct byte_queue *from = &session->guest.in, *to = &session->host.out;
    auto_buffer struct buffer content = { 0 };
    struct error err;
    if (session->upload.done && byte_queue_is_drained(from)) /* the client cancels by closing */
        byte_queue_end(to, from->broken);
    if (session->upload.done || !byte_queue_has_room(to))
        return true;
    if (body_read(&session->upload, from, &content, &err) < 0) {
        if (from->ended)
            finish(session, true);
        else
            refuse_malformed(session, &err);
        return false;
    }
    body_write(session->upload.framing, &content, session->upload.done, &to->bytes);
    return true;
}

static void handle_reply_error(struct proxy_session *session, const struct error *detail)
{
    const struct error *failure = &session->host.failure;
    struct error why;
    error_set(&why, ERR_UNAVAILABLE, "No reply from %s could be passed on: %s.",
              session->redirect.hops > 0 ? session->redirect.endpoint.host : session->target.host,
              failure->code ? failure->message : detail->message);
    /* A host may close a keep-alive connection just as it is reused. Close ours too, without an
     * error page, so that the client retries. */
    if (session->has_served && !session->reply.has_started)
        finish(session, false);
    else if (session->guest.in.ended && !failure->code && !session->reply.has_started)
        finish(session, true);
    else
        refuse(session, &session->target, &why);
}

/* Follows the redirect that the reply holds, or else forwards it to the client. */
static int handle_redirect(struct proxy_session *session, struct error *err)
{
    struct redirect *redirect = &session->redirect;
    bool is_first = redirect->hops == 0;
    bool follows = redirect_suits_request(&session->request, session->path) &&
                   redirect_advance(redirect, http_field(&session->reply.head, "Location"),
                                    session->path, session->host.tls);
    if (is_first && (!follows || session->events->can_reach(session->ctx, &redirect->endpoint))) {
        redirect_clear(redirect);
        return reply_release(&session->reply, &session->guest.out, err);
    }
    reply_clear(&session->reply);
    if (!follows)
        return fail(err, ERR_UNAVAILABLE,
                    "it redirects too often, or to a URL that the proxy does not follow. The "
                    "operator can allow that host with --allow-host");
    replace_host(session, &redirect->endpoint, !redirect->is_secure);
    return 0;
}

static void exchange(struct proxy_session *session)
{
    struct tls_stream *guest = &session->guest, *host = &session->host;
    struct reply *reply = &session->reply;
    struct error err;
    if (!pass_upload(session))
        return;
    if (reply_pass(reply, &host->in, &guest->out, &err) < 0 ||
        (reply->state == REPLY_REDIRECTED && handle_redirect(session, &err) < 0)) {
        handle_reply_error(session, &err);
    } else if (reply->state == REPLY_SWITCHED) {
        session->phase = PHASE_RAW;
    } else if (reply->state != REPLY_COMPLETE) {
        return;
    } else if (reply->framing == FRAMING_CLOSE || host->in.ended || reply->is_last) {
        finish(session, false);
    } else if (session->upload.done) {
        reply_clear(reply);
        http_head_clear(&session->request);
        session->has_served = true;
        session->phase = PHASE_REQUEST;
    }
}

static void step(struct proxy_session *session)
{
    static void (*const steps[PHASE_OVER + 1])(struct proxy_session *) = {
        [PHASE_REQUEST] = await_request,
        [PHASE_SNIFFING] = sniff,
        [PHASE_EXCHANGE] = exchange,
        [PHASE_RAW] = pass_raw,
    };
    tls_stream_pump(&session->guest);
    tls_stream_pump(&session->host);
    if (steps[session->phase])
        steps[session->phase](session);
    tls_stream_pump(&session->guest);
    tls_stream_pump(&session->host);
}

/* Hashes the phase and the state of every queue, to detect whether a step made progress. */
static size_t progress_hash(const struct proxy_session *session)
{
    const struct tls_stream *streams[] = { &session->guest, &session->host };
    size_t state = session->phase;
    for (size_t i = 0; i < ARRAY_LEN(streams); i++) {
        const struct byte_queue *queues[] = { &streams[i]->in, &streams[i]->out,
                                              &streams[i]->ciphertext_in,
                                              &streams[i]->ciphertext_out };
        for (size_t j = 0; j < ARRAY_LEN(queues); j++)
            state = state * 0x100000001b3 + queues[j]->bytes.length * 2 + queues[j]->ended;
    }
    return state;
}

void proxy_session_advance(struct proxy_session *session)
{
    size_t before;
    do {
        before = progress_hash(session);
        step(session);
    } while (progress_hash(session) != before);
    session->is_undecided &= session->phase == PHASE_SNIFFING;
}

/* A client that rejects the certificate often closes without reading the rest of the handshake,
 * which arrives here as a reset. */
void proxy_session_guest_reset(struct proxy_session *session)
{
    struct tls_stream *guest = &session->guest;
    if (session->phase != PHASE_REQUEST || !guest->tls || session->has_served)
        return;
    byte_queue_end(tls_stream_wire_in(guest), true);
    tls_stream_pump(guest);
    if (has_rejected_certificate(session))
        refuse_protocol(session, NOT_TRUSTED);
}

size_t proxy_session_zero_copy_room(const struct proxy_session *session)
{
    const struct body *body = &session->reply.body;
    if (session->has_secret || session->host.tls || session->host.in.bytes.length > 0 ||
        session->guest.out.bytes.length > 0)
        return 0;
    if (session->phase == PHASE_RAW)
        return SIZE_MAX;
    if (session->phase != PHASE_EXCHANGE || session->reply.state != REPLY_BEGUN ||
        session->reply.masks_body)
        return 0;
    if (body->framing == FRAMING_CLOSE)
        return SIZE_MAX;
    return body->framing == FRAMING_LENGTH ? body->left : 0;
}

void proxy_session_sent_zero_copy(struct proxy_session *session, size_t length)
{
    if (session->phase == PHASE_EXCHANGE && session->reply.body.framing == FRAMING_LENGTH)
        session->reply.body.left -= length;
}

void proxy_session_clear(struct proxy_session *session)
{
    tls_stream_clear(&session->guest);
    tls_stream_clear(&session->host);
    http_head_clear(&session->request);
    reply_clear(&session->reply);
    redirect_clear(&session->redirect);
    mask_clear(&session->mask);
}
