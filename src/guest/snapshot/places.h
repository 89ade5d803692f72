/* Where the parts of a snapshot are in a sandbox. A snapshot's tree has these at its top:
 *
 *   workspace, home, tmp   whole directories; only a fork has tmp
 *   logs                   the few files there that describe the sandbox's state
 *   system                 the changes to the base system, as one overlay layer on /
 *   base                   a symlink that names the base system
 *   shared                 some of the above again, arranged for sharing (archive/system_layers.h)
 *
 * A "stored path" starts with one of the first five. Most are reached through the sandbox's `files`
 * directory, where nothing is mounted. An overlay can only be changed through its mount, though. */
#pragma once

#include <stdbool.h>

#include "archive/system_layers.h"

#define TOP_WORKSPACE "workspace"
#define TOP_HOME "home"
#define TOP_TMP "tmp"
#define TOP_LOGS "logs"
#define TOP_SYSTEM "system"
#define TOP_BASE "base"
#define TOP_SHARED "shared"

/* The directories in `files` that code sees, ending with NULL. */
extern const char *const sandbox_directories[];

void places_init(int files);
int places_files(void);

/* Opens a shared part, or returns -1 if the sandbox has none. */
int places_open_shared(enum shared_part part);

/* Whether the root, the home or one of `system_layers` is an overlay of the native backend's. */
bool places_has_root_overlay(void);
bool places_has_home_overlay(void);
bool places_has_overlay(const struct system_layer *layer);

/* Converts a path as code sees it. Returns NULL if snapshots do not cover it. The caller frees the
 * result. */
char *places_stored_path(const char *path);

/* Opens one of the top directories, for changing it. */
int places_open_top(const char *top);

/* Whether a rename or a link from `files` into that directory would fail. */
bool places_is_separate_mount(int dir);

/* For a tree_writer below that top: keeps it out of other mounts. */
typedef bool may_enter_fn(int dir, const char *name, const char *path);
may_enter_fn *places_mount_filter(const char *top);

/* These follow no symlink, and point `name` at the last component. The first fails with EXDEV below
 * a mount that is not the sandbox's own. The second opens the upper layer of a path on an overlay.
 */
int places_open_parent(const char *stored, const char **name);
int places_open_upper_parent(const char *stored, const char **name);
