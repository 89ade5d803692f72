/* Extracts the server name (SNI) from a TLS ClientHello (RFC 8446, 4.1.2). Does no I/O. */
#pragma once

#include "base/buffer.h"
#include "net/hosts.h"

#define SNI_MAX_INPUT (64 * 1024)

/* Returns 1 if the input holds a complete ClientHello, 0 if more is needed, or -1 if it is
 * malformed. `name->host` is empty if there is no SNI. */
int sni_read(const struct buffer *input, struct endpoint *name);

/* Returns 1 if the input starts like TLS, 0 if not, or -1 if more is needed to tell. */
int sni_sniff(const struct buffer *input);
bool sni_is_record_type(char byte);
