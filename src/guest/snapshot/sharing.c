#include "guest/snapshot/sharing.h"

#include "archive/restore_layout.h"
#include "base/text.h"
#include "guest/snapshot/compression.h"
#include "guest/snapshot/current.h"
#include "guest/snapshot/fetch.h"
#include "guest/snapshot/places.h"
#include "guest/tree/index.h"
#include "guest/tree/listing.h"
#include "guest/tree/scan.h"
#include "guest/tree/write.h"
#include "os/fd.h"

/* Anything smaller is quicker to copy than to mount. */
#define MIN_SHARED_SIZE (4 * MIB)

/* Only what package managers fill is shared, because a directory in a lower layer cannot be
 * renamed. A later row takes its path out of the earlier ones. */
static const struct {
    const char *layer, *top;
    const char *paths[24];
} shared_paths[] = {
    { PACKAGES_HOME,
      TOP_HOME,
      { ".local/lib",
        ".local/bin",
        ".local/pipx",
        ".local/share/gem",
        ".local/share/pipx",
        ".local/share/pnpm",
        ".local/share/uv",
        ".local/share/virtualenvs",
        ".cache",
        ".npm",
        ".cargo",
        ".rustup",
        ".gem",
        ".gradle",
        ".m2/repository",
        ".conda",
        ".nvm",
        ".pyenv",
        ".venv",
        "go/pkg",
        "micromamba",
        "miniforge3",
        "R" } },
    { PACKAGES_SYSTEM,
      TOP_SYSTEM,
      { "usr", "etc/alternatives", "var/cache", "var/lib/apt", "var/lib/dpkg" } },
    { PACKAGES_PORTABLE, TOP_SYSTEM, { "opt", "usr/local", "usr/src" } },
};

/* Arranging */

static uint64_t size_of(const struct node *node)
{
    uint64_t size = S_ISREG(node->mode) ? roundup(node->size, 4 * KIB) : 0;
    for (uint32_t i = 0; S_ISDIR(node->mode) && i < node->count; i++)
        size += size_of(node->children[i]);
    return size;
}

/* The directories above the paths get no mtime, so that the part stays the same when they change.
 */
static void clear_mtime(struct node *layer, const char *name)
{
    struct node *directory = node_child(layer, name);
    if (directory)
        directory->mtime_ns = 0;
}

static struct node *arrange_packages(const struct node *tree)
{
    struct node *part = node_new(shared_part_names[SHARED_PACKAGES], S_IFDIR | 0755);
    for (size_t i = 0; i < ARRAY_LEN(shared_paths); i++) {
        const struct node *top = node_child(tree, shared_paths[i].top);
        struct node *layer = node_new(shared_paths[i].layer, S_IFDIR | 0755);
        struct node *system = node_child(part, PACKAGES_SYSTEM);
        for (const char *const *path = shared_paths[i].paths; *path; path++) {
            const struct node *directory = node_find(top, *path);
            if (!node_is_directory(directory) || directory->count == 0)
                continue;
            node_put(layer, *path, directory, top);
            if (system)
                node_put(system, *path, NULL, NULL);
        }
        if (layer->count > 0)
            node_set_child(part, layer);
    }
    clear_mtime(node_child(part, PACKAGES_SYSTEM), "usr");
    node_put(part, PACKAGES_BASE, node_child(tree, TOP_BASE), NULL);
    return part;
}

static struct node *arrange_checkpoint(const struct node *tree)
{
    struct node *part = node_new(shared_part_names[SHARED_CHECKPOINT], S_IFDIR | 0755);
    const struct node *directory = node_find(tree, CHECKPOINT_DIRECTORY);
    for (uint32_t i = 0; node_is_directory(directory) && i < directory->count; i++)
        if (streq(directory->children[i]->name, CHECKPOINT_IMAGE))
            node_set_child(part, directory->children[i]);
    return part;
}

static struct node *arrange_workspace(const struct node *tree)
{
    struct node *part = node_new(shared_part_names[SHARED_WORKSPACE], S_IFDIR | 0755);
    node_put(part, TOP_WORKSPACE, node_child(tree, TOP_WORKSPACE), NULL);
    return part;
}

struct node *sharing_arrange(const struct node *tree)
{
    struct node *shared = node_new(TOP_SHARED, S_IFDIR | 0755);
    struct node *parts[] = { arrange_packages(tree), arrange_checkpoint(tree),
                             arrange_workspace(tree) };
    for (size_t i = 0; i < ARRAY_LEN(parts); i++)
        if (size_of(parts[i]) >= MIN_SHARED_SIZE)
            node_set_child(shared, parts[i]);
    return shared;
}

/* Extracting */

static void drop_unreadable(struct node *directory)
{
    for (uint32_t i = directory->count; i-- > 0;) {
        struct node *child = directory->children[i];
        auto_fd int fd = S_ISREG(child->mode) ? node_open(child) : -1;
        if (S_ISDIR(child->mode))
            drop_unreadable(child);
        else if (S_ISREG(child->mode) && fd < 0)
            node_remove_child(directory, child->name);
    }
}

/* Adds to `original`, a directory of this sandbox's untouched system, what `layer` would hide of
 * it. A child needs those files to restore a snapshot that lacks the shared packages. */
static void find_hidden(struct node *original, int dir, const struct node *layer)
{
    for (uint32_t i = 0; i < layer->count; i++) {
        const struct node *above = layer->children[i];
        bool is_merged = S_ISDIR(above->mode) && !above->is_opaque;
        auto_fd int below =
            is_merged ? openat(dir, above->name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
                      : -1;
        struct node *hidden = below >= 0 ? node_new(above->name, S_IFDIR | 0755) : NULL;
        struct error ignored;
        if (!hidden)
            scan_tree(&(struct scan_spec){ .directory = dir, .name = above->name }, &hidden,
                      &ignored);
        if (!hidden)
            continue;
        hidden->parent = original;
        node_set_child(original, hidden);
        if (below >= 0)
            find_hidden(hidden, below, above);
    }
}

static void add_hidden(struct node *part)
{
    struct node *layer =
        node_merge(node_child(part, PACKAGES_PORTABLE), node_child(part, PACKAGES_SYSTEM));
    if (!node_is_directory(layer))
        return;
    struct node *original = node_new(".", S_IFDIR | 0755);
    original->top_directory = places_open_top(TOP_SYSTEM);
    find_hidden(original, original->top_directory, layer);
    drop_unreadable(original);
    node_put(part, PACKAGES_HIDDEN, original, NULL);
}

static void drop_unusable_layers(struct node *part, const char *own_base)
{
    const struct node *base = node_child(part, PACKAGES_BASE);
    if (!base || !S_ISLNK(base->mode) || !streq(base->target, own_base))
        node_remove_child(part, PACKAGES_SYSTEM);
    node_remove_child(part, PACKAGES_HIDDEN);
    if (!places_has_root_overlay())
        part->count = 0;
}

static int extract(enum shared_part which, const json_t *args, struct error *err)
{
    const char *name = shared_part_names[which], *last;
    struct node *part = reference_parse(json_get_string(args, name, ""), name);
    if (!part)
        return fail(err, ERR_UNAVAILABLE, SNAPSHOT_DAMAGED);
    if (fetch_tree(part, NULL, SHARED_INDEX, json_get_count(args, "limit", 0), err) < 0)
        return -1;
    if (which == SHARED_PACKAGES)
        drop_unusable_layers(part, json_get_string(args, "base", ""));
    objects_mark_used(part);
    if (node_disk_size(part) > json_get_count(args, "limit", 0))
        return fail(err, ERR_LIMIT, "The snapshot is too large to share.");

    auto_free char *path = xasprintf("/" SHARED_DRAFTS "/%s/" SHARED_INDEX, name);
    auto_fd int dir = open_parent(places_files(), path, &last);
    if (dir < 0 || index_write(dir, SHARED_INDEX, part) < 0)
        return fail(err, error_code_for_errno(errno), "Cannot extract the snapshot: %m.");
    if (which == SHARED_PACKAGES)
        add_hidden(part);

    auto_buffer struct buffer contents = { 0 };
    struct tree_writer writer = { .read_chunk = fetch_chunk, .is_layer = which == SHARED_PACKAGES };
    tree_list_chunks(part, &contents);
    return fetch_request(&contents, err) < 0 ? -1 : tree_write(&writer, dir, part, err);
}

int sharing_extract(const json_t *args, struct error *err)
{
    for (size_t i = 0; i < SHARED_PARTS; i++) {
        objects_clear();
        if (json_object_get(args, shared_part_names[i]) &&
            extract((enum shared_part)i, args, err) < 0)
            return -1;
    }
    auto_dir DIR *files = open_listing(places_files(), ".");
    if (!files || syncfs(dirfd(files)) < 0)
        return fail(err, error_code_for_errno(errno), "Cannot extract the snapshot: %m.");
    return 0;
}
