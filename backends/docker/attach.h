/* A container's stdio. The engine puts its output in frames, so a relay stands between that and the
 * stream that the server gets. */
#pragma once

#include "backends/docker/api.h"

struct attach {
    struct service service;
    int fd;
    struct buffer framed, output, stderr_text; /* the last two are stdout and the start of stderr */
    size_t frame_left;
    bool is_stdout, has_ended;
};

/* Do it before the container starts. Close it even after a failure. */
int attach_open(struct attach *attach, const struct docker_api *api, const char *container,
                struct error *err);

/* The first line of stdout, or if none comes, what there is to say instead. */
void attach_read_boot_report(struct attach *attach, struct buffer *line);

/* Returns when either side has closed. */
void attach_relay(struct attach *attach, int stream);

void attach_close(struct attach *attach);
