/* The file is a header, the objects, and then each node in preorder: an entry (listing.h), a stamp,
 * and a regular file's chunks. Code can tamper with some copies, so it is parsed as hostile. */
#include "guest/tree/index.h"

#include <sys/mman.h>

#include "archive/checksum.h"
#include "archive/format.h"
#include "base/text.h"
#include "guest/tree/listing.h"
#include "os/fd.h"

#define MAGIC "sandpit index 1" /* the number is the format's version */
#define MAX_INDEX_SIZE (2048 * MIB)
/* Objects of earlier snapshots are remembered, in case their content comes back. */
#define MAX_UNUSED_OBJECTS 16384

struct header {
    uint64_t checksum; /* of the rest of the file */
    char magic[sizeof MAGIC];
    uint64_t boot, object_count;
} __attribute__((packed));

struct stamp {
    uint64_t inode;
    int64_t ctime_ns;
    uint8_t is_settled, has_chunks;
} __attribute__((packed));

/* After a power cut, a file may have its new ctime but its old content. */
static uint64_t current_boot(void)
{
    auto_buffer struct buffer id = { 0 };
    read_file_at(AT_FDCWD, "/proc/sys/kernel/random/boot_id", KIB, &id);
    return checksum_bytes(0, buffer_text(&id), id.length);
}

static uint64_t checksum_of(const char *bytes, size_t length)
{
    return checksum_bytes(0, bytes + sizeof(uint64_t), length - sizeof(uint64_t));
}

/* Reading */

static bool parse_chunks(struct cursor *cursor, struct node *file, uint32_t count)
{
    const struct file_chunk *chunks = cursor_take(cursor, count * sizeof *chunks);
    if (!chunks)
        return false;
    file->count = count;
    file->chunks = memcpy(node_alloc(count * sizeof *chunks), chunks, count * sizeof *chunks);
    for (uint32_t i = 0; i < count; i++)
        if (chunks[i].content.size == 0 || chunks[i].content.size > CHUNK_SIZE)
            return false;
    return true;
}

static struct node *parse_node(struct cursor *cursor, bool is_same_boot, unsigned depth)
{
    uint32_t count;
    struct node *node = depth > TREE_MAX_DEPTH + SPARE_DEPTH ? NULL : entry_parse(cursor, &count);
    const struct stamp *stamp = node ? cursor_take(cursor, sizeof *stamp) : NULL;
    if (!stamp)
        return NULL;
    node->is_on_disk = true;
    node->inode = stamp->inode;
    node->ctime_ns = stamp->ctime_ns;
    node->is_settled = stamp->is_settled && is_same_boot;
    node->has_chunks = stamp->has_chunks;
    if (S_ISREG(node->mode))
        return parse_chunks(cursor, node, count) ? node : NULL;

    for (const char *previous = ""; S_ISDIR(node->mode) && node->count < count;) {
        struct node *child = parse_node(cursor, is_same_boot, depth + 1);
        if (!child || strcmp(child->name, previous) <= 0)
            return NULL;
        child->parent = node;
        node_set_child(node, child);
        previous = child->name;
    }
    return node;
}

static struct node *new_empty(void)
{
    return node_new("index", S_IFDIR);
}

struct node *index_parse(const char *bytes, size_t length)
{
    struct cursor cursor = { bytes, length };
    const struct header *header = cursor_take(&cursor, sizeof *header);
    if (!header || memcmp(header->magic, MAGIC, sizeof MAGIC) != 0 || header->object_count > length)
        return new_empty();
    const struct reference *objects = cursor_take(&cursor, header->object_count * sizeof *objects);
    struct node *trees = objects ? parse_node(&cursor, header->boot == current_boot(), 0) : NULL;
    if (!node_is_directory(trees))
        return new_empty();

    objects_reserve(header->object_count);
    for (const struct reference *each = objects; each < objects + header->object_count; each++) {
        struct object *object = each->content.size > 0 ? objects_add(each->content) : NULL;
        if (object && object->location.length == 0)
            object->location = each->location;
    }
    return trees;
}

static int open_index(int dir, const char *name, int flags, struct stat *status)
{
    auto_fd int fd = openat(dir, name, flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0644);
    if (fd < 0 || fstat(fd, status) < 0)
        return -1;
    errno = EINVAL;
    return S_ISREG(status->st_mode) && status->st_nlink == 1 ? take_fd(&fd) : -1;
}

struct node *index_read(int dir, const char *name)
{
    struct stat status;
    auto_fd int fd = open_index(dir, name, O_RDONLY, &status);
    size_t length = fd < 0 ? 0 : (size_t)status.st_size;
    if (length < sizeof(struct header) || length > MAX_INDEX_SIZE)
        return new_empty();
    char *bytes = mmap(NULL, length, PROT_READ, MAP_PRIVATE | MAP_POPULATE, fd, 0);
    if (bytes == MAP_FAILED)
        return new_empty();
    bool is_intact = ((const struct header *)bytes)->checksum == checksum_of(bytes, length);
    struct node *trees = is_intact ? index_parse(bytes, length) : new_empty();
    munmap(bytes, length);
    return trees;
}

/* Writing */

static void append_node(struct buffer *out, const struct node *node)
{
    entry_append(out, node, node->count);
    struct stamp stamp = { node->inode, node->ctime_ns, node->is_settled, node->has_chunks };
    buffer_append(out, &stamp, sizeof stamp);
    if (S_ISREG(node->mode) && node->count > 0)
        buffer_append(out, node->chunks, node->count * sizeof *node->chunks);
    for (uint32_t i = 0; S_ISDIR(node->mode) && i < node->count; i++)
        append_node(out, node->children[i]);
}

static uint64_t append_objects(struct buffer *out)
{
    uint64_t count = 0, unused = 0;
    for (struct object *object = NULL; (object = objects_next(object));) {
        if (object->location.length == 0 || (!object->is_used && ++unused > MAX_UNUSED_OBJECTS))
            continue;
        buffer_append(out, &(struct reference){ object->content, object->location },
                      sizeof(struct reference));
        count++;
    }
    return count;
}

/* Writes in place, because ext4 flushes a file that replaces another. The checksum catches an
 * incomplete write. */
int index_write(int dir, const char *name, const struct node *trees)
{
    struct header header = { .magic = MAGIC, .boot = current_boot() };
    auto_buffer struct buffer out = { 0 };
    buffer_append(&out, &header, sizeof header);
    uint64_t object_count = append_objects(&out);
    append_node(&out, trees);
    ((struct header *)out.data)->object_count = object_count;
    ((struct header *)out.data)->checksum = checksum_of(out.data, out.length);

    struct stat status;
    auto_fd int fd = open_index(dir, name, O_WRONLY | O_CREAT, &status);
    return fd < 0 || write_all(fd, out.data, out.length) < 0 ? -1
                                                             : ftruncate(fd, (off_t)out.length);
}
