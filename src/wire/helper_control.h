/* The control socket between the server and the helper process. Each packet is one JSON object. The
 * server sends a job. The helper may then send progress, data and requests for connections, and
 * ends with a report. */
#pragma once

#include "base/json.h"
#include "base/memory.h"

enum {
    HELPER_CONTROL_FD = 3,
    HELPER_TUNNEL_FD, /* connected to the guest's side of the transfer */
    HELPER_PROGRAM_FD,
};

#define HELPER_CONTROL_MAX_PACKET (128 * KIB)

/* Used by both sides. Takes the reference to `message`. `fd` is a descriptor to pass along, or
 * -1. */
int helper_control_send(int socket, json_t *message, int fd);

/* Returns NULL with errno on failure, and EPIPE at end of input. `fd` receives a passed descriptor,
 * and may be NULL. */
json_t *helper_control_receive(int socket, int *fd);

/* The rest is for the helper. It starts with this, which exits the process if there is no job.
 * `file` gets the descriptor that came with the job, or -1. */
json_t *helper_control_receive_job(int *file);

/* Sends a request and waits for the reply, and exits the process
 * if the server has gone. */
json_t *helper_control_request(json_t *request, int *fd, struct error *err);
PRINTF_LIKE(1) void helper_control_progress(const char *format, ...);

/* Sends the bytes as `data` messages, each of which is valid base64. Returns the length of that. */
size_t helper_control_send_data(const struct buffer *bytes);

/* Reads the tunnel to its end. Returns NULL unless that was a JSON object. */
json_t *helper_control_read_guest_report(void);

/* Puts a socket in blocking mode, with a timeout on reads and writes. */
int helper_control_make_blocking(int fd);
int helper_control_set_timeout(int fd, int seconds);
