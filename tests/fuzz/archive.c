/* Input: flags, then two archives, each with a 2-byte length. The second is unpacked over the
 * first. Checks that nothing is written outside the destination, and that a failed merge leaves
 * nothing behind. On the host, no symlink may lead out and no git repository may appear. */
#include <ftw.h>
#include <stdio.h>
#include <sys/fsuid.h>

#include "archive/merge.h"
#include "archive/remove.h"
#include "archive/unpack.h"
#include "os/fd.h"
#include "tests/fuzz/fuzz.h"

#define NOBODY 65534

static struct merge_options options = { .path = "/copy", .shown_as = "copy", .limit = 16 * KIB };
static char copy[PATH_MAX];
static bool is_snapshot;
static size_t entry_count;

static bool has(const char *directory, const char *name, bool accept_directory)
{
    auto_free char *path = xasprintf("%s/%s", directory, name);
    struct stat status;
    return lstat(path, &status) == 0 && (accept_directory || !S_ISDIR(status.st_mode));
}

/* The temporary directory holds root/copy, and an empty file, "bait", for symlinks to target. */
static int inspect(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    const char *name = path + place->base;
    if (place->level == 1 && streq(name, "bait"))
        check(status->st_mode == (S_IFREG | 0600) && status->st_size == 0 && !status->st_mtime);
    else
        check(path_is_within(path, copy) || path_is_within(copy, path));
    entry_count += path_is_within(path, copy);
    check(is_snapshot || kind == FTW_D || kind == FTW_SL || (status->st_mode & ~0777U) == S_IFREG);
    if (options.on_host && has(path, "HEAD", false))
        check(!has(path, "commondir", true) &&
              !(has(path, "objects", true) && has(path, "refs", true)));
    check(!options.on_host || strcasecmp(name, ".git") != 0);

    char target[PATH_MAX] = "";
    if (options.on_host && readlink(path, target, sizeof target - 1) > 0) {
        auto_free char *joined = xasprintf("%.*s%s", place->base, path, target);
        auto_free char *resolved = path_resolve(joined);
        check(target[0] != '/' && path_is_within(resolved, copy));
    }
    return 0;
}

/* Unpacks the next archive. Returns true if that failed. */
static bool receive_next(struct buffer *input)
{
    static struct merge merge;
    size_t length = (size_t)take_byte(input) << 8;
    struct buffer tree = take_bytes(input, length | take_byte(input));
    FILE *in = fmemopen(tree.length ? tree.data : "", tree.length, "r");
    check(in);
    struct unpack_options exact = { .root = options.root,
                                    .path = options.path,
                                    .shown_as = options.shown_as,
                                    .limit = options.limit,
                                    .overwrite = options.overwrite,
                                    .exact = true };
    json_auto_t *report = is_snapshot ? unpack_stream(in, &exact) : merge_run(&merge, in, &options);
    check(json_is_object(report) && json_get_count(report, "bytes", 0) <= tree.length);
    if (!is_snapshot)
        merge_clear(&merge);
    fclose(in);
    return json_object_get(report, "error");
}

void fuzz(struct buffer input)
{
    uint8_t flags = take_byte(&input);
    options.on_host = flags & 1;
    options.overwrite = flags & 2;
    is_snapshot = (flags & 5) == 4;
    uid_t self = (uid_t)setfsuid(NOBODY); /* so that a bug cannot write as root */
    char made[] = "/tmp/sandpit-fuzz-XXXXXX";
    check(mkdtemp(made));
    auto_free char *top = path_resolve(made);
    snprintf(copy, sizeof copy, "%s/root/copy", top);
    auto_fd int dir = open(top, O_PATH), bait = openat(dir, "bait", O_CREAT | O_WRONLY, 0600);
    check(futimens(bait, (struct timespec[2]){ 0 }) == 0 && mkdirat(dir, "root", 0700) == 0);
    auto_fd int root = openat(dir, "root", O_PATH);
    options.root = root;

    entry_count = 0;
    for (size_t i = 0; i < 2; i++) {
        bool failed = receive_next(&input);
        size_t count_before = entry_count;
        entry_count = 0;
        check(nftw(top, inspect, 16, FTW_PHYS) == 0 &&
              fstatat(dir, "bait", &(struct stat){ 0 }, 0) == 0);
        check(is_snapshot || !failed || entry_count == count_before);
    }
    tree_remove(AT_FDCWD, top, NULL);
    setfsuid(self);
}
