/* Input: a flag, then a guest's reply to a listing or to a read. Checks that no name could leave
 * its directory, and that each file's id is that of the bytes in the log. */
#include <sys/mman.h>

#include "helper/project/host_or_sandbox.h"
#include "os/fd.h"
#include "tests/fuzz/fuzz.h"

static void on_entry(void *ctx, size_t directory, const char *name,
                     const struct file_status *status)
{
    check(directory < 2);
    check(!name || (*name && !strchr(name, '/') && !streq(name, "..")));
}

static void on_file(void *log, size_t index, const struct file *file,
                    const struct file_status *status)
{
    auto_buffer struct buffer content = { 0 };
    check(log_load(log, file, &content) == 0 && content.length == file->size);
    check(file->mode != MODE_LINK || strlen(content.data) == content.length);
    if (file_exists(file) && index == 0)
        log_drop(log, file);
}

void fuzz(struct buffer input)
{
    static const char *const paths[] = { "a", "b" };
    struct error err = { 0 };
    auto_fd int scratch = memfd_create("scratch", 0);
    struct log log = { .scratch.fd = scratch, .limit = 4 * KIB, .err = &err };
    bool lists = take_byte(&input) & 1;
    struct side side = { .in = fmemopen(input.data, input.length + 1, "r"),
                         .out = fopen("/dev/null", "we"),
                         .log = &log };
    int result = lists ? side_list(&side, paths, ARRAY_LEN(paths), on_entry, NULL)
                       : side_read(&side, paths, ARRAY_LEN(paths), on_file, &log);
    check((result < 0) == (err.code != 0));
    buffer_clear(&log.scratch.pending);
    fclose(side.in);
    fclose(side.out);
}
