#include "backends/docker/attach.h"

#include <endian.h>
#include <poll.h>
#include <sys/socket.h>

#include "backends/common/guest_config.h"
#include "base/text.h"
#include "net/http.h"
#include "os/fd.h"

#define READ_SIZE (256 * KIB)
#define FRAME_HEADER_SIZE 8
#define FRAME_STDOUT 1

static void receive(struct attach *attach)
{
    attach->has_ended |= http_service_receive(&attach->service, &attach->framed, READ_SIZE) < 0;
}

/* Waits briefly for input. Returns false at the end of the stream, or after the timeout. */
static bool await_more(struct attach *attach, uint64_t began_ms)
{
    if (attach->has_ended || timeout_expired(attach->service.timeout, began_ms, began_ms))
        return false;
    poll(&(struct pollfd){ .fd = attach->fd, .events = POLLIN }, 1, TIMEOUT_TICK_MS);
    receive(attach);
    return true;
}

int attach_open(struct attach *attach, const struct docker_api *api, const char *container,
                struct error *err)
{
    *attach = (struct attach){ .service = api->service };
    attach->service.handle = NULL;
    if ((attach->fd = http_service_connect(&attach->service, err)) < 0)
        return -1;
    auto_buffer struct buffer request = { 0 };
    buffer_printf(
        &request,
        "POST %s/containers/%s/attach?stream=1&stdin=1&stdout=1&stderr=1 HTTP/1.1\r\n"
        "Host: localhost\r\nConnection: Upgrade\r\nUpgrade: tcp\r\nContent-Length: 0\r\n\r\n",
        api->version, container);
    http_service_send(&attach->service, &request);

    __attribute__((cleanup(http_head_clear))) struct http_head head = { 0 };
    for (uint64_t began_ms = monotonic_ms(); http_read_response(&attach->framed, &head, err) == 0;)
        if (!await_more(attach, began_ms))
            break;
    if (head.status == 101 || head.status == 200)
        return 0;
    return fail(err, ERR_UNAVAILABLE,
                "%s could not attach to the container: %.100s %.300s. Try again.", api->name,
                head.status_line ?: "no answer", buffer_text(&attach->framed));
}

/* A frame is a stream type, three zero bytes, a 32-bit big-endian length, and the payload. */
static void demultiplex(struct attach *attach)
{
    struct buffer *framed = &attach->framed;
    while (framed->length >= (attach->frame_left > 0 ? 1 : FRAME_HEADER_SIZE)) {
        if (attach->frame_left == 0) {
            uint32_t length;
            memcpy(&length, framed->data + FRAME_HEADER_SIZE - sizeof length, sizeof length);
            attach->frame_left = be32toh(length);
            attach->is_stdout = framed->data[0] == FRAME_STDOUT;
            buffer_drop(framed, FRAME_HEADER_SIZE);
        }
        size_t length = MIN(attach->frame_left, framed->length);
        if (attach->is_stdout)
            buffer_append(&attach->output, framed->data, length);
        else
            buffer_append(&attach->stderr_text, framed->data,
                          MIN(length, MAX_BOOT_REPORT - attach->stderr_text.length));
        buffer_drop(framed, length);
        attach->frame_left -= length;
    }
}

void attach_read_boot_report(struct attach *attach, struct buffer *line)
{
    uint64_t began_ms = monotonic_ms();
    do {
        demultiplex(attach);
        const char *end = memchr(buffer_text(&attach->output), '\n', attach->output.length);
        if (end) {
            buffer_move(line, &attach->output, (size_t)(end - attach->output.data) + 1);
            return;
        }
    } while (attach->output.length < MAX_BOOT_REPORT && await_more(attach, began_ms));
    buffer_puts(line,
                attach->stderr_text.length > 0 ? attach->stderr_text.data : "it printed nothing");
}

/* Returns false at the end of the stream. */
static bool read_input(int stream, struct buffer *input)
{
    ssize_t count = read(stream, buffer_reserve(input, READ_SIZE), READ_SIZE);
    bool is_open = count > 0 || (count < 0 && errno == EAGAIN);
    buffer_commit(input, (size_t)MAX(count, 0));
    return is_open;
}

/* Reads until the engine has nothing more, because TLS may buffer bytes that poll cannot see. */
static int forward_output(struct attach *attach, int stream)
{
    for (;;) {
        if (attach->output.length > 0 && write_some(stream, &attach->output) < 0)
            return -1;
        if (attach->output.length > 0)
            return 0;
        if (attach->has_ended)
            return -1;
        size_t had = attach->framed.length;
        receive(attach);
        if (attach->framed.length == had && !attach->has_ended)
            return 0;
        demultiplex(attach);
    }
}

void attach_relay(struct attach *attach, int stream)
{
    auto_buffer struct buffer input = { 0 };
    bool has_input = true;
    fcntl(stream, F_SETFL, O_NONBLOCK);
    while (forward_output(attach, stream) == 0) {
        bool is_full = attach->output.length > 0, is_sending = input.length > 0;
        struct pollfd fds[] = {
            { stream, (short)((has_input && !is_sending ? POLLIN : 0) | (is_full ? POLLOUT : 0)),
              0 },
            { is_full && !is_sending ? -1 : attach->fd,
              (short)((is_full ? 0 : POLLIN) | (is_sending ? POLLOUT : 0)), 0 },
        };
        poll(fds, ARRAY_LEN(fds), -1);
        if (fds[0].revents & (POLLHUP | POLLERR))
            return;
        if (fds[0].revents & POLLIN && !(has_input = read_input(stream, &input)))
            shutdown(attach->fd, SHUT_WR);
        /* Keep relaying after a failed send: the container's last output may be on its way. */
        if (http_service_send(&attach->service, &input) < 0)
            buffer_clear(&input);
    }
}

void attach_close(struct attach *attach)
{
    http_service_close(&attach->service);
    buffer_clear(&attach->framed);
    buffer_clear(&attach->output);
    buffer_clear(&attach->stderr_text);
}
