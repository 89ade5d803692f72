#include "cli/term/quit_signals.h"

#include <signal.h>

#include "base/memory.h"

void quit_signals_start(struct quit_signals *signals, uv_loop_t *loop, uv_signal_cb on_signal,
                        void *data)
{
    static const int numbers[ARRAY_LEN(signals->handles)] = { SIGINT, SIGTERM, SIGHUP };
    for (size_t i = 0; i < ARRAY_LEN(numbers); i++) {
        uv_signal_init(loop, &signals->handles[i]);
        signals->handles[i].data = data;
        uv_signal_start(&signals->handles[i], on_signal, numbers[i]);
        uv_unref((uv_handle_t *)&signals->handles[i]);
    }
}

void quit_signals_close(struct quit_signals *signals)
{
    for (size_t i = 0; i < ARRAY_LEN(signals->handles); i++)
        uv_close((uv_handle_t *)&signals->handles[i], NULL);
    uv_run(signals->handles[0].loop, UV_RUN_DEFAULT);
}
