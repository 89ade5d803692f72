/* Theory of operation
 *
 * A scan costs one stat for each entry, spread over a few threads. A node is reused if its inode
 * and ctime are as they were, since code can set a file's size and mtime, but not its ctime. That
 * is sound only for a node that was "settled" when it was read:
 *
 * - Its ctime was in the past. A change within the same clock tick would leave the same ctime.
 * - Nothing had it open for writing. Only the first write to a mapped page updates the ctime.
 * - Its file system updates the ctime on that first write, which tmpfs and gVisor's do not.
 *
 * Any other file is read again each time. */
#include "guest/tree/scan.h"

#include <limits.h>
#include <linux/magic.h>
#include <pthread.h>
#include <sched.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <time.h>

#include "archive/checksum.h"
#include "archive/format.h"
#include "archive/system_layers.h"
#include "base/text.h"
#include "guest/core/config.h"
#include "guest/core/privilege.h"
#include "guest/tree/objects.h"
#include "os/fd.h"

#define MAX_THREADS 4
#define MAX_QUEUED 16 /* each holds a descriptor */
#define THREAD_STACK (2 * MIB)

struct task {
    struct node *directory;
    int fd;
    unsigned depth;
};

struct scan {
    const struct scan_spec *spec;
    uid_t uid;
    gid_t gid;
    int64_t began_ns;
    unsigned thread_limit;

    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t changed;
    pthread_t threads[MAX_THREADS];
    unsigned thread_count, unfinished; /* tasks that are queued or running */
    struct task queue[MAX_QUEUED];
    size_t queued;
    struct error err;
};

static int64_t to_ns(struct timespec time)
{
    return (int64_t)((uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec);
}

/* This is the clock that stamps files. */
static int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    return to_ns(now);
}

/* Some file systems store only whole seconds. */
static bool is_in_the_past(int64_t ctime_ns, int64_t now)
{
    return ctime_ns < now - (ctime_ns % NS_PER_S == 0 ? 2LL * NS_PER_S : 0);
}

static void record_failure(struct scan *scan, const struct node *node, const char *reason)
{
    auto_free char *path = node_path(node);
    pthread_mutex_lock(&scan->lock);
    if (!scan->err.code)
        error_set(&scan->err, ERR_INVALID_ARGUMENT, "Cannot read %.300s: %s. Remove it first.",
                  path, reason);
    pthread_mutex_unlock(&scan->lock);
}

/* Entries */

static void read_target(struct scan *scan, int dir, struct node *link)
{
    char target[PATH_MAX];
    ssize_t length = readlinkat(dir, link->name, target, sizeof target);
    if (length <= 0)
        record_failure(scan, link, strerrordesc_np(errno));
    link->size = (uint64_t)MAX(length, 0);
    link->target = node_strndup(target, link->size);
    if (scan->spec->whiteout && streq(link->target, scan->spec->whiteout))
        link->mode = S_IFCHR;
}

/* Returns false if the entry is gone. */
static bool update_entry(struct scan *scan, int dir, struct node *node)
{
    struct stat status;
    if (fstatat(dir, node->name, &status, AT_SYMLINK_NOFOLLOW) < 0) {
        if (errno != ENOENT)
            record_failure(scan, node, strerrordesc_np(errno));
        return false;
    }
    bool is_same_type = (node->mode & S_IFMT) == (status.st_mode & S_IFMT);
    node->is_settled &= is_same_type && node->inode == status.st_ino &&
                        node->ctime_ns == to_ns(status.st_ctim) &&
                        node->mtime_ns == to_ns(status.st_mtim) &&
                        (!S_ISREG(status.st_mode) || node->size == (uint64_t)status.st_size);
    if (!node->is_settled && !(is_same_type && S_ISDIR(status.st_mode))) {
        node->count = 0;
        node->children = NULL;
        node->has_chunks = node->is_opaque = false;
    }
    node->is_on_disk = true;
    node->mode = status.st_mode;
    node->uid = status.st_uid == scan->uid ? NODE_OWN_ID : status.st_uid;
    node->gid = status.st_gid == scan->gid ? NODE_OWN_ID : status.st_gid;
    node->mtime_ns = to_ns(status.st_mtim);
    node->ctime_ns = to_ns(status.st_ctim);
    node->inode = status.st_ino;
    node->has_links = status.st_nlink > 1;
    node->link_group = 0;
    if (!S_ISLNK(node->mode))
        node->size = S_ISREG(node->mode) ? (uint64_t)status.st_size : 0;
    else if (!node->is_settled)
        read_target(scan, dir, node);

    if (S_ISLNK(node->mode))
        node->is_settled = is_in_the_past(node->ctime_ns, scan->began_ns);
    if (S_ISCHR(node->mode) || S_ISBLK(node->mode))
        *node = (struct node){ node->name,
                               S_IFCHR,
                               NODE_OWN_ID,
                               NODE_OWN_ID,
                               .is_on_disk = true,
                               .parent = node->parent,
                               .top_directory = node->top_directory };
    return true;
}

/* Directories */

static int compare_names(const void *a, const void *b)
{
    return strcmp((*(struct node *const *)a)->name, (*(struct node *const *)b)->name);
}

static void read_names(struct scan *scan, int fd, struct node *directory)
{
    auto_dir DIR *listing = open_listing(fd, ".");
    if (!listing) {
        record_failure(scan, directory, strerrordesc_np(errno));
        return;
    }
    auto_buffer struct buffer found = { 0 };
    for (struct dirent *entry; (errno = 0, entry = next_entry(listing));) {
        struct node *child = node_child(directory, entry->d_name) ?: node_new(entry->d_name, 0);
        buffer_append(&found, &child, sizeof(struct node *));
    }
    if (errno)
        record_failure(scan, directory, strerrordesc_np(errno));

    struct node **children = (void *)found.data;
    size_t count = found.length / sizeof(struct node *);
    if (count > 1)
        qsort(children, count, sizeof(struct node *), compare_names);
    directory->count = 0;
    for (size_t i = 0; i < count; i++)
        node_set_child(directory, children[i]);

    char value = 0;
    directory->is_opaque = scan->spec->is_layer &&
                           fgetxattr(dirfd(listing), OPAQUE_ATTRIBUTE, &value, 1) == 1 &&
                           value == 'y';
    directory->is_settled =
        !guest.is_in_gvisor && is_in_the_past(directory->ctime_ns, scan->began_ns);
}

static void *run_tasks(void *ctx);

static void start_thread(struct scan *scan)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, THREAD_STACK);
    if (pthread_create(&scan->threads[scan->thread_count], &attributes, run_tasks, scan) == 0)
        scan->thread_count++;
    else
        scan->thread_limit = 0;
    pthread_attr_destroy(&attributes);
}

/* Returns false if the queue is full. Only a backlog starts a thread, so a small tree needs none.
 */
static bool enqueue(struct scan *scan, struct task task)
{
    pthread_mutex_lock(&scan->lock);
    bool has_room = scan->queued < MAX_QUEUED;
    if (has_room) {
        scan->queue[scan->queued++] = task;
        scan->unfinished++;
        pthread_cond_signal(&scan->changed);
    }
    if (scan->queued >= MAX_QUEUED / 2 && scan->thread_count < scan->thread_limit)
        start_thread(scan);
    pthread_mutex_unlock(&scan->lock);
    return has_room;
}

static void scan_directory(struct scan *scan, struct task task);

static void descend(struct scan *scan, int dir, struct node *directory, unsigned depth)
{
    bool is_patch = scan->spec->depth == DEPTH_OF_PATCH;
    if (depth > TREE_MAX_DEPTH - 2 + (is_patch ? 2 * SPARE_DEPTH : 0)) {
        directory->count = 0;
        if (scan->spec->depth != DEPTH_TRUNCATED)
            record_failure(scan, directory, "it is nested too deep");
        return;
    }
    int fd = openat(dir, directory->name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct task task = { directory, fd, depth };
    if (fd < 0)
        record_failure(scan, directory, strerrordesc_np(errno));
    else if (!enqueue(scan, task))
        scan_directory(scan, task);
}

static void scan_directory(struct scan *scan, struct task task)
{
    auto_fd int fd = task.fd;
    struct node *directory = task.directory;
    if (!directory->is_settled)
        read_names(scan, fd, directory);
    uint32_t kept = 0;
    for (uint32_t i = 0; i < directory->count; i++) {
        struct node *child = directory->children[i];
        child->parent = directory;
        if (!update_entry(scan, fd, child))
            continue;
        directory->children[kept++] = child;
        if (S_ISDIR(child->mode))
            descend(scan, fd, child, task.depth + 1);
    }
    directory->count = kept;
}

static void *run_tasks(void *ctx)
{
    struct scan *scan = ctx;
    pthread_mutex_lock(&scan->lock);
    while (scan->unfinished > 0) {
        if (scan->queued == 0) {
            pthread_cond_wait(&scan->changed, &scan->lock);
            continue;
        }
        struct task task = scan->queue[--scan->queued];
        pthread_mutex_unlock(&scan->lock);
        scan_directory(scan, task);
        pthread_mutex_lock(&scan->lock);
        scan->unfinished--;
    }
    pthread_cond_broadcast(&scan->changed);
    pthread_mutex_unlock(&scan->lock);
    return NULL;
}

int scan_tree(const struct scan_spec *spec, struct node **tree, struct error *err)
{
    cpu_set_t cpus;
    unsigned cpu_count =
        sched_getaffinity(0, sizeof cpus, &cpus) < 0 ? 1 : (unsigned)CPU_COUNT(&cpus);
    struct scan scan = { .spec = spec,
                         .uid = geteuid(),
                         .gid = getegid(),
                         .began_ns = now_ns(),
                         .thread_limit = MIN(cpu_count, MAX_THREADS) - 1,
                         .lock = PTHREAD_MUTEX_INITIALIZER,
                         .changed = PTHREAD_COND_INITIALIZER };
    struct node *top = spec->earlier ?: node_new(spec->name, 0);
    top->parent = NULL;
    top->top_directory = spec->directory;
    *tree = spec->directory >= 0 && update_entry(&scan, spec->directory, top) ? top : NULL;
    if (node_is_directory(*tree))
        descend(&scan, spec->directory, top, 0);
    run_tasks(&scan);
    for (unsigned i = 0; i < scan.thread_count; i++)
        pthread_join(scan.threads[i], NULL);
    if (scan.err.code)
        *err = scan.err;
    return scan.err.code ? -1 : 0;
}

/* Chunks */

/* Steps through the offsets and lengths of an open file's chunks. */
struct chunk_ranges {
    int fd;
    off_t size, offset, data_end;
    size_t length;
};

static int chunk_ranges_start(struct chunk_ranges *ranges, int fd)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return -1;
    bool has_holes = status.st_blocks * 512 < status.st_size;
    *ranges = (struct chunk_ranges){ fd, status.st_size, 0, has_holes ? 0 : status.st_size, 0 };
    errno = EINVAL;
    return S_ISREG(status.st_mode) ? 0 : -1;
}

static bool chunk_ranges_next(struct chunk_ranges *ranges)
{
    off_t at = ranges->offset + (off_t)ranges->length, size = ranges->size;
    if (at >= ranges->data_end && at < size) {
        off_t data = lseek(ranges->fd, at, SEEK_DATA);
        at = data >= 0 ? data : errno == ENXIO ? size : at;
        off_t hole = lseek(ranges->fd, at, SEEK_HOLE);
        ranges->data_end = hole > at ? MIN(hole, size) : size;
    }
    if (at >= size)
        return false;
    ranges->offset = at;
    ranges->length = MIN((size_t)(ranges->data_end - at), CHUNK_SIZE - (size_t)at % CHUNK_SIZE);
    return true;
}

static bool stamps_mapped_writes(int fd)
{
    struct statfs status;
    if (guest.is_in_gvisor || fstatfs(fd, &status) < 0)
        return false;
    uint32_t type = (uint32_t)status.f_type;
    return type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC ||
           type == F2FS_SUPER_MAGIC;
}

/* The kernel grants a read lease only to the file's owner, and only while no process has the file
 * open or mapped for writing. The lease ends with the descriptor. */
static bool has_no_writer(int fd, const struct node *file)
{
    if (file->uid == NODE_OWN_ID)
        return fcntl(fd, F_SETLEASE, F_RDLCK) == 0;
    long own = syscall(SYS_setfsuid, file->uid);
    int result = fcntl(fd, F_SETLEASE, F_RDLCK);
    syscall(SYS_setfsuid, own);
    if (guest.has_real_root) /* leaving the fsuid 0 has lowered capabilities */
        privilege_raise_all();
    return result == 0;
}

int scan_chunks(struct node *file)
{
    static char bytes[CHUNK_SIZE];
    static struct buffer chunks;
    if (file->has_chunks)
        return 0;
    auto_fd int fd = node_open(file);
    struct chunk_ranges ranges;
    if (fd < 0 || chunk_ranges_start(&ranges, fd) < 0)
        return -1;
    bool is_settled = is_in_the_past(file->ctime_ns, now_ns()) && stamps_mapped_writes(fd) &&
                      has_no_writer(fd, file);

    buffer_truncate(&chunks, 0);
    for (ranges.size = MIN(ranges.size, (off_t)file->size); chunk_ranges_next(&ranges);) {
        ssize_t count = pread(fd, bytes, ranges.length, ranges.offset);
        if (count < 0)
            return -1;
        size_t length = MIN((size_t)count, file->size - (uint64_t)ranges.offset);
        if (length > 0)
            buffer_append(
                &chunks, &(struct file_chunk){ (uint64_t)ranges.offset, content_of(bytes, length) },
                sizeof(struct file_chunk));
    }
    file->chunks = memcpy(node_alloc(chunks.length), buffer_text(&chunks), chunks.length);
    file->count = (uint32_t)(chunks.length / sizeof(struct file_chunk));
    file->has_chunks = true;
    file->is_settled = is_settled;
    return 0;
}

/* Hard links */

struct link {
    uint64_t inode, path_hash;
    struct node *node;
};

static void find_links(struct node *directory, uint64_t path_hash, struct buffer *links)
{
    for (uint32_t i = 0; i < directory->count; i++) {
        struct node *child = directory->children[i];
        if (!S_ISDIR(child->mode) && !child->has_links)
            continue;
        uint64_t hash = checksum_bytes(path_hash, child->name, strlen(child->name));
        if (S_ISDIR(child->mode))
            find_links(child, hash, links);
        else
            buffer_append(links, &(struct link){ child->inode, hash, child }, sizeof(struct link));
    }
}

static int compare_inodes(const void *a, const void *b)
{
    uint64_t first = ((const struct link *)a)->inode, second = ((const struct link *)b)->inode;
    return first < second ? -1 : first > second;
}

void scan_link_groups(struct node *tree)
{
    auto_buffer struct buffer found = { 0 };
    if (node_is_directory(tree))
        find_links(tree, checksum_bytes(0, tree->name, strlen(tree->name)), &found);
    struct link *links = (void *)found.data;
    size_t count = found.length / sizeof *links;
    if (count > 1)
        qsort(links, count, sizeof *links, compare_inodes);
    for (size_t first = 0, end = 0; first < count; first = end) {
        uint64_t group = 0;
        while (end < count && links[end].inode == links[first].inode)
            group += links[end++].path_hash;
        for (size_t i = first; end - first > 1 && i < end; i++)
            links[i].node->link_group = group | 1;
    }
}
