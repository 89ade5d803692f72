#include "guest/drivers/python/native/image_write.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "guest/drivers/python/native/cpu.h"
#include "guest/drivers/python/native/system.h"
#include "guest/drivers/python/native/threads.h"

struct writer {
    const struct image_options *options;
    struct image_layout *layout;
    long file, memory;
    int64_t deadline;
    struct address_range unused_stack;
};

static bool read_bounds(struct image_header *header)
{
    char text[1024];
    uint64_t fields[52] = { 0 }; /* numbered as in proc_pid_stat(5) */
    const char *cursor =
        read_text("/proc/self/stat", text, sizeof text) ? strrchr(text, ')') : NULL;
    for (size_t i = 3; i < sizeof fields / sizeof *fields; i++) {
        if (!cursor || !(cursor = strchr(cursor, ' ')))
            return false;
        cursor++;
        fields[i] = parse_unsigned(&cursor, 10);
    }
    long auxv = sys(openat, AT_FDCWD, "/proc/self/auxv", O_RDONLY | O_CLOEXEC);
    long auxv_size = sys(read, auxv, header->auxv, sizeof header->auxv);
    sys(close, auxv);
    header->bounds = (struct prctl_mm_map){
        .start_code = fields[26],
        .end_code = fields[27],
        .start_stack = fields[28],
        .start_data = fields[45],
        .end_data = fields[46],
        .start_brk = fields[47],
        .brk = (uint64_t)sys(brk, 0),
        .arg_start = fields[48],
        .arg_end = fields[49],
        .env_start = fields[50],
        .env_end = fields[51],
        .auxv_size = (uint32_t)auxv_size,
        .exe_fd = UINT32_MAX,
    };
    return auxv_size > 0;
}

static long write_at(long file, const void *bytes, size_t length, uint64_t offset)
{
    for (size_t done = 0; done < length;) {
        long count = sys(pwrite64, file, (const char *)bytes + done, length - done, offset + done);
        if (count <= 0)
            return count ?: -EIO;
        done += (size_t)count;
    }
    return 0;
}

static void blank(char *block, struct address_range held, uint64_t start, uint64_t end)
{
    start = MAX(start, held.start);
    end = MIN(end, held.end);
    if (start < end)
        memset(block + (start - held.start), 0, end - start);
}

/* A sandbox that is made from the image must not get this one's environment. */
static void blank_environment(const struct writer *writer, struct address_range held)
{
    const struct image_options *options = writer->options;
    const struct prctl_mm_map *bounds = &writer->layout->header.bounds;
    char *block = writer->layout->block;
    blank(block, held, bounds->env_start, bounds->env_end);
    blank(block, held, writer->unused_stack.start, writer->unused_stack.end);
    for (char **entry = *options->environ; entry && *entry; entry++)
        blank(block, held, (uintptr_t)*entry, (uintptr_t)*entry + strlen(*entry));
    for (size_t i = 0; i < options->blanked_count; i++)
        blank(block, held, options->blanked[i].start, options->blanked[i].end);
}

/* Goes through a copy, because this thread's stack changes between the checksum and the write. */
static long write_extent(const struct writer *writer, struct image_extent *extent, bool is_readable)
{
    char *block = writer->layout->block;
    for (uint64_t start = extent->start; start < extent->end; start += IMAGE_BLOCK) {
        size_t length = MIN(IMAGE_BLOCK, extent->end - start);
        if (is_readable) {
            memcpy(block, to_pointer(start), length);
        } else { /* this fails past the end of a file, where a load would raise SIGBUS */
            memset(block, 0, length);
            long count = sys(pread64, writer->memory, block, length, start);
            if (count < 0 && count != -EIO)
                return count;
        }
        blank_environment(writer, (struct address_range){ start, start + length });
        extent->checksum = image_checksum(extent->checksum, block, length);
        long result = write_at(writer->file, block, length, extent->offset + start - extent->start);
        if (result < 0 || now_ms() > writer->deadline)
            return result ?: -ETIME;
    }
    return 0;
}

static long write_tables(const struct writer *writer)
{
    struct image_layout *layout = writer->layout;
    struct image_header *header = &layout->header;
    const struct {
        const void *bytes;
        size_t length;
    } tables[] = { { layout->regions, header->region_count * sizeof *layout->regions },
                   { layout->extents, header->extent_count * sizeof *layout->extents },
                   { layout->names, header->names_length } };
    uint64_t offset = header->tables_offset;
    for (size_t i = 0; i < sizeof tables / sizeof *tables; offset += tables[i++].length) {
        header->tables_checksum =
            image_checksum(header->tables_checksum, tables[i].bytes, tables[i].length);
        long result = write_at(writer->file, tables[i].bytes, tables[i].length, offset);
        if (result < 0)
            return result;
    }
    header->checksum = image_header_checksum(header);
    return write_at(writer->file, header, sizeof *header, 0);
}

static long write_file(const struct writer *writer)
{
    struct image_layout *layout = writer->layout;
    size_t region = 0;
    for (size_t i = 0; i < layout->header.extent_count; i++) {
        while (layout->regions[region].end <= layout->extents[i].start)
            region++;
        long result =
            write_extent(writer, &layout->extents[i], layout->sources[region].is_readable);
        if (result < 0)
            return result;
    }
    return write_tables(writer);
}

/* setenv, for one, leaves a copy of its arguments there. */
static struct address_range find_unused_stack(const struct image_layout *layout)
{
    uint64_t pointer = layout->header.stack_pointer;
    for (size_t i = 0; i < layout->header.region_count; i++) {
        const struct image_region *region = &layout->regions[i];
        if (region->flags & REGION_STACK && region->start <= pointer && pointer < region->end)
            return (struct address_range){ region->start, pointer };
    }
    return (struct address_range){ 0 };
}

static long write_with(struct image_layout *layout, const struct image_job *job)
{
    struct image_options *options = job->options;
    struct writer writer = { options, layout, .deadline = now_ms() + options->timeout_ms };
    layout->header = (struct image_header){
        .magic = IMAGE_MAGIC,
        .version = IMAGE_VERSION,
        .cpu = image_cpu_fingerprint(),
        .kernel = image_kernel_fingerprint(),
        .drivers = options->drivers,
        .last_id = (uint64_t)threads_last_id(),
        .has_threads = threads_any_parked(),
        .stack_pointer = job->stack_pointer,
        .thread_pointer = (uintptr_t)cpu_thread_pointer(),
        .entry_point = (uintptr_t)cpu_resume,
    };
    if (!read_bounds(&layout->header))
        return -EACCES;
    options->refusal = image_layout_fill(layout, &job->totals,
                                         options->is_self_contained ? job->shared_image : NULL);
    if (options->refusal)
        return -ENOTSUP;
    if (layout->saved_bytes > options->max_bytes)
        return -EFBIG;

    writer.unused_stack = find_unused_stack(layout);
    writer.memory = sys(openat, AT_FDCWD, "/proc/self/mem", O_RDONLY | O_CLOEXEC);
    writer.file =
        sys(openat, AT_FDCWD, options->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    long result = MIN(writer.memory, writer.file);
    if (result >= 0)
        result = write_file(&writer);
    sys(close, writer.memory);
    sys(close, writer.file);
    return result;
}

long image_write(void *job)
{
    /* Shared, so that the kernel does not merge it with a neighbor that belongs in the image. */
    long address = sys(mmap, NULL, sizeof(struct image_layout), PROT_READ | PROT_WRITE,
                       MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1);
    if (address < 0)
        return address;
    long result = write_with(to_pointer((uintptr_t)address), job);
    sys(munmap, address, sizeof(struct image_layout));
    return result;
}
