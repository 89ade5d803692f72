/* Runs each of the page's actions in a process of its own. An action may block for long, and one on
 * a stopped sandbox needs a whole manager with its own event loop. A process that has a loop cannot
 * fork safely, so a parent for the workers is forked before there is one. */
#pragma once

#include "ui/actions.h"

/* Returns a socket to that parent, which exits when the socket is closed; or -1 with errno. */
int workers_open(const struct ui_options *options);

/* Returns a socket on which the answer will come, or -1. The answer is a packet with either an
 * `error`, or a `type` and a file in memory. Closing the socket does not end the worker, so an
 * apply is never cut short. */
int workers_start(int parent, json_t *request);
