/* Serves the web page on loopback.
 *
 * Every URL begins with a token. It is not in a cookie, because a browser sends cookies to every
 * port of a host, and a sandbox's app may be on one of those. Below the token are the page's files,
 * images/SANDBOX/CURSOR, and `api`, which takes an action (actions.h) as JSON in a POST. */
#pragma once

#include "base/text.h"
#include "http/server.h"

struct ui_server {
    uv_loop_t *loop;
    struct httpd *httpd;
    char token[SECRET_SIZE];
    int workers;
    size_t working;
};

/* `workers` is from workers_open. If `*port` is 0, it is set to a free one. */
int ui_open(struct ui_server *server, uv_loop_t *loop, int workers, uint16_t *port,
            struct error *err);
void ui_close(struct ui_server *server);
