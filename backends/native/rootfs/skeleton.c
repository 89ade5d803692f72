#include "backends/native/rootfs/skeleton.h"

#include <fnmatch.h>

#include "backends/native/rootfs/layers.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

#define MAX_DEPTH 64
#define MAX_DATABASE_FILE (256 * MIB)

struct walk {
    const struct mount_plan *plan;
    bool shifted;
    struct view_builder *builder;
};

static bool is_hidden(const struct mount_plan *plan, const char *path)
{
    const struct mount_entry *entry = mount_plan_find(plan, path);
    return entry && (entry->kind == ENTRY_HIDDEN || entry->kind == ENTRY_DEVICE);
}

/* dpkg links and locks the files of its database, apart from the many in info/. */
static bool needs_copy(const char *path)
{
    return path_is_within(path, PACKAGE_DATABASE) &&
           !path_is_within(path, PACKAGE_DATABASE "/info");
}

/* A private file, such as a lock, becomes an empty one. */
static void add_copy(const struct walk *walk, const char *path)
{
    auto_buffer struct buffer content = { 0 };
    struct stat status;
    if (lstat(path, &status) == 0 && status.st_mode & S_IROTH &&
        read_file_at(AT_FDCWD, path, MAX_DATABASE_FILE, &content) < 0)
        view_note_result(walk->builder, -1);
    view_add_file(walk->builder, path, buffer_text(&content), content.length, 0644);
}

static bool can_list(const struct walk *walk, DIR *listing)
{
    struct stat status;
    if (!listing || !walk->shifted)
        return listing;
    return fstat(dirfd(listing), &status) == 0 && status.st_mode & S_IROTH &&
           status.st_mode & S_IXOTH;
}

static void add_whiteout(const struct walk *walk, int parent, const char *name)
{
    view_note_result(walk->builder, mknodat(parent, name, S_IFCHR, 0));
}

/* A directory that code cannot list is left out, so that a package can create its own there. */
static void add_directory(const struct walk *walk, int parent, const char *path, unsigned depth)
{
    const char *name = basename(path);
    auto_dir DIR *listing = open_listing(AT_FDCWD, path);
    if (!listing && errno != EACCES && errno != ENOENT)
        view_note_result(walk->builder, -1);
    if (!can_list(walk, listing)) {
        add_whiteout(walk, parent, name);
        return;
    }
    view_note_result(walk->builder, mkdirat(parent, name, 0755));
    auto_fd int copy = openat(parent, name, O_PATH | O_DIRECTORY | O_CLOEXEC);
    view_note_result(walk->builder, copy);

    for (struct dirent *entry; !walk->builder->error && (entry = next_entry(listing));) {
        auto_free char *child = xasprintf("%s/%s", path, entry->d_name);
        struct stat status = { .st_mode = DTTOIF((mode_t)entry->d_type) };
        if (entry->d_type == DT_UNKNOWN)
            lstat(child, &status);
        if (S_ISDIR(status.st_mode) && depth < MAX_DEPTH && !is_hidden(walk->plan, child))
            add_directory(walk, copy, child, depth + 1);
        else if (S_ISREG(status.st_mode) && needs_copy(child))
            add_copy(walk, child);
    }
    if (fnmatch(SYSTEM_PYTHON_DIRECTORIES, path, 0) == 0)
        view_note_result(walk->builder, fchmodat(parent, name, 0555, 0));
}

static void hide_below(const struct walk *walk, const char *directory)
{
    const struct mount_plan *plan = walk->plan;
    for (const struct mount_entry *entry = plan->entries; entry < plan->entries + plan->count;
         entry++) {
        const char *name;
        if (!path_is_within(entry->path, directory) || !is_hidden(plan, entry->path))
            continue;
        auto_fd int parent = open_parent(walk->builder->root, entry->path, &name);
        if (parent >= 0 || errno != ENOTDIR) /* or else a parent is hidden already */
            add_whiteout(walk, parent, name);
    }
}

static void build(struct view_builder *builder, const void *ctx)
{
    struct walk walk = *(const struct walk *)ctx;
    walk.builder = builder;
    for (const struct system_layer *layer = system_layers; layer < system_layers + LAYER_COUNT;
         layer++) {
        const char *name;
        if (!layer_is_read_only(layer, walk.plan))
            continue;
        auto_fd int parent = open_parent(builder->root, layer->path, &name);
        add_directory(&walk, parent, layer->path, 0);
        hide_below(&walk, layer->path);
    }
}

int skeleton_open(struct view *view, const char *state_dir, const struct mount_plan *plan,
                  bool shifted)
{
    uint64_t variant = 0;
    for (const struct system_layer *layer = system_layers; layer < system_layers + LAYER_COUNT;
         layer++)
        variant = view_stamp_number(variant + 1, layer_is_read_only(layer, plan));
    for (size_t i = 0; i < plan->count; i++)
        if (plan->entries[i].kind == ENTRY_HIDDEN || plan->entries[i].kind == ENTRY_DEVICE)
            variant = view_stamp_text(variant, plan->entries[i].path);

    auto_free char *stamp = layers_host_stamp();
    struct walk walk = { plan, shifted, NULL };
    struct view_spec spec = {
        "skeleton", view_stamp_text(0, stamp), variant, shifted, build, &walk
    };
    return view_open(view, state_dir, &spec);
}
