/* Asks the server to connect to a host outside, for a program that is waiting on a socket. */
#pragma once

#include "net/hosts.h"
#include "wire/mux.h"

/* Whichever ends the dial takes the socket. */
struct dial_events {
    /* Adopts the channel, or returns -1 without taking the socket; `refused` then follows. */
    int (*connected)(struct channel *channel, int fd);
    void (*refused)(int fd);
};

/* Takes the socket. If too many are open, it calls `refused` at once and returns -1. */
int dial_start(const struct endpoint *endpoint, int fd, const struct dial_events *events);
