#include "guest/tree/node.h"

#include <pthread.h>

#include "archive/format.h"
#include "base/text.h"
#include "os/fd.h"

#define BLOCK_SIZE (256 * KIB)
#define ALIGNMENT sizeof(uint64_t)

/* Memory */

struct block {
    struct block *next;
    char bytes[];
};

static struct block *blocks;
static _Thread_local struct {
    char *start;
    size_t left;
} unused;

static struct {
    const struct node *node;
    int fd;
} last_directory = { .fd = -1 };

static char *new_block(size_t size)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct block *block = xzalloc(sizeof *block + size);
    pthread_mutex_lock(&lock);
    block->next = blocks;
    blocks = block;
    pthread_mutex_unlock(&lock);
    return block->bytes;
}

void *node_alloc(size_t size)
{
    size = roundup(MAX(size, 1), ALIGNMENT);
    if (size > BLOCK_SIZE / 4)
        return new_block(size);
    if (size > unused.left) {
        unused.start = new_block(BLOCK_SIZE);
        unused.left = BLOCK_SIZE;
    }
    unused.left -= size;
    return (unused.start += size) - size;
}

char *node_strndup(const char *text, size_t length)
{
    return memcpy(node_alloc(length + 1), text, length);
}

void node_free_all(void)
{
    for (struct block *next; blocks; blocks = next) {
        next = blocks->next;
        free(blocks);
    }
    unused.left = 0;
    last_directory.node = NULL;
    closep(&last_directory.fd);
}

/* Building */

struct node *node_new(const char *name, mode_t mode)
{
    struct node *node = node_alloc(sizeof *node);
    node->name = node_strndup(name, strlen(name));
    node->mode = mode;
    node->uid = node->gid = NODE_OWN_ID;
    return node;
}

struct node *node_new_symlink(const char *name, const char *target)
{
    struct node *node = node_new(name, S_IFLNK | 0777);
    node->size = strlen(target);
    node->target = node_strndup(target, node->size);
    return node;
}

/* A list of children has room for the next power of two, if node_set_child may add to it. */
static struct node **copy_children(struct node *const *children, uint32_t count)
{
    size_t room = 1;
    while (room <= count)
        room *= 2;
    struct node **copy = node_alloc(room * sizeof(struct node *));
    return count > 0 ? memcpy(copy, children, count * sizeof(struct node *)) : copy;
}

struct node *node_copy_empty(const struct node *directory)
{
    struct node *copy = node_alloc(sizeof *copy);
    *copy = *directory;
    copy->children = NULL;
    copy->count = 0;
    copy->has_listing = false;
    return copy;
}

struct node *node_copy(const struct node *node, const char *name)
{
    struct node *copy = node_alloc(sizeof *copy);
    *copy = *node;
    if (S_ISDIR(node->mode)) {
        copy->children = copy_children(node->children, node->count);
        copy->has_listing = false;
    }
    copy->name = node_strndup(name, strlen(name));
    return copy;
}

/* Returns the index of the first child whose name is not less. */
static uint32_t position_of(const struct node *directory, const char *name)
{
    uint32_t low = 0, high = directory->count;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (strcmp(directory->children[middle]->name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool is_at(const struct node *directory, uint32_t position, const char *name)
{
    return position < directory->count && streq(directory->children[position]->name, name);
}

struct node *node_child(const struct node *directory, const char *name)
{
    if (!node_is_directory(directory))
        return NULL;
    uint32_t position = position_of(directory, name);
    return is_at(directory, position, name) ? directory->children[position] : NULL;
}

struct node *node_find(const struct node *directory, const char *path)
{
    auto_free char *copy = xstrdup(path);
    char *rest = copy;
    struct node *node = node_child(directory, strsep(&rest, "/"));
    while (rest)
        node = node_child(node, strsep(&rest, "/"));
    return node;
}

void node_set_child(struct node *directory, struct node *child)
{
    uint32_t count = directory->count;
    bool is_last = count == 0 || strcmp(directory->children[count - 1]->name, child->name) < 0;
    uint32_t position = is_last ? count : position_of(directory, child->name);
    directory->has_listing = false;
    if (!is_at(directory, position, child->name)) {
        if (powerof2(count))
            directory->children = copy_children(directory->children, count);
        struct node **place = directory->children + position;
        memmove(place + 1, place, (count - position) * sizeof(struct node *));
        directory->count++;
    }
    directory->children[position] = child;
}

void node_remove_child(struct node *directory, const char *name)
{
    uint32_t position = position_of(directory, name);
    if (!is_at(directory, position, name))
        return;
    struct node **place = directory->children + position;
    memmove(place, place + 1, (--directory->count - position) * sizeof(struct node *));
    directory->has_listing = false;
}

static struct node *new_directory_like(const struct node *like, const char *name)
{
    struct node *directory = node_new(name, S_IFDIR | 0755);
    if (node_is_directory(like)) {
        directory->mode = like->mode;
        directory->uid = like->uid;
        directory->gid = like->gid;
    }
    return directory;
}

void node_put(struct node *top, const char *path, const struct node *node, const struct node *like)
{
    if (!node && !node_find(top, path))
        return;
    auto_free char *copy = xstrdup(path);
    char *rest = copy, *name = strsep(&rest, "/");
    for (; rest; name = strsep(&rest, "/")) {
        struct node *old = node_child(top, name);
        like = node_child(like, name);
        struct node *below =
            node_is_directory(old) ? node_copy(old, name) : new_directory_like(like, name);
        node_set_child(top, below);
        top = below;
    }
    if (node)
        node_set_child(top, node_copy(node, name));
    else
        node_remove_child(top, name);
}

/* Comparing and combining */

bool node_next_pair(struct node_pairs *pairs, struct node **first, struct node **second)
{
    struct node *heads[2] = { NULL };
    for (size_t i = 0; i < ARRAY_LEN(heads); i++)
        if (node_is_directory(pairs->directories[i]) &&
            pairs->next[i] < pairs->directories[i]->count)
            heads[i] = pairs->directories[i]->children[pairs->next[i]];
    int order =
        heads[0] && heads[1] && heads[0] != heads[1] ? strcmp(heads[0]->name, heads[1]->name) : 0;
    if ((*first = order <= 0 ? heads[0] : NULL))
        pairs->next[0]++;
    if ((*second = order >= 0 ? heads[1] : NULL))
        pairs->next[1]++;
    return *first || *second;
}

struct node *node_merge(struct node *lower, struct node *upper)
{
    if (!lower || !node_is_directory(upper) || upper->is_opaque)
        return upper ?: lower;
    struct node *merged = node_copy_empty(upper);
    merged->is_opaque = !node_is_directory(lower) || lower->is_opaque;
    struct node_pairs pairs = { .directories = { lower, upper } };
    for (struct node *below, *above; node_next_pair(&pairs, &below, &above);)
        if (!(merged->is_opaque && node_is_whiteout(above)))
            node_set_child(merged, node_merge(below, above));
    return merged;
}

struct node *node_flatten(struct node *node)
{
    if (!node_is_directory(node))
        return node_is_whiteout(node) ? NULL : node;
    struct node *flat = node_copy_empty(node);
    flat->was_opaque = node->is_opaque;
    flat->is_opaque = false;
    for (uint32_t i = 0; i < node->count; i++) {
        struct node *child = node_flatten(node->children[i]);
        if (child)
            node_set_child(flat, child);
    }
    return flat;
}

uint64_t node_disk_size(const struct node *node)
{
    uint64_t size = node->is_shared ? 0 : TREE_ENTRY_COST;
    for (uint32_t i = 0; i < node->count; i++)
        if (S_ISDIR(node->mode))
            size += node_disk_size(node->children[i]);
        else if (!node->is_shared)
            size += node->chunks[i].content.size;
    return size;
}

/* On the disk */

static int open_directory(const struct node *node)
{
    auto_fd int parent = node->parent ? open_directory(node->parent) : -1;
    if (node->parent && parent < 0)
        return -1;
    return openat(node->parent ? parent : node->top_directory, node->name,
                  O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/* Consecutive calls are mostly for files of one directory. */
int node_borrow_parent(const struct node *node)
{
    if (!node->parent)
        return node->top_directory;
    if (last_directory.node != node->parent || last_directory.fd < 0) {
        closep(&last_directory.fd);
        last_directory.node = node->parent;
        last_directory.fd = open_directory(node->parent);
    }
    return last_directory.fd;
}

int node_open(const struct node *node)
{
    int parent = node_borrow_parent(node);
    if (parent < 0)
        return -1;
    return openat(parent, node->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
}

char *node_path(const struct node *node)
{
    auto_free char *parent = node->parent ? node_path(node->parent) : NULL;
    return xasprintf("%s/%s", parent ?: "", node->name);
}
