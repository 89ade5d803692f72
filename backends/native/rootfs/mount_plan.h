/* Lists what a sandbox's root file system contains. The server builds the list, and the child
 * creates its entries in order. Anything that is not listed does not exist in the sandbox. */
#pragma once

#include <glob.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/mount.h>

/* Every mount of host files has these attributes, except that a device needs the first alone. */
#define NOSUID_NODEV (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV)

enum entry_kind {
    ENTRY_DIRECTORY, /* these three keep what exists, except that an optional file replaces it */
    ENTRY_FILE,      /* `source` is its content */
    ENTRY_LINK,      /* `source` is its target */
    ENTRY_OVERLAY,   /* the host's directory, with changes stored in `source`; see overlay.h */
    ENTRY_HOST,      /* the host's `source`, read-only */
    ENTRY_DEVICE,    /* the host's `source` */
    ENTRY_VOLUME,    /* `source` in the sandbox's directory on the host, writable */
    ENTRY_TMPFS,     /* `source` holds the mount's options, here and for the next three */
    ENTRY_SEALED,    /* a tmpfs that becomes read-only once the root is complete */
    ENTRY_DEVPTS,
    ENTRY_PROC,
    ENTRY_READ_ONLY, /* remounts the existing path read-only */
    ENTRY_COVER,     /* covers the existing file with the sandbox's file `source`, read-only */
    ENTRY_HIDDEN,    /* covers the existing path with an empty directory */
};

struct mount_entry {
    enum entry_kind kind;
    const char *path, *source;
    bool optional; /* omitting it only exposes less, so a failure does not stop the launch */
};

#define MOUNT_PLAN_MAX_ENTRIES 1024
/* Optional entries stop here, to leave space for overlays and per-sandbox entries. */
#define MOUNT_PLAN_MAX_COMMON 960

struct mount_plan {
    struct mount_entry entries[MOUNT_PLAN_MAX_ENTRIES];
    size_t count;
};

/* Borrows the entry's strings. */
void mount_plan_append(struct mount_plan *plan, struct mount_entry entry);

/* These copy the strings, which are never freed. */
void mount_plan_add(struct mount_plan *plan, enum entry_kind kind, const char *path,
                    const char *source);
void mount_plan_add_optional(struct mount_plan *plan, enum entry_kind kind, const char *path,
                             const char *source);

/* Returns the first entry with this path, or NULL. */
const struct mount_entry *mount_plan_find(const struct mount_plan *plan, const char *path);

static inline bool mount_entry_is_mount(const struct mount_entry *entry)
{
    return entry->kind != ENTRY_FILE && entry->kind != ENTRY_LINK && entry->kind != ENTRY_DIRECTORY;
}

/* Whether the path is on the root's own file system, as /etc/hosts is, and not below a mount that
 * the sandbox creates for itself, as /dev/null is. */
bool mount_plan_is_on_root(const struct mount_plan *plan, const char *path);

/* pip installs to the home directory, which snapshots cover, only if it cannot write to these. */
#define SYSTEM_PYTHON_DIRECTORIES "/usr/local/lib/python3*"

/* Makes those directories read-only. `root` is the host path of the tree that has them. The plan
 * borrows the paths from `found`. */
void mount_plan_protect_python(struct mount_plan *plan, const char *root, glob_t *found);

/* Adds everything except interpreters outside /usr. `guest_id` is the uid that code runs as. */
void mount_plan_add_system(struct mount_plan *plan, unsigned guest_id);

/* Adds the standard entries, except those in /etc and /var that an image gets when it is
 * imported. */
void mount_plan_append_over_image(struct mount_plan *plan);

/* Whether the host path is in a system directory, which every sandbox without an image mounts. */
bool mount_plan_is_system(const char *path);

/* Whether the sandbox uses the path itself, so that nothing from the host may be mounted there. */
bool mount_plan_is_reserved(const char *path);
