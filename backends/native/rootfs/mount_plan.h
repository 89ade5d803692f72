/* What a sandbox's root holds, as a list that is made before the launch and carried out in order.
 * Whatever is not on it does not exist inside. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/mount.h>

#define NOSUID_NODEV (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV)

enum entry_kind {
    ENTRY_DIRECTORY, /* unless they are optional, these three leave alone what is there already */
    ENTRY_FILE,      /* `source` is its content */
    ENTRY_LINK,      /* `source` is its target */
    ENTRY_OVERLAY,   /* the host's, with changes that go to `source`; see layers.h */
    ENTRY_HOST,      /* the host's `source`, read-only */
    ENTRY_DEVICE,    /* the host's `source` */
    ENTRY_VOLUME,    /* `source` in the sandbox's own folder on the host, writable */
    ENTRY_TMPFS,     /* `source` holds the mount's options, here and for the next two */
    ENTRY_DEVPTS,
    ENTRY_PROC,
    ENTRY_READ_ONLY, /* what is there already, read-only */
    ENTRY_HIDDEN,    /* an empty folder in place of what is there */
};

struct mount_entry {
    enum entry_kind kind;
    const char *path, *source;
    bool optional; /* leaving it out only shows less, so a failure does not stop the launch */
};

#define MOUNT_PLAN_MAX_ENTRIES 256
/* The rest is room for layers, and for what one sandbox has of its own. */
#define MOUNT_PLAN_MAX_COMMON 192

struct mount_plan {
    struct mount_entry entries[MOUNT_PLAN_MAX_ENTRIES];
    size_t count;
};

/* The strings are borrowed. */
void mount_plan_append(struct mount_plan *plan, struct mount_entry entry);

/* The strings are copied, and live as long as the program. What is offered is optional. */
void mount_plan_add(struct mount_plan *plan, enum entry_kind kind, const char *path,
                    const char *source);
void mount_plan_add_optional(struct mount_plan *plan, enum entry_kind kind, const char *path,
                             const char *source);

/* Everything but interpreters from outside /usr. `guest_id` is the user that code runs as. */
void mount_plan_add_system(struct mount_plan *plan, unsigned guest_id);

/* What every sandbox has, but for what an image was given when it was imported. */
void mount_plan_append_over_image(struct mount_plan *plan);

/* Whether the host's path is in every sandbox anyway. */
bool mount_plan_is_system(const char *path);

/* Whether the path has a meaning of its own inside, so that nothing of the host's can go there. */
bool mount_plan_is_reserved(const char *path);
