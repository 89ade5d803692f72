/* A container's stdio. The engine puts its output in frames, so a relay stands between that and the
 * stream that the server gets. */
#pragma once

#include "backends/docker/api.h"

struct relay {
    struct service service;
    int fd;
    struct buffer framed, output, complaint; /* the last two are stdout and the start of stderr */
    size_t frame_left;
    bool is_stdout, has_ended;
};

/* Do it before the container starts. Close it even after a failure. */
int relay_attach(struct relay *relay, const struct api *api, const char *container,
                 struct error *err);

/* The first line of stdout, or if none comes, what there is to say instead. */
void relay_read_greeting(struct relay *relay, struct buffer *line);

/* Returns when either side has closed. */
void relay_run(struct relay *relay, int stream);

void relay_detach(struct relay *relay);
