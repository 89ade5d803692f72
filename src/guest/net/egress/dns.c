#include "guest/net/egress/dns.h"

#include <arpa/inet.h>
#include <ctype.h>

#define HEADER_SIZE 12
#define MAX_LABEL 63
#define IS_RESPONSE 0x80
#define OPCODE 0x78
#define AUTHORITATIVE 0x04
#define RECURSION_DESIRED 0x01
#define RECURSION_AVAILABLE 0x80
#define NO_SUCH_NAME 3
#define TTL_S 60

bool dns_parse(const uint8_t *message, size_t length, struct dns_question *out)
{
    if (length <= HEADER_SIZE || message[2] & (IS_RESPONSE | OPCODE) || message[4] != 0 ||
        message[5] != 1)
        return false;

    size_t at = HEADER_SIZE, written = 0;
    for (size_t label; (label = message[at++]) > 0;) {
        if (label > MAX_LABEL || at + label >= length || written + label + 2 > sizeof out->name)
            return false;
        if (written > 0)
            out->name[written++] = '.';
        for (; label > 0; label--, at++)
            out->name[written++] =
                (char)(isalnum(message[at]) || message[at] == '-' || message[at] == '_'
                           ? message[at]
                           : '?');
    }
    if (at + 4 > length)
        return false;
    out->name[written] = '\0';
    out->type = (uint16_t)(message[at] << 8 | message[at + 1]);
    out->message = message;
    out->length = at + 4;
    return true;
}

void dns_answer(const struct dns_question *question, uint32_t address, struct buffer *into)
{
    /* A pointer to the question's name, type A, class IN, the time to live and the length. */
    static const uint8_t record[] = { 0xc0, HEADER_SIZE, 0, DNS_A, 0, 1, 0, 0, 0, TTL_S, 0, 4 };
    const uint8_t *query = question->message;
    bool has_record = address && question->type == DNS_A;
    uint8_t header[HEADER_SIZE] = {
        query[0],
        query[1],
        IS_RESPONSE | AUTHORITATIVE | (query[2] & RECURSION_DESIRED),
        RECURSION_AVAILABLE | (address ? 0 : NO_SUCH_NAME),
        [5] = 1,
        [7] = has_record,
    };
    buffer_append(into, header, sizeof header);
    buffer_append(into, query + HEADER_SIZE, question->length - HEADER_SIZE);
    if (has_record) {
        buffer_append(into, record, sizeof record);
        buffer_append(into, &(uint32_t){ htonl(address) }, sizeof address);
    }
}
