#include "archive/checksum.h"

#include <endian.h>
#include <limits.h>
#include <string.h>

#include "base/memory.h"
#include "os/fd.h"

#define PRIME_1 0x9e3779b185ebca87
#define PRIME_2 0xc2b2ae3d27d4eb4f
#define PRIME_3 0x165667b19e3779f9U
#define PRIME_4 0x85ebca77c2b2ae63
#define PRIME_5 0x27d4eb2f165667c5U
#define STRIPE 32

static uint64_t rotate(uint64_t value, unsigned bits)
{
    return value << bits | value >> (64 - bits);
}

static uint64_t load(const unsigned char *bytes, size_t length)
{
    uint64_t value = 0;
    memcpy(&value, bytes, length);
    return le64toh(value);
}

static uint64_t mix(uint64_t lane, uint64_t input)
{
    return rotate(lane + input * PRIME_2, 31) * PRIME_1;
}

struct checksum checksum_start(uint64_t seed)
{
    return (struct checksum){
        .seed = seed, .lanes = { seed + PRIME_1 + PRIME_2, seed + PRIME_2, seed, seed - PRIME_1 }
    };
}

static void add_stripes(struct checksum *sum, const unsigned char *at, size_t length)
{
    uint64_t a = sum->lanes[0], b = sum->lanes[1], c = sum->lanes[2], d = sum->lanes[3];
    for (const unsigned char *end = at + length; at < end; at += STRIPE) {
        a = mix(a, load(at, 8));
        b = mix(b, load(at + 8, 8));
        c = mix(c, load(at + 16, 8));
        d = mix(d, load(at + 24, 8));
    }
    memcpy(sum->lanes, (uint64_t[]){ a, b, c, d }, sizeof sum->lanes);
}

void checksum_add(struct checksum *sum, const void *bytes, size_t length)
{
    for (const unsigned char *at = bytes, *end = at + length; at < end;) {
        size_t held = sum->length % STRIPE, left = (size_t)(end - at);
        size_t taken = MIN(left, STRIPE - held);
        if (taken == STRIPE) {
            taken = left - left % STRIPE;
            add_stripes(sum, at, taken);
        } else {
            memcpy(sum->pending + held, at, taken);
            if (held + taken == STRIPE)
                add_stripes(sum, sum->pending, STRIPE);
        }
        sum->length += taken;
        at += taken;
    }
}

uint64_t checksum_value(const struct checksum *sum)
{
    const uint64_t *lanes = sum->lanes;
    uint64_t value = sum->seed + PRIME_5;
    if (sum->length >= STRIPE) {
        value =
            rotate(lanes[0], 1) + rotate(lanes[1], 7) + rotate(lanes[2], 12) + rotate(lanes[3], 18);
        for (size_t i = 0; i < ARRAY_LEN(sum->lanes); i++)
            value = (value ^ mix(0, lanes[i])) * PRIME_1 + PRIME_4;
    }
    value += sum->length;

    const unsigned char *at = sum->pending, *end = at + sum->length % STRIPE;
    for (; end - at >= 8; at += 8)
        value = rotate(value ^ mix(0, load(at, 8)), 27) * PRIME_1 + PRIME_4;
    for (; end - at >= 4; at += 4)
        value = rotate(value ^ load(at, 4) * PRIME_1, 23) * PRIME_2 + PRIME_3;
    for (; at < end; at++)
        value = rotate(value ^ *at * PRIME_5, 11) * PRIME_1;

    value = (value ^ value >> 33) * PRIME_2;
    value = (value ^ value >> 29) * PRIME_3;
    return value ^ value >> 32;
}

uint64_t checksum_bytes(uint64_t seed, const void *bytes, size_t length)
{
    struct checksum sum = checksum_start(seed);
    checksum_add(&sum, bytes, length);
    return checksum_value(&sum);
}

uint64_t checksum_path(uint64_t seed, const char *path)
{
    for (size_t length; *(path += strspn(path, "/")); path += length) {
        length = strcspn(path, "/");
        seed = checksum_bytes(seed, path, length);
    }
    return seed;
}

uint64_t checksum_seed_for(mode_t mode)
{
    return S_ISLNK(mode) ? S_IFLNK : mode & S_IXUSR;
}

static int checksum_file(int fd, int copy, struct checksum *sum)
{
    static char part[128 * KIB];
    for (ssize_t count; (count = read(fd, part, sizeof part)) != 0;) {
        if (count < 0 || (copy >= 0 && write_all(copy, part, (size_t)count) < 0))
            return -1;
        checksum_add(sum, part, (size_t)count);
    }
    return 0;
}

int checksum_entry(int dir, const char *name, int copy_dir, const char *copy_name,
                   struct stat *status, uint64_t *value)
{
    if (fstatat(dir, name, status, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    struct checksum sum = checksum_start(checksum_seed_for(status->st_mode));
    if (S_ISLNK(status->st_mode)) {
        char target[PATH_MAX + 1] = "";
        if (readlinkat(dir, name, target, PATH_MAX) < 0 ||
            (copy_dir >= 0 && symlinkat(target, copy_dir, copy_name) < 0))
            return -1;
        checksum_add(&sum, target, strlen(target));
    } else if (S_ISREG(status->st_mode)) {
        auto_fd int fd = openat(dir, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
        auto_fd int copy = -1;
        if (fd >= 0 && copy_dir >= 0)
            copy = openat(copy_dir, copy_name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                          (status->st_mode & 0777) | 0400);
        if (fd < 0 || (copy_dir >= 0 && copy < 0) || checksum_file(fd, copy, &sum) < 0)
            return -1;
        if (copy >= 0)
            futimens(copy, (struct timespec[]){ status->st_atim, status->st_mtim });
    } else {
        errno = S_ISDIR(status->st_mode) ? EISDIR : EEXIST;
        return -1;
    }
    *value = checksum_value(&sum);
    return 0;
}
