/* What a sandbox's root holds, as a list that is made before the launch and carried out in order.
 * Whatever is not on it does not exist inside. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/mount.h>

#define INERT (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV)

enum entry_kind {
    ENTRY_DIRECTORY, /* unless they are optional, these three leave alone what is there already */
    ENTRY_FILE,      /* `source` is its content */
    ENTRY_LINK,      /* `source` is its target */
    ENTRY_LAYERED,   /* the host's, with changes that go to `source`; see layers.h */
    ENTRY_HOST,      /* the host's `source`, read-only */
    ENTRY_DEVICE,    /* the host's `source` */
    ENTRY_KEPT,      /* `source` in the sandbox's own folder on the host, writable */
    ENTRY_TMPFS,     /* `source` holds the mount's options, here and for the next two */
    ENTRY_DEVPTS,
    ENTRY_PROC,
    ENTRY_SEALED, /* what is there already, read-only */
    ENTRY_HIDDEN, /* an empty folder in place of what is there */
};

struct entry {
    enum entry_kind kind;
    const char *path, *source;
    bool optional; /* leaving it out only shows less, so a failure does not stop the launch */
};

#define LAYOUT_MAX_ENTRIES 256
/* The rest is room for layers, and for what one sandbox has of its own. */
#define LAYOUT_MAX_COMMON 192

struct layout {
    struct entry entries[LAYOUT_MAX_ENTRIES];
    size_t count;
};

/* The strings are borrowed. */
void layout_append(struct layout *layout, struct entry entry);

/* The strings are copied, and live as long as the program. What is offered is optional. */
void layout_add(struct layout *layout, enum entry_kind kind, const char *path, const char *source);
void layout_offer(struct layout *layout, enum entry_kind kind, const char *path,
                  const char *source);

/* Everything but interpreters from outside /usr. `guest_id` is the user that code runs as. */
void layout_add_system(struct layout *layout, unsigned guest_id);

/* What every sandbox has, but for what an image was given when it was imported. */
void layout_append_over_image(struct layout *layout);

/* Whether the host's path is in every sandbox anyway. */
bool layout_is_system(const char *path);

/* Whether the path has a meaning of its own inside, so that nothing of the host's can go there. */
bool layout_is_reserved(const char *path);
