/* Reads the server's name from the first message of TLS (RFC 8446, 4.1.2). A pure function. */
#pragma once

#include "base/buffer.h"
#include "net/hosts.h"

#define HELLO_MAX (64 * 1024)

/* 1 once the input holds a whole ClientHello, 0 before, and -1 if it is none. The host in `name`
 * is empty if the message has none. */
int hello_read_name(const struct buffer *input, struct endpoint *name);

/* Whether the input begins as TLS does: 1, 0, or -1 if it is too early to tell. */
int hello_sniff(const struct buffer *input);
bool hello_is_record_type(char byte);
