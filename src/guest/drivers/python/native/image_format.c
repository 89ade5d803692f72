#include "guest/drivers/python/native/image_format.h"

#include <sys/param.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include "base/hash.h"
#include "guest/drivers/python/native/system.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

#define LANES 4
#define SAMPLES 16

/* The round function of XXH64. */
static uint64_t mix(uint64_t state, uint64_t word)
{
    state += word * 0xc2b2ae3d27d4eb4f;
    return (state << 31 | state >> 33) * 0x9e3779b185ebca87;
}

/* hash_bytes alone would take longer than reading the image. */
uint64_t image_checksum(uint64_t previous, const void *bytes, size_t length)
{
    uint64_t lanes[LANES] = { 1, 2, 3, 4 }, words[LANES];
    const char *next = bytes;
    for (; length >= sizeof words; next += sizeof words, length -= sizeof words) {
        __builtin_memcpy(words, next, sizeof words);
        for (size_t i = 0; i < LANES; i++)
            lanes[i] = mix(lanes[i], words[i]);
    }
    for (size_t i = 0; i < LANES; i++)
        previous = mix(previous, lanes[i]);
    return mix(previous, hash_bytes(next, length));
}

uint64_t image_header_checksum(const struct image_header *header)
{
    return hash_bytes(&header->cpu, sizeof *header - offsetof(struct image_header, cpu));
}

/* Libraries pick their code once, by these feature bits, and signal frames have the XSAVE
 * layout. */
uint64_t image_cpu_fingerprint(void)
{
    uint32_t kept[12] = { 0 };
#ifdef __x86_64__
    uint32_t unused;
    __get_cpuid(1, &unused, &unused, &kept[0], &kept[1]);
    __get_cpuid_count(7, 0, &unused, &kept[2], &kept[3], &kept[4]);
    __get_cpuid_count(7, 1, &kept[5], &unused, &unused, &kept[6]);
    __get_cpuid_count(0xd, 0, &kept[7], &kept[8], &unused, &unused);
    __get_cpuid_count(0xd, 1, &kept[9], &unused, &unused, &unused);
    __get_cpuid(0x80000001, &unused, &unused, &kept[10], &kept[11]);
#endif
    return hash_bytes(kept, sizeof kept);
}

uint64_t image_kernel_fingerprint(void)
{
    struct utsname names = { 0 };
    sys(uname, &names);
    return mix(hash_bytes(names.release, sizeof names.release),
               hash_bytes(names.version, sizeof names.version));
}

uint64_t image_sample(long fd, uint64_t start, uint64_t length)
{
    char part[IMAGE_PAGE];
    uint64_t checksum = 0, size = MIN(length, sizeof part);
    uint64_t count = MIN(SAMPLES, howmany(length, sizeof part));
    for (uint64_t i = 0; i < count; i++) {
        uint64_t offset = (length - size) * i / MAX(count - 1, 1);
        long got = sys(pread64, fd, part, size, start + offset);
        checksum = image_checksum(checksum, part, (size_t)MAX(got, 0));
    }
    return checksum;
}

uint64_t image_mapped_length(const struct image_region *region)
{
    uint64_t size = (uint64_t)region->version.size;
    return MIN(region->end - region->start, size - MIN(size, region->file_offset));
}

bool image_read_file_version(long fd, bool is_code, struct file_version *version)
{
    struct stat status = { 0 };
    char page[IMAGE_PAGE];
    if (sys(fstat, fd, &status) < 0 || !S_ISREG(status.st_mode))
        return false;
    long length = is_code ? sys(pread64, fd, page, sizeof page, 0) : 0;
    if (length < 0)
        return false;
    version->size = status.st_size;
    version->modified_ns = status.st_mtim.tv_sec * 1000000000 + status.st_mtim.tv_nsec;
    version->first_page = image_checksum(0, page, (size_t)length);
    return true;
}
