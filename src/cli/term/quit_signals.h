/* Watches SIGINT, SIGTERM and SIGHUP, without keeping the loop alive. */
#pragma once

#include <uv.h>

struct quit_signals {
    uv_signal_t handles[3];
};
void quit_signals_start(struct quit_signals *signals, uv_loop_t *loop, uv_signal_cb on_signal,
                        void *data);
void quit_signals_close(struct quit_signals *signals);
