/* The system: the directories and files that came from the image. Other mounts and the guest
 * agent's own directory are not part of it. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

#include "base/json.h"

/* Less than TREE_MAX_DEPTH, so that a mirror of the system fits in an archive. */
#define SYSTEM_MAX_DEPTH 100

/* On a whole machine, only these directories of the root belong to the system. Each gets an overlay
 * (init/overlay.h). The list ends with NULL. */
extern const char *const system_top_directories[];

/* Call this first, before code can rename anything. */
void system_tree_init(void);

/* Whether a subdirectory of the system's directory `dir` belongs to the system too. */
bool system_has_directory(int dir, const char *name, const struct stat *status);

/* Returns an object whose keys are the paths of a process's mounts, or NULL with errno. An engine
 * mounts single files too, such as /etc/hosts. */
json_t *system_mount_points(pid_t pid);

/* Gives the user all the directories, and the files in /etc and /var. Needs CAP_CHOWN and
 * CAP_DAC_OVERRIDE. This blocks.
 *
 * `index` records what each directory held, as two strings with a NUL after both: the path, which
 * is
 * "" for the root, and each entry's name after a slash. */
int system_give_to_user(struct buffer *index, struct error *err);

/* Whether code may be able to write to the image's files in this directory. In most, it can only
 * delete or replace them, which changes the directory too. So scans can skip most files. */
bool system_is_editable(const struct stat *directory);
