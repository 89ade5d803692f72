#include "backends/native/rootfs/image_rootfs.h"

#include <limits.h>

#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"
#include "wire/protocol.h"

#define MAX_TOP_ENTRIES 128

static const char *intern_string(struct image_rootfs *image_rootfs, const char *text)
{
    json_t *string = json_string_nocheck(text);
    json_array_append_new(image_rootfs->strings, string);
    return json_string_value(string);
}

static bool is_reserved(const char *path)
{
    static const char *const reserved[] = {
        "/dev", "/proc", "/run", "/sys", "/tmp", GUEST_WORKSPACE, GUEST_VM_DIRECTORY
    };
    for (size_t i = 0; i < ARRAY_LEN(reserved); i++)
        if (streq(path, reserved[i]))
            return true;
    return false;
}

/* An empty directory is recreated rather than mounted read-only, so that a bind mount can go
 * below it. */
static void add_top_entry(struct image_rootfs *image_rootfs, const char *root, const char *name)
{
    auto_free char *path = xasprintf("/%s", name), *source = xasprintf("%s/%s", root, name);
    auto_dir DIR *listing = open_listing(AT_FDCWD, source);
    char target[PATH_MAX] = "";
    bool is_link = readlink(source, target, sizeof target - 1) > 0;
    enum entry_kind kind = is_link                           ? ENTRY_LINK
                           : listing && !next_entry(listing) ? ENTRY_DIRECTORY
                                                             : ENTRY_HOST;
    if (!is_reserved(path))
        mount_plan_append(
            &image_rootfs->mount_plan,
            (struct mount_entry){ kind, intern_string(image_rootfs, path),
                                  intern_string(image_rootfs, is_link ? target : source), false });
}

static int plan_mounts(struct image_rootfs *image_rootfs, const char *name, struct error *err)
{
    const char *root = image_rootfs->root =
        xasprintf("%s/" IMAGE_ROOT, image_rootfs->image.directory);
    auto_dir DIR *listing = open_listing(AT_FDCWD, root);
    if (!listing)
        return fail(err, ERR_UNAVAILABLE, "Cannot read %s: %m. Import the image again.", root);
    for (struct dirent *entry; (entry = next_entry(listing));) {
        if (image_rootfs->mount_plan.count == MAX_TOP_ENTRIES)
            return fail(err, ERR_LIMIT,
                        "The image %.200s has more than %d entries in /. Use one with fewer.", name,
                        MAX_TOP_ENTRIES);
        add_top_entry(image_rootfs, root, entry->d_name);
    }
    mount_plan_append_over_image(&image_rootfs->mount_plan);
    mount_plan_append_over_image(&image_rootfs->overlay_plan);
    mount_plan_protect_python(&image_rootfs->overlay_plan, root, &image_rootfs->python);
    return 0;
}

static bool sets_any(const char *variable, char *const *others)
{
    for (; *others; others++)
        if (strncmp(variable, *others, strcspn(*others, "=") + 1) == 0)
            return true;
    return false;
}

/* Combines the image's environment variables with the host probe's, which win. The probe's first
 * variable, PATH, is left out. */
static void plan_environment(struct image_rootfs *image_rootfs, char *const *host_environment)
{
    const json_t *image_env = json_object_get(image_rootfs->image.details, "env");
    size_t host_count = 0;
    while (host_environment[host_count])
        host_count++;
    const char **next = image_rootfs->environment =
        xzalloc((json_array_size(image_env) + host_count + 1) * sizeof *next);
    for (char *const *variable = host_environment + 1; *variable; variable++)
        *next++ = *variable;
    for (size_t i = 0; i < json_array_size(image_env); i++) {
        const char *variable = json_string_value(json_array_get(image_env, i));
        if (variable && !sets_any(variable, host_environment + 1))
            *next++ = variable;
    }
}

struct image_rootfs *image_rootfs_new(char *const *host_environment, const struct launch_spec *spec,
                                      struct error *err)
{
    struct image_rootfs *image_rootfs = xzalloc(sizeof *image_rootfs);
    image_rootfs->strings = json_array();
    if (image_store_take(spec->host->image_dir, spec->image, &image_rootfs->image, err) < 0 ||
        plan_mounts(image_rootfs, spec->image, err) < 0) {
        image_rootfs_free(image_rootfs);
        return NULL;
    }
    plan_environment(image_rootfs, host_environment);
    return image_rootfs;
}

void image_rootfs_free(struct image_rootfs *image_rootfs)
{
    if (!image_rootfs)
        return;
    image_release(&image_rootfs->image);
    json_decref(image_rootfs->strings);
    free(image_rootfs->environment);
    free(image_rootfs->root);
    globfree(&image_rootfs->python);
    free(image_rootfs);
}
