/* A two-way stream of bytes to something in a sandbox, as one step of an operation: an action on
 * files of any size (docs/wire.md), or a connection to a port. It needs an OPERATION_COPY.
 *
 * Neither direction queues by itself. Write only while the stream is not full, and follow each
 * `data` with stream_consumed. Nothing may be called once `ended` has run. */
#pragma once

#include "api/core/operation.h"

struct stream;

struct stream_events {
    void (*data)(void *ctx, const char *bytes, size_t length);
    void (*drained)(void *ctx); /* optional */
    api_done_cb *ended;         /* once, from the loop; the stream is then freed */
};

/* Takes the reference. */
struct stream *stream_open_files(struct operation *op, json_t *args,
                                 const struct stream_events *events, void *ctx);
struct stream *stream_open_port(struct operation *op, uint16_t port,
                                const struct stream_events *events, void *ctx);

/* Takes the contents. */
void stream_write(struct stream *stream, struct buffer *bytes);
void stream_close(struct stream *stream); /* leads to `ended`, with no error */
void stream_end_writing(struct stream *stream);
bool stream_is_full(const struct stream *stream);
void stream_consumed(struct stream *stream, size_t length);
