#include "guest/snapshot/other_system.h"

#include "base/text.h"
#include "guest/snapshot/compare.h"
#include "guest/snapshot/places.h"
#include "guest/system/system.h"
#include "os/fd.h"
#include "wire/protocol.h"

/* Installed packages work only on the system that they were installed on. */
static const char *const package_paths[] = {
    "usr",
    "bin",
    "sbin",
    "lib",
    "lib32",
    "lib64",
    "libx32",
    "var/cache",
    "var/lib/apt",
    "var/lib/dpkg",
    "etc/alternatives",
    "etc/ld.so.cache",
};

/* Packages leave these to the user. */
static const char *const portable_paths[] = { "usr/local", "usr/src" };

/* These hold after an upgrade of the host's packages, but could break another distribution. */
static const char *const distribution_paths[] = {
    "etc/apt",    "etc/dpkg",    "etc/group",       "etc/gshadow",       "etc/hostname",
    "etc/hosts",  "etc/mtab",    "etc/pam.d",       "etc/nsswitch.conf", "etc/os-release",
    "etc/passwd", "etc/profile", "etc/resolv.conf", "etc/shadow",        "etc/ssl",
};

static void move_paths(struct node *from, struct node *to, const char *const *paths, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const struct node *node = node_find(from, paths[i]);
        if (node)
            node_put(to, paths[i], node, from);
        node_put(from, paths[i], NULL, NULL);
    }
}

static bool has_files(const struct node *node)
{
    for (uint32_t i = 0; node_is_directory(node) && i < node->count; i++)
        if (has_files(node->children[i]))
            return true;
    return node && !S_ISDIR(node->mode);
}

static void set_packages_aside(struct node *system, struct node *aside, bool is_same_host)
{
    move_paths(system, aside, package_paths, ARRAY_LEN(package_paths));
    move_paths(aside, system, portable_paths, ARRAY_LEN(portable_paths));
    if (!is_same_host)
        move_paths(system, aside, distribution_paths, ARRAY_LEN(distribution_paths));
}

/* Returns what is left for the system. */
static struct node *set_read_only_aside(struct node *system, struct node **aside)
{
    if (!system_is_mirrored() && !places_has_root_overlay()) {
        *aside = node_merge(*aside, system);
        return NULL;
    }
    struct node *read_only = node_copy_empty(system);
    for (const struct system_layer *layer = system_layers; layer < system_layers + LAYER_COUNT;
         layer++)
        if (!system_is_mirrored() && !places_has_overlay(layer) &&
            has_files(node_find(system, layer->path + 1)) && is_mount_point(AT_FDCWD, layer->path))
            move_paths(system, read_only, &(const char *){ layer->path + 1 }, 1);
    *aside = node_merge(*aside, read_only);
    return system;
}

/* A container's own files cannot be brought back once they are replaced. So only the mirror is
 * restored, and a start of the sandbox applies it. */
static bool use_mirror(struct current *current, struct node *wanted, struct node *system)
{
    struct node *old = node_child(current->tree, TOP_SYSTEM);
    if (old->count + system->count == 0 ||
        compare_trees(old, node_merge(system, node_copy_empty(old)), false))
        return false;
    node_put(current->tree, SYSTEM_MIRROR, old, NULL);
    node_put(wanted, SYSTEM_MIRROR, system, NULL);
    node_put(wanted, SYSTEM_MIRROR_REPLACED, node_new_symlink("replaced", current->base), NULL);
    return true;
}

struct system_fit other_system_fit(struct current *current, struct node *wanted)
{
    const struct node *base = node_child(wanted, TOP_BASE);
    struct node *system = node_child(wanted, TOP_SYSTEM);
    struct system_fit fit = { 0 };
    if (!base || !S_ISLNK(base->mode) || !node_is_directory(system)) {
        node_remove_child(wanted, TOP_SYSTEM);
        return fit;
    }
    system = node_copy(system, TOP_SYSTEM);
    struct node *aside = node_copy_empty(system);
    fit.is_other_base = !streq(base->target, current->base);
    if (fit.is_other_base)
        set_packages_aside(system, aside,
                           starts_with(base->target, HOST_BASE_PREFIX) &&
                               starts_with(current->base, HOST_BASE_PREFIX));
    system = set_read_only_aside(system, &aside);

    aside = node_flatten(aside);
    if ((fit.has_set_aside = has_files(aside))) {
        /* As a file, whatever an earlier restore left there is removed first. */
        node_put(current->tree, TOP_LOGS "/" GUEST_SET_ASIDE_SYSTEM, node_new("old", S_IFREG),
                 NULL);
        node_put(wanted, TOP_LOGS "/" GUEST_SET_ASIDE_SYSTEM, aside, NULL);
    }
    if (system && system_is_mirrored()) {
        if (fit.is_other_base && !has_files(system))
            system = node_copy_empty(system);
        fit.has_new_mirror = use_mirror(current, wanted, system);
        system = NULL;
    }
    node_put(wanted, TOP_SYSTEM, system, NULL);
    return fit;
}
