#include "os/du.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

/* Empty files are not free: each takes an inode. */
#define MIN_ENTRY_BYTES 1024
/* The most entries in a slice, which is a few milliseconds of work. */
#define SLICE_STEPS 4000
#define MOVE_STEPS 10
#define MAX_TO_VISIT (32 * MIB)

void du_start(struct du *du, int root, const char *excluded)
{
    *du = (struct du){ .directory = open_listing(root, "."), .excluded = excluded };
}

void du_start_changes(struct du *du, int root, const struct du_changes *changes)
{
    *du = (struct du){ .directory = open_listing(root, "."), .changes = changes };
}

static bool is_counted(const struct du *du, const struct stat *status)
{
    return !du->changes || timespec_to_ms(status->st_ctim) >= du->changes->since_ms;
}

static void push(struct du *du, const char *text)
{
    buffer_append(&du->to_visit, "", 1);
    buffer_puts(&du->to_visit, text);
}

static void add_entry(struct du *du, const struct dirent *entry)
{
    const char *name = entry->d_name;
    struct stat status;
    if ((du->skips_files && entry->d_type != DT_DIR && entry->d_type != DT_UNKNOWN) ||
        (du->excluded && streq(name, du->excluded)) ||
        fstatat(dirfd(du->directory), name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return;
    if (S_ISDIR(status.st_mode) && du->changes &&
        !du->changes->has_directory(dirfd(du->directory), name, &status))
        return;
    if (is_counted(du, &status)) {
        du->count++;
        uint64_t links = S_ISDIR(status.st_mode) ? 1 : MAX(status.st_nlink, 1);
        du->bytes += MAX((uint64_t)status.st_blocks * 512 / links, MIN_ENTRY_BYTES);
    }
    if (S_ISDIR(status.st_mode) && du->to_visit.length < MAX_TO_VISIT)
        push(du, name);
    /* Too many directories are pending, so assume that this one is huge. */
    else if (S_ISDIR(status.st_mode))
        du->bytes += 1024 * MIB;
}

/* A parent marker is a slash, then the inode number that ".." must turn out to have. */
static void make_parent_marker(DIR *directory, char text[static 24])
{
    struct stat status = { 0 };
    fstat(dirfd(directory), &status);
    snprintf(text, 24, "/%" PRIx64, (uint64_t)status.st_ino);
}

/* Descends into the next pending directory, or returns to the parent. */
static void change_directory(struct du *du)
{
    char *mark = memrchr(du->to_visit.data, '\0', du->to_visit.length), marker[24];
    bool up = mark[1] == '/';
    DIR *next = open_listing(dirfd(du->directory), up ? ".." : mark + 1);
    make_parent_marker(up && next ? next : du->directory, marker);
    du->is_incomplete = up && (!next || !streq(marker, mark + 1));
    buffer_truncate(&du->to_visit, (size_t)(mark - du->to_visit.data));
    du->has_unreadable |= !next;
    if (!next)
        return;
    if (!up)
        push(du, marker);
    closedir(du->directory);
    du->directory = next;
    du->listed = up;
    du->excluded = NULL;
    struct stat status;
    du->skips_files = du->changes && !up && fstat(dirfd(next), &status) == 0 &&
                      !is_counted(du, &status) && !du->changes->is_editable(&status);
}

bool du_continue(struct du *du, uint64_t slice_ms)
{
    uint64_t end_ms = monotonic_ms() + slice_ms;
    for (size_t steps = 0; du->directory && steps < SLICE_STEPS && monotonic_ms() <= end_ms;
         steps++) {
        struct dirent *entry = du->listed ? NULL : next_entry(du->directory);
        du->listed = !entry;
        if (entry) {
            add_entry(du, entry);
        } else if (du->to_visit.length > 0 && !du->is_incomplete) {
            change_directory(du);
            steps += MOVE_STEPS;
        } else {
            closedir(du->directory);
            du->directory = NULL;
            buffer_clear(&du->to_visit);
        }
    }
    return !du->directory;
}
