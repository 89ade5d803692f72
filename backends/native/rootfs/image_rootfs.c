#include "backends/native/rootfs/image_rootfs.h"

#include <limits.h>

#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"
#include "wire/protocol.h"

#define MAX_TOP_ENTRIES 128

static const char *keep(struct imaged *imaged, const char *text)
{
    json_t *string = json_string_nocheck(text);
    json_array_append_new(imaged->strings, string);
    return json_string_value(string);
}

static bool is_sandboxs_own(const char *path)
{
    static const char *const own[] = { "/dev",          "/proc",           "/run", "/sys", "/tmp",
                                       GUEST_WORKSPACE, GUEST_VM_DIRECTORY };
    for (size_t i = 0; i < ARRAY_LEN(own); i++)
        if (streq(path, own[i]))
            return true;
    return false;
}

/* An empty folder is made anew, so that a host folder can be mounted below it. */
static void add_top_entry(struct imaged *imaged, const char *root, const char *name)
{
    auto_free char *path = xasprintf("/%s", name), *source = xasprintf("%s/%s", root, name);
    auto_dir DIR *listing = open_listing(AT_FDCWD, source);
    char target[PATH_MAX] = "";
    bool is_link = readlink(source, target, sizeof target - 1) > 0;
    enum entry_kind kind = is_link                           ? ENTRY_LINK
                           : listing && !next_entry(listing) ? ENTRY_DIRECTORY
                                                             : ENTRY_HOST;
    if (!is_sandboxs_own(path))
        layout_append(&imaged->layout,
                      (struct entry){ kind, keep(imaged, path),
                                      keep(imaged, is_link ? target : source), false });
}

static int plan_layout(struct imaged *imaged, const char *name, struct error *err)
{
    auto_free char *root = xasprintf("%s/" IMAGE_ROOT, imaged->image.directory);
    auto_dir DIR *listing = open_listing(AT_FDCWD, root);
    if (!listing)
        return fail(err, ERR_UNAVAILABLE, "Cannot read %s: %m. Import the image again.", root);
    for (struct dirent *entry; (entry = next_entry(listing));) {
        if (imaged->layout.count == MAX_TOP_ENTRIES)
            return fail(err, ERR_LIMIT,
                        "The image %.200s has more than %d entries in /. Use one with fewer.", name,
                        MAX_TOP_ENTRIES);
        add_top_entry(imaged, root, entry->d_name);
    }
    layout_append_over_image(&imaged->layout);
    return 0;
}

static bool sets_any(const char *variable, char *const *others)
{
    for (; *others; others++)
        if (strncmp(variable, *others, strcspn(*others, "=") + 1) == 0)
            return true;
    return false;
}

/* Of the host's, all but PATH, which is the first. */
static void plan_environment(struct imaged *imaged, char *const *host_environment)
{
    const json_t *own = json_object_get(imaged->image.details, "env");
    size_t host_count = 0;
    while (host_environment[host_count])
        host_count++;
    const char **next = imaged->environment =
        xzalloc((json_array_size(own) + host_count + 1) * sizeof *next);
    for (char *const *variable = host_environment + 1; *variable; variable++)
        *next++ = *variable;
    for (size_t i = 0; i < json_array_size(own); i++) {
        const char *variable = json_string_value(json_array_get(own, i));
        if (variable && !sets_any(variable, host_environment + 1))
            *next++ = variable;
    }
}

struct imaged *imaged_new(char *const *host_environment, const struct launch_spec *spec,
                          struct error *err)
{
    struct imaged *imaged = xzalloc(sizeof *imaged);
    imaged->strings = json_array();
    if (image_store_take(spec->host->image_dir, spec->image, &imaged->image, err) < 0 ||
        plan_layout(imaged, spec->image, err) < 0) {
        imaged_free(imaged);
        return NULL;
    }
    plan_environment(imaged, host_environment);
    return imaged;
}

void imaged_free(struct imaged *imaged)
{
    if (!imaged)
        return;
    image_release(&imaged->image);
    json_decref(imaged->strings);
    free(imaged->environment);
    free(imaged);
}
