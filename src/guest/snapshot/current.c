#include "guest/snapshot/current.h"

#include <sys/file.h>

#include "base/text.h"
#include "guest/net/egress/net_config.h"
#include "guest/snapshot/places.h"
#include "guest/system/mirror.h"
#include "guest/system/system.h"
#include "guest/tree/index.h"
#include "guest/tree/scan.h"
#include "os/fd.h"

/* It is in `files`, since code that could forge it could hide changes from a restore. A container
 * or a machine may not keep that directory across a stop, so its logs get a copy with only the
 * objects.
 */
#define INDEX "snapshot-1.index"

static int lock = -1;

static int open_logs(void)
{
    return places_open_top(TOP_LOGS);
}

/* The lock is on a directory that code cannot reach, or a frozen process could hold it. */
void current_begin(struct current *current)
{
    lock = openat(places_files(), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    flock(lock, LOCK_EX);
    current->index = index_read(places_files(), INDEX);
    auto_fd int logs = system_is_mirrored() && current->index->count == 0 ? open_logs() : -1;
    index_read(logs, INDEX);
}

void current_end(const struct current *current)
{
    auto_fd int logs = system_is_mirrored() && current->tree ? open_logs() : -1;
    index_write(logs, INDEX, node_copy_empty(current->index));
    if (current->tree)
        index_write(places_files(), INDEX, current->index);
    closep(&lock);
}

static void mark_shared(struct node *node)
{
    node->is_shared = true;
    for (uint32_t i = 0; S_ISDIR(node->mode) && i < node->count; i++)
        mark_shared(node->children[i]);
}

struct node *current_read_shared(int part)
{
    if (part < 0)
        return NULL;
    struct node *tree = index_read(part, SHARED_INDEX);
    tree->name = ".";
    tree->top_directory = part;
    return tree;
}

/* `path` is relative to `files`. Its last component is its key in the index. */
static int scan(struct current *current, const char *path, struct scan_spec spec,
                struct node **tree, struct error *err)
{
    spec.name = path;
    spec.directory = strchr(path, '/') ? places_open_parent(path, &spec.name) : places_files();
    spec.earlier = node_child(current->index, spec.name);
    spec.depth = current->is_for_restore ? DEPTH_TRUNCATED : DEPTH_CHECKED;
    if (scan_tree(&spec, tree, err) < 0)
        return -1;
    if (*tree)
        node_set_child(current->index, *tree);
    else
        node_remove_child(current->index, spec.name);
    return 0;
}

static int add_plain(struct current *current, struct node *top, const char *path, struct error *err)
{
    struct node *tree;
    if (scan(current, path, (struct scan_spec){ 0 }, &tree, err) < 0)
        return -1;
    node_put(top, path, tree, NULL);
    return 0;
}

static int add_home(struct current *current, struct node *top, struct node *shared,
                    struct error *err)
{
    struct node *home;
    if (!places_has_home_overlay())
        return add_plain(current, top, TOP_HOME, err);
    current->shared_home = node_child(shared, PACKAGES_HOME);
    if (scan(current, TOP_HOME, (struct scan_spec){ .is_layer = true }, &home, err) < 0)
        return -1;
    node_put(top, TOP_HOME, node_flatten(node_merge(current->shared_home, home)), NULL);
    return 0;
}

static int scan_layer(struct current *current, const char *name, struct node **tree,
                      struct error *err)
{
    auto_free char *upper = xasprintf("%s" UPPER_SUFFIX, name);
    return scan(current, upper, (struct scan_spec){ .is_layer = true }, tree, err);
}

/* Importing the base system's Python modules as root writes their bytecode, which is no change
 * worth restoring. Returns NULL if the directory has nothing else. */
static struct node *without_stray_bytecode(struct node *directory)
{
    if (streq(directory->name, "__pycache__"))
        return NULL;
    for (uint32_t i = 0; i < directory->count; i++)
        if (!S_ISDIR(directory->children[i]->mode))
            return directory;
    struct node *rest = node_copy_empty(directory);
    for (uint32_t i = 0; i < directory->count; i++) {
        struct node *child = without_stray_bytecode(directory->children[i]);
        if (child)
            node_set_child(rest, child);
    }
    return rest->count > 0 || directory->count == 0 || directory->is_opaque ? rest : NULL;
}

static int scan_overlays(struct current *current, struct node **system, struct error *err)
{
    if (scan_layer(current, ROOT_LAYER, system, err) < 0)
        return -1;
    *system = *system ? node_copy(*system, TOP_SYSTEM) : NULL;
    for (const struct system_layer *layer = system_layers;
         *system && layer < system_layers + LAYER_COUNT; layer++) {
        struct node *upper;
        if (scan_layer(current, layer->name, &upper, err) < 0)
            return -1;
        if (node_is_directory(upper) && upper->count > 0)
            node_put(*system, layer->path + 1, upper, NULL);
    }
    return 0;
}

static struct node *shared_system_of(const struct current *current, struct node *shared)
{
    const struct node *base = node_child(shared, PACKAGES_BASE);
    bool fits = base && S_ISLNK(base->mode) && streq(base->target, current->base);
    if (!places_has_root_overlay())
        return NULL;
    return node_merge(node_child(shared, PACKAGES_PORTABLE),
                      fits ? node_child(shared, PACKAGES_SYSTEM) : NULL);
}

/* Each start writes the server's settings anew, so they are no part of a snapshot. */
static void leave_out_settings(struct node *system)
{
    const json_t *paths = net_config_system_files();
    for (size_t i = 0; i < json_array_size(paths); i++)
        node_put(system, json_string_value(json_array_get(paths, i)) + 1, NULL, NULL);
}

static int add_system(struct current *current, struct node *top, struct node *shared,
                      struct error *err)
{
    struct node *own;
    struct scan_spec mirror = { .whiteout = MIRROR_DELETED };
    if ((system_is_mirrored() ? scan(current, SYSTEM_MIRROR, mirror, &own, err)
                              : scan_overlays(current, &own, err)) < 0)
        return -1;
    if (system_is_mirrored() && add_plain(current, top, SYSTEM_LISTINGS, err) < 0)
        return -1;
    current->shared_system = shared_system_of(current, shared);
    struct node *system = node_merge(current->shared_system, own);
    system = node_is_directory(system) ? node_copy(system, TOP_SYSTEM)
                                       : node_new(TOP_SYSTEM, S_IFDIR | 0755);
    leave_out_settings(system);
    struct node *libraries = node_find(system, "usr/lib");
    if (node_is_directory(libraries))
        node_put(system, "usr/lib", without_stray_bytecode(libraries), NULL);
    node_set_child(top, system);
    node_set_child(top, node_new_symlink(TOP_BASE, current->base));
    return 0;
}

int current_scan(struct current *current, struct error *err)
{
    struct node *top = node_new("snapshot", S_IFDIR | 0755);
    struct node *shared = current_read_shared(places_open_shared(SHARED_PACKAGES));
    if (shared)
        mark_shared(shared);
    system_save_now(places_files());
    node_set_child(top, node_new(TOP_LOGS, S_IFDIR | 0755));
    if (add_plain(current, top, TOP_WORKSPACE, err) < 0 ||
        add_home(current, top, shared, err) < 0 ||
        (current->has_tmp && add_plain(current, top, TOP_TMP, err) < 0) ||
        add_plain(current, top, CHECKPOINT_DIRECTORY, err) < 0 ||
        add_plain(current, top, PACKAGE_LIST, err) < 0 || add_system(current, top, shared, err) < 0)
        return -1;
    for (uint32_t i = 0; i < top->count; i++)
        scan_link_groups(top->children[i]);
    current->tree = top;
    return 0;
}
