/* The agent's end of the stream to the server, and the lease that hangs on it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/json.h"
#include "wire/mux.h"

struct stream_options {
    int in, out;
    bool text;         /* through a courier */
    uint64_t lease_ms; /* 0: the stream is direct, and only its closing ends the lease */
};

/* The greeting, which may be empty, goes before the first frame. */
void stream_start(const struct stream_options *options, const struct mux_events *events,
                  struct buffer *boot_report);

/* Goes on with a courier's stream on other descriptors, which it takes. */
void stream_switch(int in, int out);

/* Makes the main loop end after this iteration. */
void stream_close(void);

/* False once the stream has closed or the lease has run out. */
bool stream_is_open(void);

/* Writes what is queued, as far as the stream takes it now. */
void stream_flush(void);

/* The same, but waits a moment for the server to read: the agent is about to exit. */
void stream_flush_last(void);

/* Takes the reference. */
void stream_send_event(json_t *event);

/* Whether the server has fallen so far behind that what code can cause at will should be dropped.
 */
bool stream_is_congested(void);

/* Takes the reference. NULL if the stream is congested, or too many are open. */
struct channel *stream_open_channel(json_t *header);

/* As zero_copy_send. */
size_t stream_pass_bulk(struct channel *channel, int from);
