/* Input: a job's output chunks. Checks that parsing and re-encoding them gives the same bytes. */
#include "tests/fuzz/fuzz.h"
#include "wire/protocol.h"

void fuzz(struct buffer input)
{
    auto_buffer struct buffer again = { 0 };
    size_t offset = 0;
    for (struct chunk chunk; chunk_next(&input, &offset, &chunk);)
        chunk_append(&again, chunk.kind, chunk.bytes, chunk.length);
    struct buffer read = take_bytes(&input, offset);
    check(read.length == offset && same_bytes(&again, &read));
}
