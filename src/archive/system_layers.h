/* The overlays that make up a native sandbox's system (backends/native/rootfs/layers.h), and the
 * read-only directories that the children of one snapshot share. The backend mounts them, and the
 * guest agent reads them for snapshots. */
#pragma once

#include <stdbool.h>

#define SERVICE_DATA "/var/lib"
#define PACKAGE_DATABASE "/var/lib/dpkg"
#define LIBRARY_CACHE "/etc/ld.so.cache"

/* Appended to a layer's name to name its upper and work directories. */
#define UPPER_SUFFIX ".changes"
#define WORK_SUFFIX ".work"
#define ROOT_LAYER "root"
#define SERVICE_DATA_LAYER "var-lib"

#define OPAQUE_ATTRIBUTE "user.overlay.opaque"

/* A directory comes before those below it. */
#define LAYER_COUNT 7
extern const struct system_layer {
    const char *path, *name;
    bool is_eager;
    enum {
        LAYER_KEPT,
        LAYER_SET_ASIDE,
        LAYER_DELETED, /* it holds nothing that installing a package would not make again */
    } when_stale;
} system_layers[LAYER_COUNT];

/* An unused path below `files`, for changes that no longer fit the base system. The caller frees
 * it.
 */
char *set_aside_path(int files);

/* The parts of a snapshot that children can share. */
enum shared_part {
    SHARED_PACKAGES,
    SHARED_CHECKPOINT, /* Python's memory image */
    SHARED_WORKSPACE,  /* only as a source of reflinks */
    SHARED_PARTS,
};
extern const char *const shared_part_names[SHARED_PARTS];

/* What SHARED_PACKAGES may contain. The first three are lower layers. */
#define PACKAGES_HOME "home"
#define PACKAGES_PORTABLE "portable" /* those parts of the system that fit any base system */
#define PACKAGES_SYSTEM "system"     /* used only on the base system that the next one names */
#define PACKAGES_BASE "base"         /* a symlink */
#define PACKAGES_HIDDEN "hidden"     /* copies of the base system's files that the layers hide */
