/* Turns this process into the Python interpreter that a memory image holds.
 *
 *     restorer IMAGE shared|private DRIVERS [PROGRAM ARGUMENT...]
 *
 * The guest agent starts it like a driver, with the control socket on descriptor 3. It has no libc,
 * and lives at addresses that no image uses (python/native/image_format.h).
 *
 *   1. Check the image against this machine and this build of sandpit.
 *   2. Get a pid above every id that the image has cached.
 *   3. Leave the kernel's stack, move the vDSO aside, and unmap everything else.
 *   4. Map the regions and load the extents. A private image is copied and verified, because code
 *      and power cuts can damage it. A shared one was verified when it was unpacked, and is mapped
 *      copy-on-write where that is safe.
 *   5. Give the kernel the heap's bounds, and jump to python/native/image.c.
 *
 * A failure comes before any of the image's code has run. It is reported as `refused`, or if there
 * is a PROGRAM, that is executed instead. */
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "guest/drivers/python/native/cpu.h"
#include "guest/drivers/python/native/image_format.h"
#include "guest/drivers/python/native/system.h"

#define CONTROL 3
#define OWN_PROGRAM 4
#define STACK_SIZE (64 << 10)
#define MAX_KERNEL_REGIONS 4
#define KERNEL_REGIONS_SIZE (1UL << 20)
/* How long to spend on using up ids, without and with threads. */
#define SKIP_IDS_MS 20
#define SKIP_THREAD_IDS_MS 10000
#define MOVE_TIMEOUT_MS 20000

#define DAMAGED "the saved image is damaged"
#define OTHER_KERNEL "the kernel has changed"
#define NO_MEMORY "there is not enough memory"

static struct {
    long fd;
    struct image_header header;
    const struct image_region *regions;
    const struct image_extent *extents;
    const char *names;
} image;

static struct open_file {
    const char *path;
    int flags;
    long fd;
} latest_file = { "", 0, -1 };

static const char *shared_path; /* NULL for a private image */
static char lost_mappings[64 << 10];
static struct strings {
    char **items; /* ends with NULL; the strings are consecutive */
    size_t count, length;
} environment, fallback;
static uintptr_t next_data = RESTORER_DATA;
static _Alignas(16) char stack[STACK_SIZE], thread_stack[STACK_SIZE];

static struct kernel_region {
    char name[16];
    uint64_t start, length;
} kernel_regions[MAX_KERNEL_REGIONS];

/* The three parts complete "Python's variables did not come, as". */
static _Noreturn void refuse_with(const char *before, const char *name, const char *after)
{
    if (fallback.count > 0) {
        /* The guest agent may still be writing its files, but has finished by the first line. */
        struct pollfd control = { CONTROL, POLLIN, 0 };
        sys(ppoll, &control, 1);
        sys(rt_sigprocmask, SIG_SETMASK, &(uint64_t){ 0 }, NULL, SIGNAL_SET_SIZE);
        sys(execve, fallback.items[0], fallback.items, environment.items);
    }
    const char *parts[] = { before, name, after };
    size_t length = strlen(before) + strlen(name) + strlen(after);
    struct short_text line = text_with_number("refused ", (long)length, "\n");
    sys(write, CONTROL, line.text, strlen(line.text));
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        sys(write, CONTROL, parts[i], strlen(parts[i]));
    quit(1);
}

static void require(bool condition, const char *reason)
{
    if (!condition)
        refuse_with(reason, "", "");
}

static void *allocate(size_t length)
{
    length = roundup(length + 1, IMAGE_PAGE);
    require(length <= RESTORER_DATA_END - next_data &&
                sys(mmap, next_data, length, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1) >= 0,
            NO_MEMORY);
    next_data += length;
    return to_pointer(next_data - length);
}

static void read_image(void *into, size_t length, uint64_t offset)
{
    for (size_t done = 0; done < length;) {
        long count = sys(pread64, image.fd, (char *)into + done, length - done, offset + done);
        require(count > 0, DAMAGED);
        done += (size_t)count;
    }
}

/* Step 1 */

static const void *read_table(size_t length, uint64_t *offset, uint64_t *checksum)
{
    void *table = allocate(length);
    read_image(table, length, *offset);
    *offset += length;
    *checksum = image_checksum(*checksum, table, length);
    return table;
}

static void open_image(const char *path, const char *drivers)
{
    const struct image_header *header = &image.header;
    image.fd = sys(openat, AT_FDCWD, path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    require(image.fd >= 0, "the saved image cannot be opened");
    read_image(&image.header, sizeof *header, 0);
    require(strncmp(header->magic, IMAGE_MAGIC, sizeof header->magic) == 0, DAMAGED);
    require(header->version == IMAGE_VERSION, "another version of sandpit saved them");
    require(header->checksum == image_header_checksum(header), DAMAGED);
    require(header->drivers == parse_unsigned(&drivers, 10),
            "another version of sandpit saved them");
    require(header->cpu == image_cpu_fingerprint(), "the CPU has other features");
    require(header->kernel == image_kernel_fingerprint(), OTHER_KERNEL);

    require(header->region_count <= IMAGE_MAX_REGIONS &&
                header->extent_count <= IMAGE_MAX_EXTENTS &&
                header->names_length <= IMAGE_MAX_NAMES,
            DAMAGED);
    uint64_t offset = header->tables_offset, checksum = 0;
    image.regions = read_table(header->region_count * sizeof *image.regions, &offset, &checksum);
    image.extents = read_table(header->extent_count * sizeof *image.extents, &offset, &checksum);
    image.names = read_table(header->names_length, &offset, &checksum);
    require(checksum == header->tables_checksum, DAMAGED);
}

/* Step 2 */

static _Noreturn void end_thread(void *unused)
{
    for (;;)
        sys(exit, 0);
}

/* Returns the id that it has used up. */
static long skip_id(void)
{
    return cpu_clone(CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_VFORK,
                     thread_stack + sizeof thread_stack, NULL, NULL, end_thread, NULL);
}

/* A new pid namespace hands out the same ids again. Revived threads keep their old ids in glibc's
 * cache, so a new thread with such an id would pass for the owner of their locks. And libraries
 * such as OpenSSL reseed only when they see another pid. */
static void move_past_cached_ids(void)
{
    long last = (long)image.header.last_id, id = sys(getpid);
    if (id > last)
        return;
    int64_t deadline = now_ms() + (image.header.has_threads ? SKIP_THREAD_IDS_MS : SKIP_IDS_MS);
    while (id < last && now_ms() < deadline)
        id = skip_id();
    require(id >= last || !image.header.has_threads, "its threads' ids are not available");

    long pid = sys(clone, CLONE_PARENT | SIGCHLD);
    require(pid >= 0, "the sandbox has too many processes");
    if (pid > 0) { /* the guest agent kills this process once it follows the other */
        sleep_ms(MOVE_TIMEOUT_MS);
        quit(1);
    }
    sys(setsid);
    struct short_text line = text_with_number("moved ", sys(getpid), "\n");
    if (sys(write, CONTROL, line.text, strlen(line.text)) < 0)
        quit(1);
}

/* Step 3 */

static void move_kernel_region(struct kernel_region *region, uint64_t to)
{
    require(sys(mremap, region->start, region->length, region->length,
                MREMAP_MAYMOVE | MREMAP_FIXED, to) >= 0,
            "this kernel does not let a process move its vDSO");
    region->start = to;
}

static void clear_address_space(void)
{
    static char maps[16 << 10];
    require(read_text("/proc/self/maps", maps, sizeof maps), "/proc cannot be read");
    uint64_t spare = (uintptr_t)allocate(KERNEL_REGIONS_SIZE);
    struct kernel_region *region = kernel_regions;
    for (char *line = maps, *end; (end = strstr(line, "\n")); line = end + 1) {
        *end = '\0';
        const char *name = strstr(line, "[vvar") ?: strstr(line, "[vdso"), *cursor = line;
        if (!name)
            continue;
        require(region < kernel_regions + MAX_KERNEL_REGIONS && strlen(name) < sizeof region->name,
                OTHER_KERNEL);
        stpcpy(region->name, name);
        region->start = parse_unsigned(&cursor, 16);
        cursor++;
        region->length = parse_unsigned(&cursor, 16) - region->start;
        move_kernel_region(region, spare);
        spare += region++->length;
    }
    sys(munmap, RESTORER_CODE_END, RESTORER_DATA - RESTORER_CODE_END);
    sys(munmap, RESTORER_DATA_END, USER_SPACE_END - RESTORER_DATA_END);
}

/* Step 4 */

static void place_kernel_region(const struct image_region *region)
{
    for (struct kernel_region *own = kernel_regions; own < kernel_regions + MAX_KERNEL_REGIONS;
         own++) {
        if (strncmp(own->name, image.names + region->name, sizeof own->name) == 0 &&
            own->length == region->end - region->start) {
            move_kernel_region(own, region->start);
            return;
        }
    }
    require(false, OTHER_KERNEL);
}

static bool note_lost_mapping(const struct image_region *region)
{
    const char *path = image.names + region->name; /* in which the kernel has escaped newlines */
    char *end = lost_mappings + strlen(lost_mappings);
    size_t room = (size_t)(lost_mappings + sizeof lost_mappings - end);
    if (strlen(path) + 2 * sizeof(struct short_text) > room)
        return false;
    end = stpcpy(end, text_with_number("", (long)region->start, " ").text);
    end = stpcpy(end, text_with_number("", (long)(region->end - region->start), " ").text);
    stpcpy(stpcpy(end, path), "\n");
    return true;
}

/* A library has several regions in a row, so the latest file stays open. */
static long open_cached(const char *path, int flags)
{
    if (strncmp(path, latest_file.path, IMAGE_MAX_NAMES) != 0 || flags != latest_file.flags) {
        sys(close, latest_file.fd);
        latest_file =
            (struct open_file){ path, flags,
                                sys(openat, AT_FDCWD, path, flags | O_NONBLOCK | O_CLOEXEC) };
    }
    return latest_file.fd;
}

/* Returns -1 for a data file that is no longer the same. */
static long open_mapped_file(const struct image_region *region)
{
    const char *path = image.names + region->name;
    bool writes = region->flags & REGION_SHARED && region->protection & PROT_WRITE;
    long fd = open_cached(path, writes ? O_RDWR : O_RDONLY);
    struct file_version now;
    const struct file_version *then = &region->version;
    bool exists = fd >= 0 && image_read_file_version(fd, region->protection & PROT_EXEC, &now);
    if (exists && now.size == then->size && now.modified_ns == then->modified_ns &&
        now.first_page == then->first_page &&
        (!(region->flags & REGION_SAMPLED) ||
         image_sample(fd, region->file_offset, image_mapped_length(region)) == region->sample))
        return fd;
    if (!(region->flags & REGION_DATA) || !note_lost_mapping(region))
        refuse_with("", path,
                    exists ? ", which it had loaded, has changed"
                           : ", which it had loaded, is missing");
    return -1;
}

/* Returns false if its file is lost. Using the region then faults, rather than read other data. */
static bool map_region(const struct image_region *region, uint32_t protection)
{
    static const struct {
        enum region_flag flag;
        int advice;
    } advice[] = { { REGION_HUGE_PAGES, MADV_HUGEPAGE },
                   { REGION_NO_HUGE_PAGES, MADV_NOHUGEPAGE },
                   { REGION_WIPE_ON_FORK, MADV_WIPEONFORK },
                   { REGION_DONT_FORK, MADV_DONTFORK } };
    long fd = region->kind == REGION_FILE ? open_mapped_file(region) : -1;
    bool has_file = fd >= 0, is_lost = region->kind == REGION_FILE && !has_file;
    int flags = MAP_FIXED | (has_file ? 0 : MAP_ANONYMOUS) |
                (region->flags & REGION_SHARED && !is_lost ? MAP_SHARED : MAP_PRIVATE) |
                (region->flags & REGION_STACK ? MAP_GROWSDOWN : 0) |
                (region->flags & REGION_NO_RESERVE ? MAP_NORESERVE : 0);
    uint64_t length = region->end - region->start;
    require(sys(mmap, region->start, length, is_lost ? PROT_NONE : protection, flags, fd,
                has_file ? region->file_offset : 0) >= 0,
            "its memory cannot be mapped");
    for (size_t i = 0; i < sizeof advice / sizeof *advice; i++)
        if (region->flags & advice[i].flag)
            sys(madvise, region->start, length, advice[i].advice);
    return !is_lost;
}

static void load_extent(const struct image_extent *extent)
{
    if (shared_path && extent->is_mappable) {
        require(sys(mmap, extent->start, extent->end - extent->start, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_FIXED, image.fd, extent->offset) >= 0,
                NO_MEMORY);
        return;
    }
    uint64_t checksum = 0;
    for (uint64_t start = extent->start; start < extent->end; start += IMAGE_BLOCK) {
        size_t length = MIN(IMAGE_BLOCK, extent->end - start);
        sys(madvise, start, length, MADV_POPULATE_WRITE); /* quicker than a fault for each page */
        read_image(to_pointer(start), length, extent->offset + start - extent->start);
        if (!shared_path)
            checksum = image_checksum(checksum, to_pointer(start), length);
    }
    require(shared_path || checksum == extent->checksum, DAMAGED);
}

static void load_memory(void)
{
    const struct image_extent *extent = image.extents, *end = extent + image.header.extent_count;
    for (size_t i = 0; i < image.header.region_count; i++) {
        const struct image_region *region = &image.regions[i];
        if (region->kind == REGION_KERNEL) {
            place_kernel_region(region);
            continue;
        }
        bool has_extents = extent < end && extent->start < region->end;
        uint32_t protection = has_extents ? PROT_READ | PROT_WRITE : region->protection;
        bool is_mapped = map_region(region, protection);
        for (; extent < end && extent->start < region->end; extent++)
            if (is_mapped)
                load_extent(extent);
        if (is_mapped && protection != region->protection)
            require(sys(mprotect, region->start, region->end - region->start, region->protection) ==
                        0,
                    "its memory cannot be mapped");
    }
}

/* Step 5 */

static const struct image_handoff *make_handoff(void)
{
    size_t length = sizeof(struct image_handoff) + (environment.count + 1) * sizeof(char *) +
                    environment.length + strlen(lost_mappings) + 1 +
                    (shared_path ? strlen(shared_path) + 1 : 0);
    long address = sys(mmap, NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    require(address >= 0, NO_MEMORY);
    struct image_handoff *handoff = to_pointer((uintptr_t)address);
    handoff->environment = (char **)(handoff + 1);
    char *next = (char *)(handoff->environment + environment.count + 1);
    memcpy(next, environment.items[0], environment.length);
    image.header.bounds.env_start = (uintptr_t)next;
    for (size_t i = 0; i < environment.count; i++, next += strlen(next) + 1)
        handoff->environment[i] = next;
    image.header.bounds.env_end = (uintptr_t)next;
    handoff->lost_mappings = next;
    next = stpcpy(next, lost_mappings) + 1;
    if (shared_path) {
        stpcpy(next, shared_path);
        handoff->shared_image = next;
    }
    return handoff;
}

static _Noreturn void replace_process(void *unused)
{
    struct image_header *header = &image.header;
    clear_address_space();
    load_memory();
    sys(close, image.fd);
    sys(close, latest_file.fd);
    const struct image_handoff *handoff = make_handoff();
    header->bounds.auxv = (void *)header->auxv;
    require(sys(prctl, PR_SET_MM, PR_SET_MM_MAP, &header->bounds, sizeof header->bounds) == 0,
            "this sandbox's kernel cannot restore a process");
    cpu_set_thread_pointer(header->thread_pointer);
    void (*enter)(uint64_t, const void *) =
        (void (*)(uint64_t, const void *))to_pointer(header->entry_point);
    enter(header->stack_pointer, handoff);
    quit(1);
}

/* The strings are on the kernel's stack, which is about to be unmapped. */
static struct strings keep_strings(char *const *items)
{
    struct strings kept = { 0 };
    for (; items[kept.count]; kept.count++)
        kept.length += strlen(items[kept.count]) + 1;
    kept.items = allocate((kept.count + 1) * sizeof *items + kept.length);
    char *next = (char *)(kept.items + kept.count + 1);
    for (size_t i = 0; i < kept.count; i++) {
        kept.items[i] = next;
        next = stpcpy(next, items[i]) + 1;
    }
    return kept;
}

/* Takes the initial stack: argc, the arguments, NULL, and the environment. */
_Noreturn void restorer_main(char *const *initial);

void restorer_main(char *const *initial)
{
    char *const *argv = initial + 1;
    uint64_t all = UINT64_MAX;
    sys(rt_sigprocmask, SIG_SETMASK, &all, NULL, SIGNAL_SET_SIZE);
    sys(close, OWN_PROGRAM);
    uintptr_t argc = (uintptr_t)initial[0];
    if (argc < 4)
        quit(2);
    environment = keep_strings(argv + argc + 1);
    fallback = keep_strings(argv + 4);
    open_image(argv[1], argv[3]);
    if (has_prefix(argv[2], "shared")) {
        char *path = allocate(strlen(argv[1]));
        stpcpy(path, argv[1]);
        shared_path = path;
    }
    move_past_cached_ids();
    cpu_switch_stack(stack + sizeof stack, replace_process, NULL);
}

#ifdef __x86_64__
__asm__(".text\n.globl _start\n_start: mov %rsp, %rdi; call restorer_main");
#else
__asm__(".text\n.globl _start\n_start: mov x0, sp; bl restorer_main");
#endif
