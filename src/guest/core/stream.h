/* The guest agent's end of the stream to the server. The stream is also the sandbox's lease: when
 * it closes, or stays silent for too long, the guest agent shuts the sandbox down. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/json.h"
#include "wire/mux.h"

struct stream_options {
    int in, out;
    bool text;         /* encoded by wire/reliable_text.h */
    uint64_t lease_ms; /* the longest silence; 0 for a direct stream, which needs no timeout */
};

/* Sends the boot report, which may be empty, and then the `hello` event. */
void stream_start(const struct stream_options *options, const struct mux_events *events,
                  struct buffer *boot_report);

/* Continues a text stream on new descriptors, and takes ownership of them. */
void stream_switch(int in, int out);

/* Makes the main loop end after this iteration. */
void stream_close(void);

/* False once the stream has closed or the lease has run out. */
bool stream_is_open(void);

/* Writes as much of the queued output as the stream accepts without blocking. */
void stream_flush(void);

/* As stream_flush, but waits up to 250 ms for the server to read. For just before exit. */
void stream_flush_last(void);

/* Takes the reference. */
void stream_send_event(json_t *event);

/* Whether the server is so far behind that events which code can cause at will should be
 * dropped. */
bool stream_is_congested(void);

/* Takes the reference. Returns NULL if the stream is congested or too many channels are open. */
struct channel *stream_open_channel(json_t *header);

/* Splices from a descriptor into a channel, as zero_copy_send does. Returns 0 on a text stream. */
size_t stream_send_zero_copy(struct channel *channel, int from);
