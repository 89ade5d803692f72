/* Decides which pages go into an image, and which of them a restore may map instead of copying.
 *
 * A private mapping of the image differs from anonymous memory in two ways: MADV_DONTNEED brings
 * back the file's bytes instead of zeros, and mremap grows it into whatever follows in the file.
 * jemalloc and mimalloc rely on those zeros, and would return wrong values. So an extent is
 * mappable only if its owner is known to depend on neither:
 *
 *   - the brk heap, if glibc's malloc accounts for all of it. malloc assumes nothing about the
 *     pages that it trims.
 *   - malloc's mmapped chunks, if the headers that we find add up to malloc's own totals. A chunk's
 *     first page is copied, so the chunk spans two mappings. mremap then refuses to grow it, and
 *     realloc falls back to copying.
 *   - the pools of Python's small-object allocator, whose arenas are only ever unmapped. */
#include "guest/drivers/python/native/image_layout.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "guest/drivers/python/native/system.h"
#include "guest/drivers/python/native/threads.h"

#define PAGE_IS_GUARD (1ULL << 58)
#define PAGE_IS_FILE (1ULL << 61)
#define PAGE_IS_IN_USE (3ULL << 62) /* present or swapped */

#define CHUNK_PREVIOUS_IN_USE 1
#define CHUNK_IS_MMAPPED 2
#define CHUNK_ALIGNMENT 16UL
#define FREE_CHUNK_HEADER 48 /* two sizes and four links */
/* Each costs two of the 65,530 mappings that a process may have by default. */
#define MAX_MAPPABLE 16384
/* Saving this many zeros is cheaper than starting another extent. */
#define MAX_BRIDGED (16 * IMAGE_PAGE)

#define TOO_FRAGMENTED "its memory has too many separate parts"

/* One entry of /proc/self/smaps. */
struct mapping {
    uint64_t start, end, offset, device, inode;
    const char *access, *name, *flags;
    bool has_private_pages, has_swap;
};

/* CPython's struct pool_header. Each free block starts with the address of the next, and nothing
 * from `next_offset` on has been handed out. */
struct pool {
    uint64_t count, free_block, next, previous;
    uint32_t arena, size_class, next_offset, max_offset;
};

/* Regions */

static char *end_line(const char *within)
{
    char *newline = strchr(within, '\n');
    *newline = '\0';
    return newline + 1;
}

/* Returns the next entry's text, or NULL if this one is incomplete. */
static char *parse_mapping(const char *text, struct mapping *mapping)
{
    uint64_t anonymous = 0, swap = 0;
    mapping->start = parse_unsigned(&text, 16);
    text++;
    mapping->end = parse_unsigned(&text, 16);
    mapping->access = text + 1;
    text += strlen(" rwxp");
    mapping->offset = parse_unsigned(&text, 16);
    mapping->device = parse_unsigned(&text, 16) << 32;
    text++;
    mapping->device |= parse_unsigned(&text, 16);
    mapping->inode = parse_unsigned(&text, 10);
    mapping->name = text + strspn(text, " ");
    text = end_line(text);
    if (!parse_field(&text, "\nAnonymous:", 10, &anonymous) ||
        !parse_field(&text, "\nSwap:", 10, &swap) || !(text = strstr(text, "\nVmFlags:")))
        return NULL;
    mapping->has_private_pages = anonymous + swap > 0;
    mapping->has_swap = swap > 0;
    mapping->flags = text + 1;
    return end_line(mapping->flags);
}

static uint32_t flags_of(const struct mapping *mapping)
{
    static const struct {
        char word[4];
        enum region_flag flag;
    } known[] = { { " gd", REGION_STACK },        { " nr", REGION_NO_RESERVE },
                  { " hg", REGION_HUGE_PAGES },   { " nh", REGION_NO_HUGE_PAGES },
                  { " wf", REGION_WIPE_ON_FORK }, { " dc", REGION_DONT_FORK } };
    uint32_t flags = mapping->access[3] == 's' ? REGION_SHARED : 0;
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        flags |= strstr(mapping->flags, known[i].word) ? known[i].flag : 0;
    return flags;
}

/* Whether a later sandbox can be expected to have the mapped file at that path. */
static bool find_lasting_file(const struct mapping *mapping, struct image_region *region)
{
    const char *path = mapping->name;
    bool is_code = region->protection & PROT_EXEC, is_shared = region->flags & REGION_SHARED;
    /* SQLite deletes this index with its last connection, and reads it as ours is closed. */
    bool is_sqlite_index = is_shared && strcmp(strrchr(path, '-') ?: "", "-shm") == 0;
    struct stat status = { 0 };
    if (has_prefix(path, "/run/sandpit/python/") || has_prefix(path, "/dev/") || is_sqlite_index ||
        sys(newfstatat, AT_FDCWD, path, &status, 0) < 0 || status.st_ino != mapping->inode)
        return false;
    /* Closing anything but an O_PATH handle would release the process's POSIX locks on the file. */
    long fd = sys(openat, AT_FDCWD, path, (is_code ? O_RDONLY : O_PATH) | O_CLOEXEC);
    bool is_found = image_read_file_version(fd, is_code, &region->version);
    sys(close, fd);
    return is_found;
}

static bool is_library(const struct image_layout *layout, const char *path)
{
    for (size_t i = 0; i < layout->header.region_count; i++)
        if (layout->regions[i].protection & PROT_EXEC &&
            strcmp(layout->names + layout->regions[i].name, path) == 0)
            return true;
    return false;
}

/* Samples through the mapping, because opening and closing the file would release its locks. */
static void mark_data_files(struct image_layout *layout)
{
    long memory = sys(openat, AT_FDCWD, "/proc/self/mem", O_RDONLY | O_CLOEXEC);
    for (size_t i = 0; i < layout->header.region_count; i++) {
        struct image_region *region = &layout->regions[i];
        const char *path = layout->names + region->name;
        bool is_changeable = (region->flags & REGION_SHARED && region->protection & PROT_WRITE) ||
                             has_prefix(path, "/tmp/") || has_prefix(path, "/workspace/") ||
                             has_prefix(path, "/home/");
        if (region->kind != REGION_FILE || !is_changeable || is_library(layout, path))
            continue;
        region->flags |= REGION_DATA;
        if (memory >= 0 && layout->sources[i].is_readable &&
            layout->sources[i].pages == SAVE_NONE) {
            region->flags |= REGION_SAMPLED;
            region->sample = image_sample(memory, region->start, image_mapped_length(region));
        }
    }
    sys(close, memory);
}

/* Separate copies of such memory would no longer show each other's writes. */
static bool is_mapped_twice(const struct image_layout *layout, const struct mapping *mapping)
{
    for (size_t i = 0; i < layout->header.region_count; i++) {
        const struct image_region *other = &layout->regions[i];
        if (layout->sources[i].inode == mapping->inode &&
            layout->sources[i].device == mapping->device &&
            other->file_offset < mapping->offset + (mapping->end - mapping->start) &&
            mapping->offset < other->file_offset + (other->end - other->start))
            return true;
    }
    return false;
}

static bool add_name(struct image_layout *layout, struct image_region *region, const char *name)
{
    uint64_t *length = &layout->header.names_length;
    if (strlen(name) >= IMAGE_MAX_NAMES - *length)
        return false;
    region->name = (uint32_t)*length;
    *length = (uint64_t)(stpcpy(layout->names + *length, name) + 1 - layout->names);
    return true;
}

static const char *add_region(struct image_layout *layout, const struct mapping *mapping,
                              const char *absorbed)
{
    if (layout->header.region_count == IMAGE_MAX_REGIONS)
        return TOO_FRAGMENTED;
    if (mapping->start < RESTORER_CODE_END || mapping->end > USER_SPACE_END ||
        (mapping->start < RESTORER_DATA_END && mapping->end > RESTORER_DATA))
        return "it uses addresses that a restore needs";

    struct image_region *region = &layout->regions[layout->header.region_count];
    struct region_source *source = &layout->sources[layout->header.region_count];
    const char *name = mapping->name, *access = mapping->access;
    *region = (struct image_region){ mapping->start, mapping->end, mapping->offset,
                                     .flags = flags_of(mapping) };
    region->protection = (access[0] == 'r' ? PROT_READ : 0) | (access[1] == 'w' ? PROT_WRITE : 0) |
                         (access[2] == 'x' ? PROT_EXEC : 0);
    source->is_readable = region->protection & PROT_READ;
    source->pages = mapping->has_private_pages ? SAVE_WRITTEN : SAVE_NONE;

    if (has_prefix(name, "[vvar") || has_prefix(name, "[vdso")) {
        region->kind = REGION_KERNEL;
        source->pages = SAVE_NONE;
    } else if (strstr(mapping->flags, " io") || strstr(mapping->flags, " pf")) {
        return "it has mapped a device";
    } else if (region->flags & REGION_WIPE_ON_FORK) { /* the state of random generators */
        source->pages = SAVE_NONE;
    } else if (mapping->inode == 0 && !(region->flags & REGION_SHARED)) {
        source->is_plain = true;
    } else if (absorbed && strcmp(name, absorbed) == 0) {
        source->pages = SAVE_ALL;
        source->is_plain = true;
    } else if (find_lasting_file(mapping, region)) {
        region->kind = REGION_FILE;
    } else if (region->flags & REGION_SHARED) {
        if (is_mapped_twice(layout, mapping))
            return "it has mapped the same shared memory twice";
        bool has_no_file = has_prefix(name, "/dev/zero") && !mapping->has_swap;
        *source = (struct region_source){ has_no_file ? SAVE_RESIDENT : SAVE_ALL,
                                          .device = mapping->device, .inode = mapping->inode };
    } else {
        *source = (struct region_source){ .pages = source->is_readable ? SAVE_ALL : source->pages };
    }
    source->is_plain &= region->protection == (PROT_READ | PROT_WRITE) &&
                        !(region->flags & (REGION_NO_RESERVE | REGION_STACK));
    layout->header.region_count++;
    return add_name(layout, region, region->kind == REGION_ANONYMOUS ? "" : name) ? NULL
                                                                                  : TOO_FRAGMENTED;
}

static const char *find_regions(struct image_layout *layout, const char *absorbed)
{
    static const char unreadable[] = "its memory map cannot be read";
    if (!read_text("/proc/self/smaps", layout->smaps, sizeof layout->smaps))
        return unreadable;
    for (const char *text = layout->smaps; *text;) {
        struct mapping mapping;
        if (!(text = parse_mapping(text, &mapping)))
            return unreadable;
        if (mapping.start == (uintptr_t)layout || strcmp(mapping.name, "[vsyscall]") == 0 ||
            strcmp(mapping.name, "[uprobes]") == 0)
            continue;
        const char *refusal = add_region(layout, &mapping, absorbed);
        if (refusal)
            return refusal;
    }
    return NULL;
}

/* Pages */

/* A page that cannot be looked up counts as written. */
static bool is_written(struct image_layout *layout, uint64_t page)
{
    if (page < layout->batch_start || page >= layout->batch_end) {
        long length = sys(pread64, layout->pagemap, layout->batch, sizeof layout->batch,
                          page / IMAGE_PAGE * sizeof *layout->batch);
        if (length <= 0)
            return true;
        layout->batch_start = page;
        layout->batch_end = page + (uint64_t)length / sizeof *layout->batch * IMAGE_PAGE;
    }
    uint64_t entry = layout->batch[(page - layout->batch_start) / IMAGE_PAGE];
    return entry & PAGE_IS_IN_USE && !(entry & (PAGE_IS_FILE | PAGE_IS_GUARD));
}

static bool has_contents(struct image_layout *layout, size_t index, uint64_t page)
{
    unsigned char is_resident = 1;
    switch (layout->sources[index].pages) {
    case SAVE_NONE:
        return false;
    case SAVE_WRITTEN:
        return is_written(layout, page);
    case SAVE_RESIDENT:
        sys(mincore, page, IMAGE_PAGE, &is_resident);
        break;
    case SAVE_ALL:
        break;
    }
    return is_resident & 1;
}

static bool is_zero(uint64_t start, size_t length)
{
    const char *bytes = to_pointer(start);
    return length == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, length - 1) == 0);
}

/* Owners */

/* Returns the size of the mmapped chunk whose header starts this page, or 0. */
static uint64_t chunk_at(uint64_t page)
{
    const uint64_t *words = to_pointer(page);
    return words[0] == 0 && words[1] % IMAGE_PAGE == CHUNK_IS_MMAPPED && words[1] < USER_SPACE_END
               ? words[1] - CHUNK_IS_MMAPPED
               : 0;
}

/* The same for a pool, which has 16 KiB, or 4 KiB before Python 3.10. */
static uint64_t pool_at(uint64_t page)
{
    const struct pool *pool = to_pointer(page);
    uint64_t block = (pool->size_class + 1ULL) * 16, size = pool->max_offset + block;
    bool is_pool = block <= 512 && (size == IMAGE_PAGE || size == 4 * IMAGE_PAGE) &&
                   page % size == 0 && pool->next_offset > sizeof *pool &&
                   pool->next_offset <= size && (pool->next_offset - sizeof *pool) % block == 0 &&
                   (pool->free_block == 0 || pool->free_block - page < size);
    return is_pool ? size : 0;
}

/* Writes only if it must, because the page may be shared with a standby or an image. */
static void clear(uint64_t start, size_t length)
{
    if (!is_zero(start, length))
        memset(to_pointer(start), 0, length);
}

/* Freed strings may hold environment variables that a library has looked through. */
static void clear_free_blocks(uint64_t page, uint64_t size)
{
    const struct pool *pool = to_pointer(page);
    uint64_t block = size - pool->max_offset, at = pool->free_block;
    for (uint64_t left = size / block; left > 0 && at - page <= pool->max_offset; left--) {
        clear(at + sizeof at, block - sizeof at);
        at = *(const uint64_t *)to_pointer(at);
    }
    clear(page + pool->next_offset, size - pool->next_offset);
}

static uint64_t size_field(uint64_t chunk)
{
    return ((const uint64_t *)to_pointer(chunk))[1];
}

/* Returns where the next chunk of the heap starts, or 0 if this is no chunk. */
static uint64_t chunk_after(uint64_t chunk, uint64_t heap_end)
{
    uint64_t size = size_field(chunk) & ~(uint64_t)CHUNK_PREVIOUS_IN_USE;
    return size > 0 && size % CHUNK_ALIGNMENT == 0 && size <= heap_end - chunk ? chunk + size : 0;
}

/* The same for malloc's free chunks, if the chunks tile the heap. The last one is always free. A
 * parked thread could be in the middle of splitting a chunk, so there must be none. */
static void clear_free_chunks(const struct prctl_mm_map *bounds)
{
    uint64_t first = roundup(bounds->start_brk, CHUNK_ALIGNMENT), end = bounds->brk, chunk = first;
    while (chunk && chunk + CHUNK_ALIGNMENT <= end)
        chunk = chunk_after(chunk, end);
    if (chunk != end || threads_any_parked())
        return;
    for (uint64_t next, at = first; at < end; at = next) {
        next = chunk_after(at, end);
        if (next < end && size_field(next) & CHUNK_PREVIOUS_IN_USE)
            continue;
        for (uint64_t from = at + FREE_CHUNK_HEADER, to; from < next; from = to) {
            to = MIN(next, roundup(from + 1, IMAGE_PAGE));
            clear(from, to - from);
        }
    }
}

static void add_owned(struct image_layout *layout, uint64_t start, uint64_t end, bool is_chunk)
{
    struct owned_range *next = layout->owned + layout->owned_count;
    if (layout->owned_count > 0 && next[-1].end == start && !next[-1].is_chunk && !is_chunk)
        next[-1].end = end;
    else if (layout->owned_count < IMAGE_MAX_EXTENTS)
        layout->owned[layout->owned_count++] = (struct owned_range){ start, end, is_chunk };
}

static void forget_chunks(struct image_layout *layout)
{
    size_t kept = 0;
    for (size_t i = 0; i < layout->owned_count; i++)
        if (!layout->owned[i].is_chunk)
            layout->owned[kept++] = layout->owned[i];
    layout->owned_count = kept;
}

static void find_owners(struct image_layout *layout, const struct malloc_totals *totals,
                        bool is_for_others)
{
    uint64_t heap = roundup(layout->header.bounds.start_brk, IMAGE_PAGE);
    uint64_t heap_end = MAX(heap, layout->header.bounds.brk / IMAGE_PAGE * IMAGE_PAGE);
    uint64_t page = 0, chunks = 0, chunk_bytes = 0;
    for (size_t i = 0; i < layout->header.region_count; i++) {
        if (!layout->sources[i].is_plain || layout->sources[i].pages == SAVE_NONE)
            continue;
        for (page = MAX(page, layout->regions[i].start); page < layout->regions[i].end;) {
            uint64_t size = 0;
            if (page >= heap && page < heap_end) {
                size = heap_end - page;
                if (totals->heap_bytes >= heap_end - heap)
                    add_owned(layout, page, heap_end, false);
                if (totals->heap_bytes >= heap_end - heap && is_for_others)
                    clear_free_chunks(&layout->header.bounds);
            } else if (!has_contents(layout, i, page)) {
                size = IMAGE_PAGE;
            } else if ((size = chunk_at(page))) {
                add_owned(layout, page + IMAGE_PAGE, page + size, true);
                chunks++;
                chunk_bytes += size;
            } else if ((size = pool_at(page))) {
                add_owned(layout, page, page + size, false);
                /* A header that points into its own pool cannot be a look-alike. */
                if (is_for_others && ((const struct pool *)to_pointer(page))->free_block)
                    clear_free_blocks(page, size);
            }
            page += size ?: IMAGE_PAGE;
        }
    }
    if (chunks != totals->mapped_chunks || chunk_bytes != totals->mapped_bytes)
        forget_chunks(layout);
}

/* Extents */

static bool add_extents(struct image_layout *layout, size_t index, uint64_t start, uint64_t end,
                        bool is_owned)
{
    bool omits_zeros =
        layout->regions[index].kind == REGION_ANONYMOUS && layout->sources[index].is_readable;
    struct image_extent *last = NULL;
    for (uint64_t page = start; page < end; page += IMAGE_PAGE) {
        if (!has_contents(layout, index, page) || (omits_zeros && is_zero(page, IMAGE_PAGE)))
            continue;
        if (!last || page - last->end > (is_owned ? MAX_BRIDGED : 0)) {
            if (layout->header.extent_count == IMAGE_MAX_EXTENTS)
                return false;
            last = &layout->extents[layout->header.extent_count++];
            last->start = last->end = page;
            last->is_mappable = is_owned && layout->mappable_count++ < MAX_MAPPABLE;
        }
        layout->saved_bytes += page + IMAGE_PAGE - last->end;
        last->end = page + IMAGE_PAGE;
    }
    return true;
}

static bool find_extents(struct image_layout *layout)
{
    const struct owned_range *owned = layout->owned, *owned_end = owned + layout->owned_count;
    for (size_t i = 0; i < layout->header.region_count; i++) {
        const struct image_region *region = &layout->regions[i];
        if (layout->sources[i].pages == SAVE_NONE)
            continue;
        for (uint64_t start = region->start, end; start < region->end; start = end) {
            while (owned < owned_end && owned->end <= start)
                owned++;
            bool has_more = owned < owned_end && layout->sources[i].is_plain;
            bool is_owned = has_more && owned->start <= start;
            end = has_more ? MIN(region->end, is_owned ? owned->end : owned->start) : region->end;
            if (!add_extents(layout, i, start, end, is_owned))
                return false;
        }
    }
    return true;
}

static void assign_offsets(struct image_layout *layout)
{
    uint64_t offset = IMAGE_ALIGNMENT;
    for (size_t i = 0; i < layout->header.extent_count; i++) {
        struct image_extent *extent = &layout->extents[i];
        extent->offset = offset + (extent->start - offset) % IMAGE_ALIGNMENT;
        offset = extent->offset + (extent->end - extent->start);
    }
    layout->header.tables_offset = roundup(offset, IMAGE_ALIGNMENT);
}

const char *image_layout_fill(struct image_layout *layout, const struct malloc_totals *totals,
                              const char *absorbed)
{
    const char *refusal = find_regions(layout, absorbed);
    if (refusal)
        return refusal;
    mark_data_files(layout);
    layout->pagemap = sys(openat, AT_FDCWD, "/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    if (layout->pagemap < 0)
        return "its page tables cannot be read";
    find_owners(layout, totals, absorbed != NULL);
    bool fits = find_extents(layout);
    sys(close, layout->pagemap);
    assign_offsets(layout);
    return fits ? NULL : TOO_FRAGMENTED;
}
