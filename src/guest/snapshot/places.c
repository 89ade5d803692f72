#include "guest/snapshot/places.h"

#include <linux/magic.h>
#include <stdio.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>

#include "base/memory.h"
#include "base/text.h"
#include "guest/core/config.h"
#include "os/fd.h"
#include "wire/protocol.h"

#define DIRECTORY_FLAGS (O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

const char *const sandbox_directories[] = { TOP_WORKSPACE, TOP_HOME, TOP_TMP, TOP_LOGS, NULL };

static struct {
    int files;
    bool has_root_overlay, has_home_overlay, has_overlay[LAYER_COUNT];
} places;

static bool is_overlay_mount(const char *path)
{
    struct statfs status;
    return statfs(path, &status) == 0 && status.f_type == OVERLAYFS_SUPER_MAGIC &&
           (streq(path, "/") || is_mount_point(AT_FDCWD, path)) && !(status.f_flags & ST_RDONLY);
}

static bool has_upper(const char *layer_name)
{
    auto_free char *upper = xasprintf("%s" UPPER_SUFFIX, layer_name);
    return faccessat(places.files, upper, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

void places_init(int files)
{
    places.files = files;
    places.has_root_overlay = has_upper(ROOT_LAYER) && is_overlay_mount("/");
    for (size_t i = 0; i < LAYER_COUNT; i++)
        places.has_overlay[i] =
            has_upper(system_layers[i].name) && is_overlay_mount(system_layers[i].path);
    auto_fd int packages = places_open_shared(SHARED_PACKAGES);
    places.has_home_overlay = packages >= 0 && faccessat(packages, PACKAGES_HOME, F_OK, 0) == 0 &&
                              is_overlay_mount(GUEST_HOME);
}

int places_files(void)
{
    return places.files;
}

/* Code could put a directory of its own there, but not a mount. */
int places_open_shared(enum shared_part part)
{
    auto_free char *path = xasprintf(GUEST_SHARED "/%s", shared_part_names[part]);
    return is_mount_point(AT_FDCWD, path) ? open_without_links(path, O_PATH | O_DIRECTORY) : -1;
}

bool places_has_root_overlay(void)
{
    return places.has_root_overlay;
}

bool places_has_home_overlay(void)
{
    return places.has_home_overlay;
}

bool places_has_overlay(const struct system_layer *layer)
{
    return places.has_overlay[layer - system_layers];
}

char *places_stored_path(const char *path)
{
    if (path_is_within(path, guest.workspace))
        return xasprintf(TOP_WORKSPACE "%s", path + strlen(guest.workspace));
    if (path_is_within(path, GUEST_HOME))
        return xasprintf(TOP_HOME "%s", path + strlen(GUEST_HOME));
    if (guest.start_directory && path_is_within(path, GUEST_USER_HOME))
        return xasprintf(TOP_HOME "%s", path + strlen(GUEST_USER_HOME));
    return places.has_root_overlay && *path == '/' ? xasprintf(TOP_SYSTEM "%s", path) : NULL;
}

int places_open_top(const char *top)
{
    if (streq(top, TOP_SYSTEM))
        return open("/", DIRECTORY_FLAGS);
    if (streq(top, TOP_HOME) && places.has_home_overlay)
        return open_without_links(GUEST_HOME, O_PATH | O_DIRECTORY);
    return openat(places.files, top, DIRECTORY_FLAGS);
}

/* Probes with a rename of a missing file, because the kernel reports EXDEV before ENOENT. */
bool places_is_separate_mount(int dir)
{
    return renameat(places.files, "absent", dir, "absent") < 0 && errno == EXDEV;
}

static bool is_in_home(int dir, const char *name, const char *path)
{
    return !is_mount_point(dir, name);
}

static bool is_in_system(int dir, const char *name, const char *path)
{
    for (const struct system_layer *layer = system_layers; layer < system_layers + LAYER_COUNT;
         layer++)
        if (places_has_overlay(layer) && streq(path, layer->path))
            return true;
    return !is_mount_point(dir, name);
}

may_enter_fn *places_mount_filter(const char *top)
{
    if (streq(top, TOP_SYSTEM))
        return is_in_system;
    return streq(top, TOP_HOME) && places.has_home_overlay ? is_in_home : NULL;
}

/* Takes `top`. `path` starts with a slash. */
static int walk(int top, const char *path, may_enter_fn *may_enter, const char **name)
{
    auto_fd int dir = top;
    auto_free char *copy = xstrdup(path);
    char *part = copy + 1;
    for (char *slash; dir >= 0 && (slash = strchr(part, '/')); part = slash + 1) {
        auto_fd int above = take_fd(&dir);
        *slash = '\0';
        if (!may_enter || may_enter(above, part, copy))
            dir = openat(above, part, DIRECTORY_FLAGS);
        else
            errno = EXDEV;
        *slash = '/';
    }
    *name = path + (part - copy);
    return take_fd(&dir);
}

int places_open_parent(const char *stored, const char **name)
{
    const char *path = strchr(stored, '/');
    errno = EINVAL;
    if (!path)
        return -1;
    auto_free char *top = xstrndup(stored, (size_t)(path - stored));
    return walk(places_open_top(top), path, places_mount_filter(top), name);
}

int places_open_upper_parent(const char *stored, const char **name)
{
    const char *path = strchrnul(stored, '/'), *layer_name = ROOT_LAYER;
    if (starts_with(stored, TOP_HOME "/"))
        return walk(openat(places.files, TOP_HOME, DIRECTORY_FLAGS), path, NULL, name);
    size_t skipped = 0;
    for (const struct system_layer *layer = system_layers; layer < system_layers + LAYER_COUNT;
         layer++) {
        if (places_has_overlay(layer) && path_is_within(path, layer->path) &&
            !streq(path, layer->path)) {
            layer_name = layer->name;
            skipped = strlen(layer->path);
        }
    }
    auto_free char *upper = xasprintf("%s" UPPER_SUFFIX, layer_name);
    return walk(openat(places.files, upper, DIRECTORY_FLAGS), path + skipped, NULL, name);
}
