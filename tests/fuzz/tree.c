/* Flags, then two trees, each after its length (2 bytes); the second lands on the first. Nothing is
 * written outside the copy, and on the host no link leads out of it and nothing is named .git. */
#include <ftw.h>
#include <sanitizer/lsan_interface.h>
#include <stdio.h>
#include <sys/fsuid.h>
#include <sys/mman.h>

#include "base/fd.h"
#include "tests/fuzz/fuzz.h"
#include "tree/unpack.h"

#define NOBODY 65534

static struct unpack_options options = { .path = "/copy", .shown_as = "copy", .limit = 16 * KIB };
static char copy[PATH_MAX];

/* unpack is written for a process of its own, and frees nothing. */
int __lsan_is_turned_off(void)
{
    return 1;
}

/* The temporary folder holds root/copy, and an empty file for links to aim at. */
static int inspect(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    const char *name = path + place->base;
    if (place->level == 1 && streq(name, "bait"))
        check(status->st_mode == (S_IFREG | 0600) && status->st_size == 0 && !status->st_mtime);
    else
        check(path_is_within(path, copy) || path_is_within(copy, path));
    check(kind == FTW_D || kind == FTW_SL || (status->st_mode & ~0777U) == S_IFREG);
    check(!options.on_host || strcasecmp(name, ".git") != 0);

    char target[PATH_MAX] = "";
    if (options.on_host && readlink(path, target, sizeof target - 1) > 0) {
        auto_free char *joined = xasprintf("%.*s%s", place->base, path, target);
        auto_free char *resolved = path_resolve(joined);
        check(target[0] != '/' && path_is_within(resolved, copy));
    }
    return 0;
}

static int discard(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    return remove(path);
}

static void unpack_next(struct buffer *input)
{
    size_t length = (size_t)take_byte(input) << 8;
    struct buffer tree = take_bytes(input, length | take_byte(input));
    auto_fd int fd = memfd_create("tree", 0);
    check(pwrite(fd, tree.data, tree.length, 0) == (ssize_t)tree.length);
    json_auto_t *report = unpack(fd, &options);
    check(json_is_object(report) && json_get_count(report, "bytes", 0) <= tree.length);
}

void fuzz(struct buffer input)
{
    uint8_t flags = take_byte(&input);
    options.on_host = flags & 1;
    options.overwrite = flags & 2;
    uid_t self = (uid_t)setfsuid(NOBODY); /* so that a fault has none of root's reach */
    char made[] = "/tmp/sandpit-fuzz-XXXXXX";
    check(mkdtemp(made));
    auto_free char *top = path_resolve(made);
    snprintf(copy, sizeof copy, "%s/root/copy", top);
    auto_fd int dir = open(top, O_PATH), bait = openat(dir, "bait", O_CREAT | O_WRONLY, 0600);
    check(futimens(bait, (struct timespec[2]){ 0 }) == 0 && mkdirat(dir, "root", 0700) == 0);
    auto_fd int root = openat(dir, "root", O_PATH);
    options.root = root;

    for (size_t i = 0; i < 2; i++) {
        unpack_next(&input);
        check(nftw(top, inspect, 16, FTW_PHYS) == 0 &&
              fstatat(dir, "bait", &(struct stat){ 0 }, 0) == 0);
    }
    check(nftw(top, discard, 16, FTW_PHYS | FTW_DEPTH) == 0);
    setfsuid(self);
}
