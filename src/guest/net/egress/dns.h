/* DNS messages (RFC 1035), as far as a resolver that knows only A records needs. Pure functions. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

enum {
    DNS_A = 1,
    DNS_PTR = 12,
};

struct dns_question {
    char name[256]; /* '?' replaces each byte that is invalid in a host name */
    uint16_t type;
    const uint8_t *message; /* borrowed */
    size_t length;          /* of the header and the question */
};

/* False unless the message is a query with one question. */
bool dns_parse(const uint8_t *message, size_t length, struct dns_question *out);

/* `address` is in host byte order. 0 answers that the name does not exist. */
void dns_answer(const struct dns_question *question, uint32_t address, struct buffer *into);
