#include "egress/proxy/sni.h"

#include <string.h>

#include "base/memory.h"

#define FIRST_RECORD 20
#define RECORD_HANDSHAKE 22
#define LAST_RECORD 23
#define CLIENT_HELLO 1
#define SERVER_NAME 0
#define VERSION_AND_RANDOM 34
/* The input is parsed again whenever more arrives, so limit the number of records as well as the
 * size. */
#define MAX_RECORDS 64

/* A cursor with a sticky error: after reading past the end, `ran_short` stays set and every read is
 * empty. */
struct reader {
    const char *at;
    size_t left;
    bool ran_short;
};

static struct reader take(struct reader *from, size_t length)
{
    from->ran_short |= length > from->left;
    if (from->ran_short) {
        from->left = 0;
        return *from;
    }
    struct reader taken = { from->at, length, false };
    from->at += length;
    from->left -= length;
    return taken;
}

static size_t take_number(struct reader *from, size_t size)
{
    struct reader digits = take(from, size);
    size_t number = 0;
    for (size_t i = 0; i < digits.left; i++)
        number = number << 8 | (unsigned char)digits.at[i];
    return number;
}

static struct reader take_vector(struct reader *from, size_t length_size)
{
    return take(from, take_number(from, length_size));
}

/* Rejects a second name, because the host might use the one that was not checked. */
static bool read_name(struct reader extension, struct endpoint *name)
{
    struct reader list = take_vector(&extension, 2);
    size_t type = take_number(&list, 1);
    struct reader text = take_vector(&list, 2);
    if (*name->host || type != 0 || text.ran_short || list.left > 0 || extension.left > 0 ||
        memchr(text.at, '\0', text.left))
        return false;
    auto_free char *host = xstrndup(text.at, text.left);
    return endpoint_parse(host, name) && name->port == 0;
}

static bool read_hello(struct reader hello, struct endpoint *name)
{
    take(&hello, VERSION_AND_RANDOM);
    take_vector(&hello, 1); /* session id */
    take_vector(&hello, 2); /* cipher suites */
    take_vector(&hello, 1); /* compression methods */
    if (hello.left == 0)
        return !hello.ran_short;

    struct reader extensions = take_vector(&hello, 2);
    while (extensions.left > 0) {
        size_t type = take_number(&extensions, 2);
        struct reader extension = take_vector(&extensions, 2);
        if (type == SERVER_NAME && !read_name(extension, name))
            return false;
    }
    return !extensions.ran_short && hello.left == 0;
}

int sni_read(const struct buffer *input, struct endpoint *name)
{
    struct reader records = { buffer_text(input), MIN(input->length, SNI_MAX_INPUT), false };
    auto_buffer struct buffer joined = { 0 };
    *name = (struct endpoint){ 0 };
    for (size_t i = 0; i < MAX_RECORDS; i++) {
        if (records.left > 0 && take_number(&records, 1) != RECORD_HANDSHAKE)
            return -1;
        take(&records, 2);
        struct reader record = take_vector(&records, 2);
        if (record.ran_short)
            return input->length < SNI_MAX_INPUT ? 0 : -1;
        buffer_append(&joined, record.at, record.left);

        struct reader message = { buffer_text(&joined), joined.length, false };
        size_t type = take_number(&message, 1);
        struct reader hello = take_vector(&message, 3);
        if (!hello.ran_short)
            return type == CLIENT_HELLO && read_hello(hello, name) ? 1 : -1;
    }
    return -1;
}

bool sni_is_record_type(char byte)
{
    return byte >= FIRST_RECORD && byte <= LAST_RECORD;
}

int sni_sniff(const struct buffer *input)
{
    const char *bytes = buffer_text(input);
    if ((input->length > 0 && !sni_is_record_type(bytes[0])) ||
        (input->length > 1 && bytes[1] != 3))
        return 0;
    if (input->length < 6)
        return -1;
    /* Protocols that start with a little-endian length of 788 to 791 match so far. As TLS, that
     * would be a short SSL 3 record, which a server accepts only if it is empty or its first byte
     * is 1. */
    return bytes[2] || bytes[3] || bytes[4] == 0 || bytes[5] == 1;
}
