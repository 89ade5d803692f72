#include "image/disk.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/memory.h"
#include "os/fd.h"
#include "os/subprocess.h"

/* Builds under a temporary name, so that a partial disk is never used. Takes the reference to
 * `options`. */
static int make_ext4(const char *temporary, const char *path, uint64_t size_mb, json_t *options,
                     struct timeout timeout, struct error *err)
{
    json_auto_t *owned = options;
    auto_free char *mke2fs = subprocess_find("mke2fs");
    json_t *argv = json_pack("[ossssssss]", json_string_nocheck(mke2fs ?: "mke2fs"), "-q", "-F",
                             "-t", "ext4", "-b", "4096", "-m", "0");
    json_array_extend(argv, owned);
    json_array_append_new(argv, json_string_nocheck(temporary));
    json_array_append_new(argv, json_sprintf("%" PRIu64 "M", size_mb));

    auto_buffer struct buffer unused = { 0 };
    struct error why;
    unlink(temporary);
    if (subprocess_run(argv, timeout, &unused, &why) < 0)
        return fail(err, ERR_UNAVAILABLE,
                    "Cannot make a disk; that needs e2fsprogs and free disk space. %.800s",
                    why.message);
    return rename(temporary, path) < 0 ? fail(err, ERR_UNAVAILABLE, "Cannot make %s: %m.", path)
                                       : 0;
}

int disk_make_root(const char *store_dir, const struct image *image, struct error *err)
{
    auto_free char *path = xasprintf("%s/" IMAGE_DISK, image->directory), *scratch = NULL;
    if (access(path, F_OK) == 0)
        return 0;
    auto_fd int lock = image_store_make_scratch(store_dir, &scratch, err);
    if (lock < 0)
        return -1;
    auto_free char *temporary = xasprintf("%s/" IMAGE_DISK, scratch);
    auto_free char *root = xasprintf("%s/" IMAGE_ROOT, image->directory);
    uint64_t files = json_get_count(image->details, "files", 0) * 2 + 1000;
    uint64_t size_mb =
        (json_get_count(image->details, "bytes", 0) * 5 / 4 + files * 4 * KIB) / MIB + 64;
    json_t *options = json_pack("[ss so so]", "-O", "^has_journal", "-N",
                                json_sprintf("%" PRIu64, files), "-d", json_string_nocheck(root));
    return make_ext4(temporary, path, size_mb, options, TIMEOUT_NEVER, err);
}

int disk_make_empty(const char *path, uint64_t size_mb, struct timeout timeout, struct error *err)
{
    auto_free char *temporary = xasprintf("%s.new", path);
    if (access(path, F_OK) == 0)
        return 0;
    json_t *options = json_pack("[ssssss]", "-J", "size=16", "-O", "^resize_inode,sparse_super2",
                                "-E", "lazy_itable_init,lazy_journal_init,num_backup_sb=0");
    return make_ext4(temporary, path, size_mb, options, timeout, err);
}
