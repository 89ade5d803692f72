/* XXH64 checksums, which tell whether a file has changed. They do not resist an attacker, and need
 * not: a forged match only makes a sandbox's own file count as unchanged. The guest agent is
 * static and has no OpenSSL, and FNV-1a is slower than the disk. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

struct checksum {
    uint64_t seed, lanes[4], length;
    unsigned char pending[32];
};

struct checksum checksum_start(uint64_t seed);
void checksum_add(struct checksum *sum, const void *bytes, size_t length);
uint64_t checksum_value(const struct checksum *sum);

uint64_t checksum_bytes(uint64_t seed, const void *bytes, size_t length);

/* Hashes one component at a time, so that hashing "/b" with the checksum of "/a" as its seed
 * gives the checksum of "/a/b". */
uint64_t checksum_path(uint64_t seed, const char *path);

/* Returns the seed for an entry's content, which differs for symlinks, executables and other
 * files. */
uint64_t checksum_seed_for(mode_t mode);

/* The checksum of a regular file or a link. `status` is from before it was read. If `copy_dir` is
 * not -1, a copy is made there, as `copy_name`. Returns -1 with errno. */
int checksum_entry(int dir, const char *name, int copy_dir, const char *copy_name,
                   struct stat *status, uint64_t *value);
