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
    char name[256]; /* with ? for each byte that a host's name cannot have */
    uint16_t type;
    const uint8_t *message; /* borrowed */
    size_t length;          /* of the header and the question */
};

/* False unless the message is a query with one question. */
bool dns_parse(const uint8_t *message, size_t length, struct dns_question *out);

/* An `address` of 0 says that there is no such name. It is in the host's byte order. */
void dns_answer(const struct dns_question *question, uint32_t address, struct buffer *into);
