/* Finds the interpreters on the server's PATH, without running anything, and adds those outside
 * /usr to the mount plan. */
#pragma once

#include "backends/native/rootfs/mount_plan.h"
#include "base/json.h"

#define SYSTEM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

struct interpreter_search {
    const char *const *private_directories; /* real paths; the state directory first, NULL last */
    bool runs_as_other_user; /* code runs as a user that owns none of the host's files */

    struct mount_plan *mount_plan;
    struct buffer *path; /* gets "DIRECTORY:" for each that goes before SYSTEM_PATH */
    json_t *checks;      /* gets a warning for each interpreter that is skipped */
};

void interpreters_find(const struct interpreter_search *search);

/* Returns why an installation prefix, whose programs are in `bin`, must not be mounted, or NULL. */
const char *interpreters_check_prefix(const struct interpreter_search *search, const char *prefix,
                                      const char *bin);

/* Tells an executable from a wrapper script. */
bool is_elf_file(const char *path);
