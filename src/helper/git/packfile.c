#include "helper/git/packfile.h"

#include <endian.h>
#include <sys/mman.h>
#include <zlib.h>

#include "base/memory.h"
#include "base/text.h"
#include "helper/git/sha.h"
#include "os/fd.h"

#define INDEX_SIGNATURE "\377tOc\0\0\0\2"
#define INDEX_HEADER (8 + 256 * 4)
#define PACK_SIGNATURE "PACK\0\0\0\2"
#define PACK_HEADER 12
#define LARGE_OFFSET 0x80000000U
#define OFS_DELTA 6
#define REF_DELTA 7

struct entry {
    uint64_t offset, new_offset;
    uint32_t position, crc; /* its position in the index */
};

struct rewrite {
    const struct packfile *pack;
    git_odb *odb;
    struct entry *entries; /* by offset, and one more for the end */
    struct packer *packer;
    SHA_CTX sha;
    uint64_t written;
    uint32_t crc;
};

static const unsigned char *map_file(const char *path, const char *suffix, size_t *size)
{
    auto_free char *name = xasprintf("%s%s", path, suffix);
    auto_fd int fd = open(name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return NULL;
    *size = (size_t)status.st_size;
    void *data = mmap(NULL, *size, PROT_READ, MAP_PRIVATE, fd, 0);
    return data == MAP_FAILED ? NULL : data;
}

static uint32_t read_be32(const unsigned char *bytes)
{
    uint32_t value;
    memcpy(&value, bytes, sizeof value);
    return be32toh(value);
}

void packfile_close(struct packfile *pack)
{
    if (pack->index)
        munmap((void *)pack->index, pack->index_size);
    if (pack->data)
        munmap((void *)pack->data, pack->data_size);
    free(pack->path);
    free(pack->is_wanted);
    free(pack);
}

struct packfile *packfile_open(const char *path)
{
    struct packfile *pack = xzalloc(sizeof *pack);
    pack->index = map_file(path, ".idx", &pack->index_size);
    pack->data = map_file(path, ".pack", &pack->data_size);
    bool has_header = pack->index && pack->index_size >= INDEX_HEADER &&
                      memcmp(pack->index, INDEX_SIGNATURE, 8) == 0;
    pack->count = has_header ? read_be32(pack->index + INDEX_HEADER - 4) : 0;
    if (!has_header || !pack->data || pack->data_size < PACK_HEADER + OID_SIZE ||
        pack->index_size < INDEX_HEADER + pack->count * (OID_SIZE + 8) + 2 * OID_SIZE) {
        packfile_close(pack);
        return NULL;
    }
    pack->path = xstrdup(path);
    pack->ids = (const git_oid *)(pack->index + INDEX_HEADER);
    pack->is_wanted = xzalloc(pack->count + (size_t)1);
    return pack;
}

/* Returns 0 if the index is damaged. */
static uint64_t offset_of(const struct packfile *pack, size_t position)
{
    size_t small = INDEX_HEADER + (size_t)pack->count * (OID_SIZE + 4);
    uint64_t offset = read_be32(pack->index + small + 4 * position);
    if (offset & LARGE_OFFSET) {
        size_t at = small + 4 * (size_t)pack->count + 8 * (offset - LARGE_OFFSET);
        if (at + 8 > pack->index_size)
            return 0;
        offset = (uint64_t)read_be32(pack->index + at) << 32 | read_be32(pack->index + at + 4);
    }
    return offset >= PACK_HEADER && offset < pack->data_size - OID_SIZE ? offset : 0;
}

static int by_offset(const void *a, const void *b)
{
    uint64_t first = ((const struct entry *)a)->offset, second = ((const struct entry *)b)->offset;
    return (first > second) - (first < second);
}

static int by_position(const void *a, const void *b)
{
    uint32_t first = ((const struct entry *)a)->position;
    uint32_t second = ((const struct entry *)b)->position;
    return (first > second) - (first < second);
}

static int by_id(const void *a, const void *b)
{
    return memcmp(a, b, OID_SIZE);
}

static int fail_as_damaged(const struct rewrite *to)
{
    return fail(&to->packer->err, ERR_UNAVAILABLE,
                "%.400s.pack is damaged. Check the repository with git fsck.", to->pack->path);
}

/* Writing */

static void start_file(struct rewrite *to, const char *suffix)
{
    auto_free char *name = xasprintf("%s%s", basename(to->pack->path), suffix);
    pack_file_start(to->packer, name, 0444, (uint64_t)time(NULL) * 1000000000);
    SHA1_Init(&to->sha);
}

static void put(struct rewrite *to, const void *bytes, size_t length)
{
    SHA1_Update(&to->sha, bytes, length);
    to->crc = (uint32_t)crc32_z(to->crc, bytes, length);
    to->written += length;
    pack_file_add(to->packer, bytes, length);
}

static void put_be32(struct rewrite *to, uint32_t value)
{
    put(to, &(uint32_t){ htobe32(value) }, sizeof value);
}

static int end_file(struct rewrite *to, unsigned char checksum[static OID_SIZE])
{
    SHA1_Final(checksum, &to->sha);
    pack_file_add(to->packer, checksum, OID_SIZE);
    return pack_file_end(to->packer);
}

static int put_whole(struct rewrite *to, const git_oid *id)
{
    auto_git(odb_object) *object = NULL;
    if (git_odb_read(&object, to->odb, id) < 0)
        return fail_as_damaged(to);
    size_t size = git_odb_object_size(object), rest = size >> 4;
    size_t byte = (size_t)git_odb_object_type(object) << 4 | (size & 15);
    for (; rest > 0; byte = rest & 127, rest >>= 7)
        put(to, &(unsigned char){ (unsigned char)(byte | 128) }, 1);
    put(to, &(unsigned char){ (unsigned char)byte }, 1);

    uLongf length = compressBound(size);
    auto_free unsigned char *deflated = xmalloc(length);
    if (compress2(deflated, &length, git_odb_object_data(object), size, Z_BEST_SPEED) != Z_OK)
        abort(); /* out of memory */
    put(to, deflated, length);
    return 0;
}

static void put_distance(struct rewrite *to, uint64_t distance)
{
    unsigned char bytes[10], *first = bytes + sizeof bytes;
    *--first = distance & 127;
    while (distance >>= 7)
        *--first = 128 | (--distance & 127);
    put(to, first, (size_t)(bytes + sizeof bytes - first));
}

/* Both of these numbers end at a byte without the high bit. */
static const unsigned char *skip_size(const unsigned char *at, const unsigned char *end)
{
    while (at < end && *at++ & 128)
        ;
    return at;
}

static const unsigned char *read_distance(const unsigned char *at, const unsigned char *end,
                                          uint64_t *distance)
{
    for (*distance = UINT64_MAX; at < end;) {
        *distance = (*distance + 1) << 7 | (*at & 127);
        if (!(*at++ & 128))
            break;
    }
    return at;
}

static int put_entry(struct rewrite *to, const struct entry *entry)
{
    const struct packfile *pack = to->pack;
    const unsigned char *start = pack->data + entry->offset, *end = pack->data + entry[1].offset;
    const unsigned char *after_size = skip_size(start, end);
    int type = *start >> 4 & 7;
    if (type == REF_DELTA) {
        const git_oid *base = bsearch(after_size, pack->ids, pack->count, OID_SIZE, by_id);
        if (!base || !pack->is_wanted[base - pack->ids])
            return put_whole(to, &pack->ids[entry->position]);
    }
    if (type == OFS_DELTA) {
        uint64_t distance;
        const unsigned char *delta = read_distance(after_size, end, &distance);
        const struct entry *base =
            bsearch(&(struct entry){ .offset = entry->offset - distance }, to->entries,
                    (size_t)(entry - to->entries), sizeof *entry, by_offset);
        if (!base || !pack->is_wanted[base->position])
            return put_whole(to, &pack->ids[entry->position]);
        put(to, start, (size_t)(after_size - start));
        put_distance(to, entry->new_offset - base->new_offset);
        start = delta;
    }
    put(to, start, (size_t)(end - start));
    return 0;
}

static void put_index(struct rewrite *to, const struct entry *entries, uint32_t count)
{
    const git_oid *ids = to->pack->ids;
    put(to, INDEX_SIGNATURE, 8);
    for (uint32_t byte = 0, below = 0; byte < 256; byte++) {
        while (below < count && ids[entries[below].position].id[0] <= byte)
            below++;
        put_be32(to, below);
    }
    for (uint32_t i = 0; i < count; i++)
        put(to, &ids[entries[i].position], OID_SIZE);
    for (uint32_t i = 0; i < count; i++)
        put_be32(to, entries[i].crc);
    for (uint32_t i = 0, large = 0; i < count; i++)
        put_be32(to, entries[i].new_offset < LARGE_OFFSET ? (uint32_t)entries[i].new_offset
                                                          : LARGE_OFFSET | large++);
    for (uint32_t i = 0; i < count; i++)
        if (entries[i].new_offset >= LARGE_OFFSET)
            put(to, &(uint64_t){ htobe64(entries[i].new_offset) }, sizeof(uint64_t));
}

static int rewrite(struct rewrite *to, uint32_t wanted)
{
    const struct packfile *pack = to->pack;
    auto_free struct entry *entries = to->entries =
        xmalloc((pack->count + (size_t)1) * sizeof *entries);
    for (uint32_t i = 0; i < pack->count; i++)
        entries[i] = (struct entry){ .offset = offset_of(pack, i), .position = i };
    qsort(entries, pack->count, sizeof *entries, by_offset);
    entries[pack->count].offset = pack->data_size - OID_SIZE;
    if (entries[0].offset == 0)
        return fail_as_damaged(to);

    start_file(to, ".pack");
    put(to, PACK_SIGNATURE, 8);
    put_be32(to, wanted);
    for (struct entry *entry = entries; entry < entries + pack->count; entry++) {
        entry->new_offset = to->written;
        to->crc = 0;
        if (pack->is_wanted[entry->position] && put_entry(to, entry) < 0)
            return -1;
        entry->crc = to->crc;
    }
    unsigned char checksum[OID_SIZE];
    end_file(to, checksum);

    for (uint32_t i = 0, kept = 0; i < pack->count; i++)
        if (pack->is_wanted[entries[i].position])
            entries[kept++] = entries[i];
    qsort(entries, wanted, sizeof *entries, by_position);
    start_file(to, ".idx");
    put_index(to, entries, wanted);
    put(to, checksum, sizeof checksum);
    return end_file(to, checksum);
}

static int send_as_it_is(const struct packfile *pack, const char *suffix, const void *bytes,
                         size_t length, struct packer *packer)
{
    auto_free char *name = xasprintf("%s%s", basename(pack->path), suffix);
    return pack_bytes(packer, name, 0444, bytes, length);
}

int packfile_send(const struct packfile *pack, git_odb *odb, bool is_promisor,
                  struct packer *packer)
{
    uint32_t wanted = 0;
    for (uint32_t i = 0; i < pack->count; i++)
        if (pack->is_wanted[i])
            wanted++;
    if (wanted == 0)
        return 0;
    if (is_promisor)
        send_as_it_is(pack, ".promisor", "", 0, packer);
    if (wanted < pack->count)
        return rewrite(&(struct rewrite){ .pack = pack, .odb = odb, .packer = packer }, wanted);
    send_as_it_is(pack, ".pack", pack->data, pack->data_size, packer);
    return send_as_it_is(pack, ".idx", pack->index, pack->index_size, packer);
}
