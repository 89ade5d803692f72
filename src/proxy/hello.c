#include "proxy/hello.h"

#include <string.h>

#include "base/memory.h"

#define RECORD_HANDSHAKE 22
#define CLIENT_HELLO 1
#define SERVER_NAME 0
#define VERSION_AND_RANDOM 34
/* It is read afresh as each piece arrives, so the pieces are limited too. */
#define MAX_RECORDS 64

/* Once it has run short it stays so, and reads as empty. */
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

/* Only one name will do: with two, the host might heed the one that was not checked. */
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
    take_vector(&hello, 1); /* the session */
    take_vector(&hello, 2); /* ciphers */
    take_vector(&hello, 1); /* compression */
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

int hello_read_name(const struct buffer *input, struct endpoint *name)
{
    struct reader records = { buffer_text(input), MIN(input->length, HELLO_MAX), false };
    auto_buffer struct buffer joined = { 0 };
    *name = (struct endpoint){ 0 };
    for (size_t i = 0; i < MAX_RECORDS; i++) {
        if (records.left > 0 && take_number(&records, 1) != RECORD_HANDSHAKE)
            return -1;
        take(&records, 2);
        struct reader record = take_vector(&records, 2);
        if (record.ran_short)
            return input->length < HELLO_MAX ? 0 : -1;
        buffer_append(&joined, record.at, record.left);

        struct reader message = { buffer_text(&joined), joined.length, false };
        size_t type = take_number(&message, 1);
        struct reader hello = take_vector(&message, 3);
        if (!hello.ran_short)
            return type == CLIENT_HELLO && read_hello(hello, name) ? 1 : -1;
    }
    return -1;
}

int hello_sniff(const struct buffer *input)
{
    static const struct {
        unsigned char least, most;
    } start[] = { { RECORD_HANDSHAKE, RECORD_HANDSHAKE },
                  { 3, 3 },
                  { 0, 4 }, /* the version */
                  { 0, 0x40 },
                  { 0, 255 }, /* the length */
                  { CLIENT_HELLO, CLIENT_HELLO } };
    for (size_t i = 0; i < MIN(input->length, ARRAY_LEN(start)); i++)
        if ((unsigned char)input->data[i] < start[i].least ||
            (unsigned char)input->data[i] > start[i].most)
            return 0;
    return input->length < ARRAY_LEN(start) ? -1 : 1;
}
