#include "wire/helper_control.h"

#include <signal.h>
#include <string.h>
#include <sys/socket.h>

#include "archive/unpack.h"
#include "base/base64.h"
#include "base/clock.h"
#include "os/fd.h"

#define PROGRESS_EVERY_MS 200
#define STALL_S 120

union descriptor_space {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

int helper_control_send(int socket, json_t *message, int fd)
{
    auto_buffer struct buffer text = { 0 };
    json_append_dump(&text, message);
    json_decref(message);

    union descriptor_space space = { .header = { .cmsg_len = CMSG_LEN(sizeof fd),
                                                 .cmsg_level = SOL_SOCKET,
                                                 .cmsg_type = SCM_RIGHTS } };
    memcpy(space.bytes + CMSG_LEN(0), &fd, sizeof fd);
    struct msghdr packet = { .msg_iov = &(struct iovec){ text.data, text.length },
                             .msg_iovlen = 1,
                             .msg_control = fd < 0 ? NULL : &space,
                             .msg_controllen = fd < 0 ? 0 : sizeof space };
    return sendmsg(socket, &packet, MSG_NOSIGNAL) < 0 ? -1 : 0;
}

json_t *helper_control_receive(int socket, int *fd)
{
    auto_free char *text = xmalloc(HELPER_CONTROL_MAX_PACKET);
    union descriptor_space space = { 0 };
    struct msghdr packet = { .msg_iov = &(struct iovec){ text, HELPER_CONTROL_MAX_PACKET },
                             .msg_iovlen = 1,
                             .msg_control = fd ? &space : NULL,
                             .msg_controllen = fd ? sizeof space : 0 };
    ssize_t length = recvmsg(socket, &packet, MSG_CMSG_CLOEXEC);
    if (length < 0)
        return NULL;
    if (fd && space.header.cmsg_type == SCM_RIGHTS)
        memcpy(fd, space.bytes + CMSG_LEN(0), sizeof *fd);
    json_t *message = json_parse_object(text, (size_t)length);
    errno = EPIPE; /* in case `message` is NULL */
    return message;
}

json_t *helper_control_receive_job(int *file)
{
    signal(SIGPIPE, SIG_IGN);
    json_setup();
    *file = -1;
    json_t *job = close_range(HELPER_PROGRAM_FD, ~0U, 0) < 0
                      ? NULL
                      : helper_control_receive(HELPER_CONTROL_FD, file);
    if (!job || helper_control_make_blocking(HELPER_TUNNEL_FD) < 0)
        _exit(1);
    return job;
}

json_t *helper_control_request(json_t *request, int *fd, struct error *err)
{
    json_auto_t *reply = helper_control_send(HELPER_CONTROL_FD, request, -1) < 0
                             ? NULL
                             : helper_control_receive(HELPER_CONTROL_FD, fd);
    if (!reply)
        _exit(1);
    return report_check(reply, err) < 0 ? NULL : json_incref(reply);
}

void helper_control_progress(const char *format, ...)
{
    static uint64_t sent_ms;
    if (monotonic_ms() - sent_ms < PROGRESS_EVERY_MS)
        return;
    sent_ms = monotonic_ms();

    auto_buffer struct buffer line = { 0 };
    va_list args;
    va_start(args, format);
    buffer_vprintf(&line, format, args);
    va_end(args);
    helper_control_send(HELPER_CONTROL_FD,
                        json_pack("{s:o}", "progress", json_from_text(line.data)), -1);
}

json_t *helper_control_read_guest_report(void)
{
    auto_buffer struct buffer text = { 0 };
    read_all(HELPER_TUNNEL_FD, HELPER_CONTROL_MAX_PACKET / 2, &text);
    return json_parse_object(buffer_text(&text), text.length);
}

size_t helper_control_send_data(const struct buffer *bytes)
{
    const size_t packet = HELPER_CONTROL_MAX_PACKET / 2;
    auto_buffer struct buffer text = { 0 };
    base64_encode(&text, bytes->data, bytes->length);
    for (size_t at = 0; at < text.length; at += packet)
        helper_control_send(
            HELPER_CONTROL_FD,
            json_pack("{s:s%}", "data", text.data + at, MIN(text.length - at, packet)), -1);
    return text.length;
}

int helper_control_set_timeout(int fd, int seconds)
{
    struct timeval timeout = { .tv_sec = seconds };
    if (setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) < 0)
        return -1;
    return setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
}

int helper_control_make_blocking(int fd)
{
    return fcntl(fd, F_SETFL, 0) < 0 ? -1 : helper_control_set_timeout(fd, STALL_S);
}
