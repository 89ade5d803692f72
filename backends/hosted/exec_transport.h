/* Carries the guest agent's stream over a provider's API for running commands.
 *
 * Theory of operation
 *
 * A provider offers no socket: only a command whose stdin is written by HTTP requests, and whose
 * stdout is a streamed response that may break at any time. The server gets one end of a socket
 * pair, and two threads connect the other end to that command:
 *
 *     worker thread: socket -> outbuf -> reliable_text -> one request per batch of stdin
 *     reader thread: the command's stdout -> reliable_text -> socket
 *
 * wire/reliable_text.h numbers and acknowledges the bytes, so that none is lost or duplicated.
 *
 * A "run" is one execution of the command. The first run starts the guest agent, whose first line
 * is the boot report. Whenever a run's output ends, the reader starts another run, which hands its
 * stdio to the same guest agent, and unacknowledged bytes are sent again. A run is aborted if its
 * output has a gap, if a write to it fails permanently, or if the guest agent stops acknowledging.
 * A batch belongs to one run, and is never sent to the next.
 *
 * The transport ends when the guest agent ends its stream, fails before its boot report, or stays
 * unreachable past the timeout. It cannot tell a dead machine from a network outage, so after
 * repeated failures it asks the lifecycle for a health check.
 *
 * The lock is never held during a request or a write to the socket. Only the worker thread calls
 * the functions below, except that the reader also uses exec_transport_has_ended. */
#pragma once

#include "backends/hosted/provider.h"

struct exec_transport;

/* Sets `*stream` to the server's end. Returns NULL if out of descriptors. */
struct exec_transport *exec_transport_new(struct api_client *client, const struct machine *machine,
                                          int *stream, struct error *err);
void exec_transport_free(struct exec_transport *transport);

/* The reader must be stopped while the machine is paused, and joined before it is restarted. */
int exec_transport_start_reader(struct exec_transport *transport, struct error *err);
void exec_transport_stop_reader(struct exec_transport *transport);
void exec_transport_join_reader(struct exec_transport *transport);

/* Waits for the boot report. If the command failed without one, `line` gets its stderr. */
int exec_transport_read_boot_report(struct exec_transport *transport, struct buffer *line,
                                    struct error *err);

/* Waits until there may be work to do. Returns false once the server has closed the stream. */
bool exec_transport_wait(struct exec_transport *transport, uint64_t max_ms);

/* Sends at most one batch. Fails once the guest agent has been unreachable for too long. */
int exec_transport_send(struct exec_transport *transport, struct error *err);

/* Asks the guest agent for a reply, to detect a connection that has died silently. */
void exec_transport_ping(struct exec_transport *transport);

/* True if the guest agent has acknowledged everything read from the server. */
bool exec_transport_is_idle(struct exec_transport *transport);

/* True if, since the last call, failures suggest that the machine may be gone. */
bool exec_transport_take_health_check(struct exec_transport *transport);

/* True once the guest agent has ended. exec_transport_send_eof passes that on to the server. */
bool exec_transport_has_ended(struct exec_transport *transport);
void exec_transport_send_eof(struct exec_transport *transport);
