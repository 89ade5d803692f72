/* A porter is a process that gets a stream which is meant for the agent. It hands its stdio over a
 * socket, and stays only to keep the stream open.
 *
 * Under `kubectl exec` the stream comes to a process that is not pid 1: code could kill it, and the
 * pod would outlive it. On a hosted machine, each new connection starts another porter. */
#pragma once

#include <stdint.h>

/* Returns if no agent has listened for that long, and else exits once it is not needed. */
void porter_run(const char *socket_path, uint64_t timeout_ms);

/* These two return -1 with errno. */
int porter_listen(const char *socket_path);

/* Waits for the one porter, and takes over its stdio. */
int porter_await(const char *socket_path);

/* From now on, the stream goes through whichever porter has come last. Takes the listener. */
void porter_serve(int listener);
