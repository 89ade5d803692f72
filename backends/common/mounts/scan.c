#include "backends/common/mounts/scan.h"

#include <strings.h>
#include <time.h>

#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

#define MAX_DEPTH 128
#define MAX_PATH_LENGTH 3000
/* A second change within one tick of a file system's clock leaves the ctime as it was. */
#define CLOCK_TICK_S 2

enum marker {
    HAS_DOT_GIT = 1,
    HAS_HEAD = 2,
    HAS_COMMONDIR = 4,
    HAS_OBJECTS = 8,
    HAS_REFS = 16
};
static const char *const marker_names[] = { ".git", "HEAD", "commondir", "objects", "refs" };

/* A directory or a FIFO. */
struct node {
    char *name; /* a full path for the top node */
    bool is_fifo, is_current;
    unsigned found;
    ino_t inode;
    struct timespec ctime;
    size_t entry_count, child_count;
    struct node *children; /* sorted by name */
};

struct scan {
    struct node top;
};

struct walk {
    struct buffer path;
    size_t entries_left;
    json_t *found;
};

static unsigned classify(unsigned markers)
{
    bool has_store = markers & HAS_COMMONDIR || (markers & HAS_OBJECTS && markers & HAS_REFS);
    return (markers & HAS_DOT_GIT ? FOUND_WORKTREE : 0U) |
           (markers & HAS_HEAD && has_store ? FOUND_GIT_DIR : 0U);
}

unsigned scan_directory(const char *path)
{
    auto_fd int dir = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    unsigned markers = 0;
    for (unsigned i = 0; i < ARRAY_LEN(marker_names); i++)
        if (fstatat(dir, marker_names[i], &(struct stat){ 0 }, AT_SYMLINK_NOFOLLOW) == 0)
            markers |= 1U << i;
    return classify(markers);
}

/* Some file systems ignore case. */
static unsigned marker_for(const char *name)
{
    for (unsigned i = 0; i < ARRAY_LEN(marker_names); i++)
        if (strcasecmp(name, marker_names[i]) == 0)
            return 1U << i;
    return 0;
}

static void node_clear(struct node *node) /* NOLINT(misc-no-recursion): MAX_DEPTH bounds it */
{
    for (size_t i = 0; i < node->child_count; i++)
        node_clear(&node->children[i]);
    free(node->children);
    free(node->name);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct node *)a)->name, ((const struct node *)b)->name);
}

static void add_child(struct node *node, DIR *listing, const struct dirent *entry)
{
    struct stat status = { .st_mode = (mode_t)DTTOIF(entry->d_type) };
    if (entry->d_type == DT_UNKNOWN)
        fstatat(dirfd(listing), entry->d_name, &status, AT_SYMLINK_NOFOLLOW);
    if (!S_ISDIR(status.st_mode) && !S_ISFIFO(status.st_mode))
        return;
    if ((node->child_count & (node->child_count - 1)) == 0) /* at each power of two */
        node->children =
            xrealloc(node->children, MAX(2 * node->child_count, 1) * sizeof *node->children);
    node->children[node->child_count++] =
        (struct node){ .name = xstrdup(entry->d_name), .is_fifo = S_ISFIFO(status.st_mode) };
}

static int list_entries(struct node *node, int parent, size_t max_entries)
{
    auto_dir DIR *listing = open_listing(parent, node->name);
    if (!listing || fstatat(dirfd(listing), ".", &(struct stat){ 0 }, 0) < 0)
        return -1;
    unsigned markers = 0;
    for (struct dirent *entry; errno = 0, entry = next_entry(listing);) {
        if (++node->entry_count > max_entries)
            break;
        markers |= marker_for(entry->d_name);
        add_child(node, listing, entry);
    }
    node->found = classify(markers);
    if (streq(node->name, ".git")) /* reported through its worktree */
        node->found &= ~(unsigned)FOUND_GIT_DIR;
    return errno ? -1 : 0;
}

/* Moves the cached state of the children that still exist from `old` to `fresh`. */
static void inherit_children(struct node *fresh, struct node *old)
{
    if (fresh->child_count == 0)
        return;
    qsort(fresh->children, fresh->child_count, sizeof *fresh->children, compare_names);
    for (struct node *child = old->children; child != old->children + old->child_count; child++) {
        struct node *same =
            bsearch(child, fresh->children, fresh->child_count, sizeof *child, compare_names);
        if (same && same->is_fifo == child->is_fifo) {
            struct node empty = *same;
            *same = *child;
            *child = empty;
        }
    }
}

static int refresh(struct node *node, int parent, size_t max_entries)
{
    struct stat status;
    if (fstatat(parent, node->name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    if (node->is_current && node->inode == status.st_ino &&
        memcmp(&node->ctime, &status.st_ctim, sizeof node->ctime) == 0)
        return 0;

    bool is_old = time(NULL) - status.st_ctime > CLOCK_TICK_S;
    struct node fresh = { xstrdup(node->name), .inode = status.st_ino, .ctime = status.st_ctim };
    int result = list_entries(&fresh, parent, max_entries), cause = errno;
    fresh.is_current = is_old && result == 0 && fresh.entry_count <= max_entries;
    inherit_children(&fresh, node);
    node_clear(node);
    *node = fresh;
    errno = cause;
    return result;
}

static int report(struct walk *walk, unsigned found)
{
    if (found)
        json_object_set_new_nocheck(walk->found, walk->path.data, json_integer(found));
    return 0;
}

/* A directory that has gone or been replaced meanwhile is left for the next scan. */
static int report_failure(struct walk *walk)
{
    if (errno == EACCES || errno == EPERM)
        return report(walk, FOUND_UNSEARCHABLE);
    return errno == ENOENT || errno == ENOTDIR || errno == ELOOP ? 0 : -1;
}

/* NOLINTNEXTLINE(misc-no-recursion): MAX_DEPTH bounds it */
static int visit(struct walk *walk, struct node *node, int parent, unsigned depth)
{
    if (node->is_fifo)
        return report(walk, FOUND_FIFO);
    if (depth > MAX_DEPTH || walk->path.length > MAX_PATH_LENGTH)
        return report(walk, FOUND_UNSEARCHABLE);
    if (refresh(node, parent, walk->entries_left) < 0)
        return report_failure(walk);
    if (node->entry_count > walk->entries_left) {
        errno = E2BIG;
        return -1;
    }
    walk->entries_left -= node->entry_count;
    report(walk, node->found);
    if (node->child_count == 0)
        return 0;

    auto_fd int dir = openat(parent, node->name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (dir < 0)
        return report_failure(walk);
    size_t length = walk->path.length;
    for (size_t i = 0; i < node->child_count; i++) {
        buffer_printf(&walk->path, "/%s", node->children[i].name);
        if (visit(walk, &node->children[i], dir, depth + 1) < 0)
            return -1;
        buffer_truncate(&walk->path, length);
    }
    return 0;
}

struct scan *scan_new(const char *path)
{
    struct scan *scan = xzalloc(sizeof *scan);
    scan->top.name = xstrdup(path);
    return scan;
}

void scan_free(struct scan *scan)
{
    node_clear(&scan->top);
    free(scan);
}

int scan_run(struct scan *scan, size_t max_entries, json_t *found)
{
    struct walk walk = { .entries_left = max_entries, .found = found };
    buffer_puts(&walk.path, scan->top.name);
    int result = visit(&walk, &scan->top, AT_FDCWD, 0);
    buffer_clear(&walk.path);
    return result;
}
