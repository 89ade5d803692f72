#include "egress/proxy/reply.h"

#include <strings.h>
#include <zlib.h>

#include "base/text.h"
#include "egress/proxy/request.h"

#define ZLIB_OR_GZIP (MAX_WBITS + 32)

void reply_init(struct reply *reply, const struct http_head *request, const struct route *route,
                struct mask *mask, bool has_secret)
{
    *reply = (struct reply){ .request = request,
                             .mask = mask,
                             .has_secret = has_secret,
                             .is_download_only = route->is_download_only,
                             .is_last = request_is_last(request, route),
                             .is_forwarded = route->is_forwarded };
}

static bool has_no_body(const struct reply *reply)
{
    int status = reply->head.status;
    return status < 200 || status == 204 || status == 304 || streq(reply->request->method, "HEAD");
}

/* A compressed body cannot be searched for secrets. The request asked for no compression, but some
 * hosts compress anyway. */
static int plan_decoding(struct reply *reply, struct error *err)
{
    const char *coding = http_field(&reply->head, "Content-Encoding");
    size_t count = http_field_count(&reply->head, "Content-Encoding");
    if (count == 0 || (count == 1 && (!*coding || strcasecmp(coding, "identity") == 0)))
        return 0;
    if (count > 1 || (strcasecmp(coding, "gzip") != 0 && strcasecmp(coding, "deflate") != 0))
        return fail(err, ERR_UNAVAILABLE,
                    "it is compressed in a way that cannot be searched for the secret");
    reply->inflater = xzalloc(sizeof *reply->inflater);
    if (inflateInit2(reply->inflater, ZLIB_OR_GZIP) != Z_OK)
        abort();
    reply->framing =
        reply->request->is_http10 || reply->head.is_http10 ? FRAMING_CLOSE : FRAMING_CHUNKED;
    return 0;
}

static int plan_body(struct reply *reply, struct error *err)
{
    int status = reply->head.status;
    const char *upgrade = http_field(reply->request, "Upgrade");
    if (status == 407 && reply->is_forwarded)
        return fail(
            err, ERR_UNAVAILABLE,
            "the server's HTTP_PROXY requires credentials. The operator can put them in that URL");
    if (status == 101 && (!upgrade || reply->is_download_only))
        return fail(err, ERR_UNAVAILABLE,
                    "it switches protocols without a permitted Upgrade request");
    if (has_no_body(reply)) {
        if (status == 101)
            reply->state = REPLY_SWITCHED;
        else if (status >= 200) /* after any other 1xx, the real response is still to come */
            reply->state = REPLY_COMPLETE;
        return 0;
    }
    if (body_begin(&reply->body, &reply->head, FRAMING_CLOSE, err) < 0)
        return -1;
    reply->framing = reply->body.framing;
    /* Without a secret, the mask holds only the upstream proxy's credentials. Only an error page or
     * a TRACE can echo those. */
    reply->masks_body =
        reply->has_secret ||
        (reply->mask->forms && (status >= 400 || strcasecmp(reply->request->method, "TRACE") == 0));
    if (reply->has_secret && !reply->body.done && plan_decoding(reply, err) < 0)
        return -1;
    reply->state = REPLY_BEGUN;
    return 0;
}

static bool is_encoding_header(const struct http_field *field)
{
    return http_field_is(field, "Content-Encoding") || http_field_is(field, "Content-Length") ||
           http_field_is(field, "Transfer-Encoding");
}

static bool is_forwarded_header(const struct reply *reply, const struct http_field *field)
{
    return !(reply->inflater && is_encoding_header(field)) &&
           !(reply->is_last && http_field_is(field, "Connection"));
}

static void write_head(const struct reply *reply, struct buffer *into)
{
    const struct http_head *head = &reply->head;
    auto_buffer struct buffer text = { 0 };
    buffer_printf(&text, "%s\r\n", head->status_line);
    for (size_t i = 0; i < head->count; i++)
        if (is_forwarded_header(reply, &head->fields[i]))
            buffer_printf(&text, "%s: %s\r\n", head->fields[i].name, head->fields[i].value);
    if (reply->is_last && head->status >= 200)
        buffer_puts(&text, "Connection: close\r\n");
    if (reply->inflater && reply->framing == FRAMING_CHUNKED)
        buffer_puts(&text, "Transfer-Encoding: chunked\r\n");
    buffer_puts(&text, "\r\n");
    mask_apply(reply->mask, &text, true);
    buffer_move(into, &text, text.length);
}

int reply_release(struct reply *reply, struct byte_queue *to, struct error *err)
{
    reply->state = REPLY_AWAITED;
    if (plan_body(reply, err) < 0)
        return -1;
    write_head(reply, &to->bytes);
    http_head_clear(&reply->head);
    return 1;
}

static bool is_redirect(const struct http_head *head)
{
    int status = head->status;
    return ((status >= 301 && status <= 303) || status == 307 || status == 308) &&
           http_field(head, "Location");
}

static int pass_head(struct reply *reply, struct byte_queue *from, struct byte_queue *to,
                     struct error *err)
{
    reply->has_started |= from->bytes.length > 0;
    int result = http_read_response(&from->bytes, &reply->head, err);
    if (result == 0 && from->ended)
        return fail(err, ERR_UNAVAILABLE, "the host closed the connection first");
    if (result <= 0)
        return result;
    if (!reply->holds_redirects || !is_redirect(&reply->head))
        return reply_release(reply, to, err);
    reply->state = REPLY_REDIRECTED;
    return 0;
}

/* Inflates at most BYTE_QUEUE_LIMIT bytes per call, so that a zip bomb cannot exhaust memory. */
static int read_inflated(struct reply *reply, struct byte_queue *from, struct buffer *content,
                         bool *is_last, struct error *err)
{
    if (reply->deflated.length == 0 && body_read(&reply->body, from, &reply->deflated, err) < 0)
        return -1;
    z_stream *stream = reply->inflater;
    stream->next_in = (Bytef *)reply->deflated.data;
    stream->avail_in = (uInt)reply->deflated.length;
    stream->next_out = (Bytef *)buffer_reserve(content, BYTE_QUEUE_LIMIT);
    stream->avail_out = BYTE_QUEUE_LIMIT;
    int result = inflate(stream, Z_NO_FLUSH);
    size_t taken = reply->deflated.length - stream->avail_in;
    buffer_commit(content, BYTE_QUEUE_LIMIT - stream->avail_out);
    buffer_drop(&reply->deflated, taken);

    bool is_starved = reply->body.done && reply->deflated.length == 0;
    *is_last = is_starved && (result == Z_STREAM_END || stream->total_in == 0);
    if (result == Z_STREAM_END && reply->deflated.length > 0) /* concatenated gzip members */
        inflateReset(stream);
    else if (!*is_last && result != Z_OK && result != Z_STREAM_END &&
             (result != Z_BUF_ERROR || is_starved))
        return fail(err, ERR_UNAVAILABLE, "its compressed data is damaged");
    return taken > 0 || content->length > 0;
}

/* Returns 1 if calling again may make progress, 0 if not, or -1 on error. */
static int pass_body(struct reply *reply, struct byte_queue *from, struct byte_queue *to,
                     struct error *err)
{
    auto_buffer struct buffer content = { 0 };
    bool is_last = false;
    int result = reply->inflater ? read_inflated(reply, from, &content, &is_last, err)
                                 : body_read(&reply->body, from, &content, err);
    is_last |= !reply->inflater && reply->body.done;
    if (reply->masks_body)
        mask_apply(reply->mask, &content, is_last);
    body_write(reply->framing, &content, is_last, &to->bytes);
    if (is_last)
        reply->state = REPLY_COMPLETE;
    return result;
}

int reply_pass(struct reply *reply, struct byte_queue *from, struct byte_queue *to,
               struct error *err)
{
    int result = 1;
    while (result > 0 && reply->state <= REPLY_BEGUN && byte_queue_has_room(to))
        result = reply->state == REPLY_AWAITED ? pass_head(reply, from, to, err)
                                               : pass_body(reply, from, to, err);
    return MIN(result, 0);
}

void reply_clear(struct reply *reply)
{
    if (reply->inflater)
        inflateEnd(reply->inflater);
    free(reply->inflater);
    buffer_clear(&reply->deflated);
    http_head_clear(&reply->head);
    *reply = (struct reply){ 0 };
}
