#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    json_object_seed(1); /* jansson's default seed is random */
    auto_free char *copy = xzalloc(size + 1);
    memcpy(copy, data, size);
    fuzz((struct buffer){ .data = copy, .length = size });
    return 0;
}

void check_failed(const char *file, int line, const char *condition)
{
    log_line("%s:%d: check failed: %s", file, line, condition);
    abort();
}

struct buffer take_bytes(struct buffer *input, size_t most)
{
    struct buffer taken = { .data = input->data, .length = MIN(most, input->length) };
    input->data += taken.length;
    input->length -= taken.length;
    return taken;
}

uint8_t take_byte(struct buffer *input)
{
    return (uint8_t)*take_bytes(input, 1).data;
}

char *take_line(struct buffer *input)
{
    size_t length = strcspn(input->data, "\n");
    return xstrndup(take_bytes(input, length + 1).data, length);
}

bool same_bytes(const struct buffer *a, const struct buffer *b)
{
    return a->length == b->length && memcmp(buffer_text(a), buffer_text(b), a->length) == 0;
}
