/* Input: a count of files, then the body of a table. It is stored with the right checksum, or the
 * fuzzer would get no further than that. Checks that each path is within the body. */
#include <sys/mman.h>

#include "archive/checksum.h"
#include "helper/project/baseline_log.h"
#include "os/fd.h"
#include "tests/fuzz/fuzz.h"

#define OFFSET 32
#define STORED_FILE_SIZE 40

void fuzz(struct buffer input)
{
    uint64_t count = take_byte(&input);
    uint64_t header[] = { 0, count, input.length, checksum_bytes(count, input.data, input.length),
                          0 };
    auto_fd int fd = memfd_create("log", 0);
    check(lseek(fd, OFFSET, SEEK_SET) == OFFSET && write_all(fd, header, sizeof header) == 0 &&
          write_all(fd, input.data, input.length) == 0);

    struct error err;
    struct log log = { .kept.fd = fd, .scratch.fd = -1, .err = &err };
    struct table table;
    if (count == 0 || log_read_table(&log, OFFSET, &table) < 0)
        return;
    size_t length = 0;
    for (size_t i = 0; i < table.count; i++)
        length += STORED_FILE_SIZE + strlen(table.files[i].path);
    check(table.count == count && length <= input.length);
    free((char *)table.files[0].path - count * STORED_FILE_SIZE);
    free(table.files);
}
