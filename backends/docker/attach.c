#include "backends/docker/attach.h"

#include <endian.h>
#include <poll.h>
#include <sys/socket.h>

#include "backends/common/guest_config.h"
#include "base/text.h"
#include "net/http.h"
#include "os/fd.h"

#define ROOM (256 * KIB)
#define FRAME_HEADER_SIZE 8
#define FRAME_STDOUT 1

static void receive(struct relay *relay)
{
    relay->has_ended |= service_receive(&relay->service, &relay->framed, ROOM) < 0;
}

/* False once nothing more will come, or patience has run out. */
static bool await_more(struct relay *relay, uint64_t began_ms)
{
    if (relay->has_ended || timeout_ran_out(relay->service.timeout, began_ms, began_ms))
        return false;
    poll(&(struct pollfd){ .fd = relay->fd, .events = POLLIN }, 1, TIMEOUT_TICK_MS);
    receive(relay);
    return true;
}

int relay_attach(struct relay *relay, const struct api *api, const char *container,
                 struct error *err)
{
    *relay = (struct relay){ .service = api->service };
    relay->service.handle = NULL;
    if ((relay->fd = service_connect(&relay->service, err)) < 0)
        return -1;
    auto_buffer struct buffer request = { 0 };
    buffer_printf(
        &request,
        "POST %s/containers/%s/attach?stream=1&stdin=1&stdout=1&stderr=1 HTTP/1.1\r\n"
        "Host: localhost\r\nConnection: Upgrade\r\nUpgrade: tcp\r\nContent-Length: 0\r\n\r\n",
        api->version, container);
    service_send(&relay->service, &request);

    __attribute__((cleanup(http_head_clear))) struct http_head head = { 0 };
    for (uint64_t began_ms = monotonic_ms(); http_read_response(&relay->framed, &head, err) == 0;)
        if (!await_more(relay, began_ms))
            break;
    if (head.status == 101 || head.status == 200)
        return 0;
    return fail(err, ERR_UNAVAILABLE,
                "%s could not attach to the container: %.100s %.300s. Try again.", api->name,
                head.status_line ?: "no answer", buffer_text(&relay->framed));
}

/* A frame is a kind, three zeroes, a length of four bytes, and that much output. */
static void unframe(struct relay *relay)
{
    struct buffer *framed = &relay->framed;
    while (framed->length >= (relay->frame_left > 0 ? 1 : FRAME_HEADER_SIZE)) {
        if (relay->frame_left == 0) {
            uint32_t length;
            memcpy(&length, framed->data + FRAME_HEADER_SIZE - sizeof length, sizeof length);
            relay->frame_left = be32toh(length);
            relay->is_stdout = framed->data[0] == FRAME_STDOUT;
            buffer_drop(framed, FRAME_HEADER_SIZE);
        }
        size_t length = MIN(relay->frame_left, framed->length);
        if (relay->is_stdout)
            buffer_append(&relay->output, framed->data, length);
        else
            buffer_append(&relay->complaint, framed->data,
                          MIN(length, MAX_GREETING - relay->complaint.length));
        buffer_drop(framed, length);
        relay->frame_left -= length;
    }
}

void relay_read_greeting(struct relay *relay, struct buffer *line)
{
    uint64_t began_ms = monotonic_ms();
    do {
        unframe(relay);
        const char *end = memchr(buffer_text(&relay->output), '\n', relay->output.length);
        if (end) {
            buffer_move(line, &relay->output, (size_t)(end - relay->output.data) + 1);
            return;
        }
    } while (relay->output.length < MAX_GREETING && await_more(relay, began_ms));
    buffer_puts(line, relay->complaint.length > 0 ? relay->complaint.data : "it said nothing");
}

/* False at the end of the stream. */
static bool take_input(int stream, struct buffer *input)
{
    ssize_t count = read(stream, buffer_reserve(input, ROOM), ROOM);
    bool is_open = count > 0 || (count < 0 && errno == EAGAIN);
    buffer_commit(input, (size_t)MAX(count, 0));
    return is_open;
}

/* Until the engine has no more for now, as TLS may hold some that a poll would not show. */
static int pass_output(struct relay *relay, int stream)
{
    for (;;) {
        if (relay->output.length > 0 && write_some(stream, &relay->output) < 0)
            return -1;
        if (relay->output.length > 0)
            return 0;
        if (relay->has_ended)
            return -1;
        size_t had = relay->framed.length;
        receive(relay);
        if (relay->framed.length == had && !relay->has_ended)
            return 0;
        unframe(relay);
    }
}

void relay_run(struct relay *relay, int stream)
{
    auto_buffer struct buffer input = { 0 };
    bool has_input = true;
    fcntl(stream, F_SETFL, O_NONBLOCK);
    while (pass_output(relay, stream) == 0) {
        bool is_full = relay->output.length > 0, is_sending = input.length > 0;
        struct pollfd fds[] = {
            { stream, (short)((has_input && !is_sending ? POLLIN : 0) | (is_full ? POLLOUT : 0)),
              0 },
            { is_full && !is_sending ? -1 : relay->fd,
              (short)((is_full ? 0 : POLLIN) | (is_sending ? POLLOUT : 0)), 0 },
        };
        poll(fds, ARRAY_LEN(fds), -1);
        if (fds[0].revents & (POLLHUP | POLLERR))
            return;
        if (fds[0].revents & POLLIN && !(has_input = take_input(stream, &input)))
            shutdown(relay->fd, SHUT_WR);
        if (service_send(&relay->service, &input) < 0)
            buffer_clear(&input); /* its last output may still be on the way */
    }
}

void relay_detach(struct relay *relay)
{
    service_close(&relay->service);
    buffer_clear(&relay->framed);
    buffer_clear(&relay->output);
    buffer_clear(&relay->complaint);
}
