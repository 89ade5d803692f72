/* The helper's line to the server: one JSON object in each packet. The server sends the job; the
 * helper may send progress and data, and ask for connections, and ends with a report. */
#pragma once

#include "base/json.h"
#include "base/memory.h"

enum {
    HELPER_CONTROL_FD = 3,
    HELPER_TUNNEL_FD, /* to the sandbox's half of the copy */
    HELPER_PROGRAM_FD,
};

#define CONTROL_MAX_PACKET (128 * KIB)

/* For both sides. `fd` is a descriptor to go with the packet, or -1. The reference is taken. */
int control_send(int socket, json_t *message, int fd);

/* NULL with errno, which is EPIPE at the end. `fd` may be NULL. */
json_t *control_receive(int socket, int *fd);

/* For the helper. Asking exits if the server has stopped listening. */
json_t *control_ask(json_t *question, int *fd, struct error *err);
PRINTF_LIKE(1) void control_progress(const char *format, ...);

/* The rest of what the tunnel brings, if that is a JSON object. */
json_t *control_read_guests_report(void);

/* Makes a socket block, but not for ever. */
int control_make_blocking(int fd);
int control_set_timeout(int fd, int seconds);
