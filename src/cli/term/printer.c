#include "cli/term/printer.h"

#include "base/memory.h"
#include "os/fd.h"
#include "wire/protocol.h"

ssize_t print_chunks(const struct buffer *chunks)
{
    struct chunk chunk;
    size_t offset = 0;
    while (chunk_next(chunks, &offset, &chunk)) {
        /* As when running a script, the value of the last expression is not printed. */
        int fd = chunk.kind == CHUNK_STDOUT ? STDOUT_FILENO : STDERR_FILENO;
        if (chunk.kind != CHUNK_RESULT && write_all(fd, chunk.bytes, chunk.length) < 0)
            return -1;
    }
    return (ssize_t)offset;
}

static void print_in_pool(uv_work_t *work)
{
    struct printer *printer = container_of(work, struct printer, work);
    if (print_chunks(&printer->printing) < 0)
        printer->error = errno;
}

static void start_printing(struct printer *printer);

static void after_printing(uv_work_t *work, int status)
{
    struct printer *printer = container_of(work, struct printer, work);
    size_t length = printer->printing.length;
    printer->is_busy = false;
    buffer_drop(&printer->printing, length);
    printer->printed(printer, length, printer->error);
    start_printing(printer);
}

static void start_printing(struct printer *printer)
{
    struct chunk chunk;
    size_t complete = 0;
    while (!printer->is_busy && chunk_next(&printer->received, &complete, &chunk))
        ;
    if (complete == 0 || printer->error)
        return;
    buffer_append(&printer->printing, printer->received.data, complete);
    buffer_drop(&printer->received, complete);
    printer->is_busy = true;
    uv_queue_work(printer->loop, &printer->work, print_in_pool, after_printing);
}

void printer_add(struct printer *printer, const char *bytes, size_t length)
{
    buffer_append(&printer->received, bytes, length);
    start_printing(printer);
}

void printer_clear(struct printer *printer)
{
    buffer_clear(&printer->received);
    buffer_clear(&printer->printing);
}
