#include "archive/system_layers.h"

#include "base/memory.h"
#include "os/fd.h"

#define SET_ASIDE "logs/old-system"

const struct system_layer system_layers[LAYER_COUNT] = {
    { "/usr", "usr", true, LAYER_SET_ASIDE },
    { "/etc/alternatives", "alternatives", true, LAYER_DELETED },
    { SERVICE_DATA, SERVICE_DATA_LAYER, false, LAYER_KEPT },
    { PACKAGE_DATABASE, "dpkg", true, LAYER_SET_ASIDE },
    { "/etc/ssl/certs", "certificates", false, LAYER_KEPT },
    { "/etc/fonts", "fonts", false, LAYER_KEPT },
    { "/var/cache/fontconfig", "font-cache", false, LAYER_DELETED },
};

const char *const shared_part_names[SHARED_PARTS] = { "packages", "checkpoint", "workspace" };

char *set_aside_path(int files)
{
    char *path = xstrdup(SET_ASIDE);
    for (unsigned i = 2; faccessat(files, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0; i++) {
        free(path);
        path = xasprintf(SET_ASIDE "-%u", i);
    }
    return path;
}
