/* The connection to a container's stdio. The engine multiplexes stdout and stderr in frames, so the
 * worker thread has to relay between this connection and the server's stream. */
#pragma once

#include "backends/docker/api.h"

struct attach {
    struct http_service service;
    int fd;
    /* `framed` is raw input, `output` is stdout, and `stderr_text` is the start of stderr. */
    struct buffer framed, output, stderr_text;
    size_t frame_left;
    bool is_stdout, has_ended;
};

/* Call this before starting the container, and call attach_close even if it fails. */
int attach_open(struct attach *attach, const struct docker_api *api, const char *container,
                struct error *err);

/* Reads the first line of stdout. If there is none, `line` gets stderr or a placeholder. */
void attach_read_boot_report(struct attach *attach, struct buffer *line);

/* Relays in both directions until either side closes. */
void attach_relay(struct attach *attach, int stream);

void attach_close(struct attach *attach);
