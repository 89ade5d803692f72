#include "archive/remove.h"

#include <stdbool.h>
#include <stdio.h>
#include <sys/file.h>

#include "os/fd.h"

/* Instead of recursing, the removal moves each subdirectory up to the top, and empties it there.
 * A mount point cannot be moved, so it is never entered. */
struct removal {
    int top;
    unsigned long moved;
    const atomic_bool *cancelled;
};

/* Removes a file or an empty directory. ENOTEMPTY means a directory that has entries. */
static bool remove_leaf(int dir, const char *name)
{
    if (unlinkat(dir, name, 0) == 0)
        return true;
    return errno == EISDIR && unlinkat(dir, name, AT_REMOVEDIR) == 0;
}

static bool move_to_top(struct removal *removal, int dir, const char *name)
{
    if (fchmodat(dir, name, 0700, AT_SYMLINK_NOFOLLOW) < 0) /* the guest may have set 000 */
        return false;
    for (;;) {
        char new_name[24];
        snprintf(new_name, sizeof new_name, "%lu", removal->moved++);
        if (renameat(dir, name, removal->top, new_name) == 0)
            return true;
        if (errno != ENOTEMPTY &&
            errno != EEXIST) /* those mean that an earlier removal left this name */
            return false;
    }
}

static bool empty_directory(struct removal *removal, const char *name)
{
    bool progress = false;
    auto_dir DIR *directory = open_listing(removal->top, name);
    for (struct dirent *entry;
         directory && !*removal->cancelled && (entry = next_entry(directory));)
        progress |= remove_leaf(dirfd(directory), entry->d_name) ||
                    (errno == ENOTEMPTY && move_to_top(removal, dirfd(directory), entry->d_name));
    return unlinkat(removal->top, name, AT_REMOVEDIR) == 0 || progress;
}

void tree_remove(int dir, const char *name, const atomic_bool *cancelled)
{
    static const atomic_bool never;
    cancelled = cancelled ?: &never;
    auto_dir DIR *top = open_listing(dir, name);
    if (!top || flock(dirfd(top), LOCK_EX | LOCK_NB) < 0)
        return;

    struct removal removal = { .top = dirfd(top), .cancelled = cancelled };
    for (bool progress = true; progress && !*cancelled; rewinddir(top)) {
        progress = false;
        for (struct dirent *entry; !*cancelled && (entry = next_entry(top));)
            progress |= remove_leaf(removal.top, entry->d_name) ||
                        (errno == ENOTEMPTY && empty_directory(&removal, entry->d_name));
    }
    unlinkat(dir, name, AT_REMOVEDIR);
}
