#include "guest/tree/write.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/xattr.h>

#include "archive/format.h"
#include "archive/remove.h"
#include "archive/system_layers.h"
#include "base/text.h"
#include "os/fd.h"
#include "os/file_copy.h"

struct run {
    struct tree_writer *writer;
    int top;
    struct buffer path;
    json_t *first_links; /* the first path of each link group */
    struct error *err;
};

/* Returns the path that the group's first member recorded, or NULL if this is the first. */
static const char *join_link_group(json_t *first_links, const struct node *node, const char *path)
{
    char key[17];
    if (node->link_group == 0)
        return NULL;
    snprintf(key, sizeof key, "%" PRIx64, node->link_group);
    const char *first = json_string_value(json_object_get(first_links, key));
    if (!first)
        json_object_set_new(first_links, key, json_string_nocheck(path));
    return first;
}

static void list_chunks(const struct node *node, json_t *first_links, struct buffer *contents)
{
    if (S_ISDIR(node->mode))
        for (uint32_t i = 0; i < node->count; i++)
            list_chunks(node->children[i], first_links, contents);
    else if (!node->same_file && !join_link_group(first_links, node, "") && !node->is_on_disk)
        for (uint32_t i = 0; i < node->count; i++)
            buffer_append(contents, &node->chunks[i].content, sizeof(struct content));
}

void tree_list_chunks(const struct node *tree, struct buffer *contents)
{
    json_auto_t *first_links = json_object();
    list_chunks(tree, first_links, contents);
}

/* Deleting */

static int delete_entry(int dir, const char *name, unsigned depth)
{
    if (unlinkat(dir, name, 0) == 0 || errno == ENOENT || is_mount_point(dir, name))
        return 0;
    if (depth > TREE_MAX_DEPTH) {
        tree_remove(dir, name, NULL);
        return 0;
    }
    auto_dir DIR *listing = open_listing(dir, name);
    for (struct dirent *entry; listing && (entry = next_entry(listing));)
        if (delete_entry(dirfd(listing), entry->d_name, depth + 1) < 0)
            return -1;
    /* What is left in it leads to a mount point. */
    return unlinkat(dir, name, AT_REMOVEDIR) < 0 && errno != ENOTEMPTY ? -1 : 0;
}

int tree_delete(int dir, const char *name)
{
    return delete_entry(dir, name, 0);
}

/* Metadata */

static struct timespec to_timespec(int64_t ns)
{
    int64_t rest = ns % NS_PER_S;
    return rest < 0 ? (struct timespec){ ns / NS_PER_S - 1, rest + NS_PER_S }
                    : (struct timespec){ ns / NS_PER_S, rest };
}

/* Changes only what differs, because any change makes an overlay copy the entry. */
int tree_set_metadata(int dir, const char *name, const struct node *node)
{
    struct stat old;
    if (fstatat(dir, name, &old, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    uid_t uid = node->uid == NODE_OWN_ID ? geteuid() : node->uid;
    gid_t gid = node->gid == NODE_OWN_ID ? getegid() : node->gid;
    mode_t mode = node->mode & 07777;
    bool has_other_owner = old.st_uid != uid || old.st_gid != gid;
    if (has_other_owner && fchownat(dir, name, uid, gid, AT_SYMLINK_NOFOLLOW) < 0)
        mode &= (mode_t) ~(S_ISUID | S_ISGID);
    if (!S_ISLNK(old.st_mode) && (has_other_owner || (old.st_mode & 07777) != mode) &&
        fchmodat(dir, name, mode, AT_SYMLINK_NOFOLLOW) < 0 &&
        fchmodat(dir, name, mode & 01777, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    struct timespec times[] = { { .tv_nsec = UTIME_OMIT }, to_timespec(node->mtime_ns) };
    utimensat(dir, name, times, AT_SYMLINK_NOFOLLOW);
    return 0;
}

/* Files */

static int copy_from_chunks(struct run *run, int fd, const struct node *file)
{
    uint64_t end = 0;
    for (const struct file_chunk *chunk = file->chunks; chunk < file->chunks + file->count;
         chunk++) {
        const char *bytes = run->writer->read_chunk(chunk->content, run->err);
        if (!bytes || (chunk->offset != end && lseek(fd, (off_t)chunk->offset, SEEK_SET) < 0) ||
            write_all(fd, bytes, chunk->content.size) < 0)
            return -1;
        end = chunk->offset + chunk->content.size;
    }
    return end == file->size ? 0 : ftruncate(fd, (off_t)file->size);
}

static int create_file(struct run *run, int dir, const struct node *file)
{
    auto_fd int fd = openat(dir, file->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                            (file->mode & 0777) | 0400);
    if (fd < 0)
        return -1;
    if (!file->is_on_disk)
        return copy_from_chunks(run, fd, file);
    auto_fd int source = node_open(file);
    return source < 0 ? -1 : file_copy_contents(source, fd);
}

static int create_link(const struct run *run, int dir, const char *name, const char *first_path)
{
    const char *first;
    auto_fd int first_dir = open_parent(run->top, first_path, &first);
    return first_dir < 0 ? -1 : linkat(first_dir, first, dir, name, 0);
}

static int create(struct run *run, int dir, const struct node *node, const char *first_link)
{
    if (first_link)
        return create_link(run, dir, node->name, first_link);
    if (S_ISREG(node->mode))
        return create_file(run, dir, node);
    if (S_ISLNK(node->mode))
        return symlinkat(node->target, dir, node->name);
    if (node_is_whiteout(node) && run->writer->whiteout)
        return symlinkat(run->writer->whiteout, dir, node->name);
    return mknodat(dir, node->name, node->mode & (S_IFMT | 0777), 0);
}

static int write_leaf(struct run *run, int dir, const struct node *node)
{
    if (node->same_file)
        return linkat(node_borrow_parent(node->same_file), node->same_file->name, dir, node->name,
                      0);
    const char *first_link = join_link_group(run->first_links, node, run->path.data);
    int result = create(run, dir, node, first_link);
    if (result < 0 && errno == EEXIST && !run->err->code) {
        if (tree_delete(dir, node->name) < 0)
            return -1;
        result = create(run, dir, node, first_link);
        if (result < 0 && errno == EEXIST) /* a mount is there */
            return 0;
    }
    if (result < 0 || first_link || node_is_whiteout(node))
        return result;
    return tree_set_metadata(dir, node->name, node);
}

/* Directories */

static int write_children(struct run *run, int dir, const struct node *directory);

static int make_directory(int dir, const struct node *directory)
{
    const int flags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
    int fd = openat(dir, directory->name, flags);
    if (fd >= 0 || (errno != ENOENT && unlinkat(dir, directory->name, 0) < 0))
        return fd;
    return mkdirat(dir, directory->name, (directory->mode & 0777) | 0700) < 0
               ? -1
               : openat(dir, directory->name, flags);
}

static int write_directory(struct run *run, int dir, const struct node *directory)
{
    const struct tree_writer *writer = run->writer;
    if (writer->may_enter && !writer->may_enter(dir, directory->name, run->path.data))
        return 0;
    auto_fd int fd = make_directory(dir, directory);
    if (fd < 0 || (writer->is_layer && directory->is_opaque &&
                   fsetxattr(fd, OPAQUE_ATTRIBUTE, "y", 1, 0) < 0))
        return -1;
    return write_children(run, fd, directory);
}

/* A failure leaves the entry's path in `run`. */
static int write_children(struct run *run, int dir, const struct node *directory)
{
    size_t length = run->path.length;
    for (uint32_t i = 0; i < directory->count; i++) {
        const struct node *child = directory->children[i];
        if (S_ISSOCK(child->mode))
            continue;
        buffer_puts(&run->path, "/");
        buffer_puts(&run->path, child->name);
        run->writer->entry_count++;
        if ((S_ISDIR(child->mode) ? write_directory : write_leaf)(run, dir, child) < 0)
            return -1;
        buffer_truncate(&run->path, length);
    }
    return tree_set_metadata(dir, ".", directory);
}

int tree_write(struct tree_writer *writer, int dir, const struct node *directory, struct error *err)
{
    json_auto_t *first_links = json_object();
    struct error failure = { 0 };
    struct run run = { .writer = writer, .top = dir, .first_links = first_links, .err = &failure };
    int result = write_children(&run, dir, directory);
    if (result < 0 && !failure.code)
        error_set(&failure, error_code_for_errno(errno),
                  "Cannot write %.200s in the snapshot's %s: %m.", buffer_text(&run.path),
                  directory->name);
    if (result < 0)
        *err = failure;
    buffer_clear(&run.path);
    return result;
}
