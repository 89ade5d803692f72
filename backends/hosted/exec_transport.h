/* Carries the stream to an agent over a provider's API: out as one request for each batch, and back
 * as the output of a command. wire/reliable_text.h makes good what is lost or repeated on the way.
 *
 * Reading has a thread of its own, which runs the command again whenever its output breaks off.
 * Every function here is for the errand's thread. */
#pragma once

#include "backends/hosted/provider.h"

struct exec_transport;

/* `*stream` is the server's end. NULL if there are no descriptors. */
struct exec_transport *exec_transport_new(struct api_client *client, const struct machine *machine,
                                          int *stream, struct error *err);
void exec_transport_free(struct exec_transport *transport);

/* Reading is stopped while the machine is paused. */
int exec_transport_start_reader(struct exec_transport *transport, struct error *err);
void exec_transport_stop_reader(struct exec_transport *transport);
void exec_transport_join_reader(struct exec_transport *transport);

/* What the agent says first, or else what came in its place. */
int exec_transport_read_boot_report(struct exec_transport *transport, struct buffer *line,
                                    struct error *err);

/* Waits until there may be something to do. False once the server has closed the stream. */
bool exec_transport_wait(struct exec_transport *transport, uint64_t max_ms);

/* Makes at most one request. Fails once the agent has been out of reach for too long. */
int exec_transport_send(struct exec_transport *transport, struct error *err);

/* Has the agent answer, so that a connection that has died in silence is noticed. */
void exec_transport_ping(struct exec_transport *transport);

/* Whether the agent has all that the server has written. */
bool exec_transport_is_idle(struct exec_transport *transport);

/* Whether the machine has seemed to be gone, since this was last asked. */
bool exec_transport_take_health_check(struct exec_transport *transport);

/* Whether the agent has ended. If so, the server may be shown the end of the stream. */
bool exec_transport_has_ended(struct exec_transport *transport);
void exec_transport_send_eof(struct exec_transport *transport);
