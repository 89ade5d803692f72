#include "archive/system_layers.h"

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
