/* Finds the interpreters on the server's PATH, and shows those from outside /usr in the sandbox.
 * Nothing is run to find them. */
#pragma once

#include "backends/native/rootfs/mount_plan.h"
#include "base/json.h"

#define SYSTEM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

struct interpreter_search {
    const char *const *private_directories; /* resolved; ends with NULL */
    bool runs_as_other_user; /* code runs as a user that owns none of the host's files */

    struct mount_plan *mount_plan;
    struct buffer *path; /* gets "FOLDER:" for each folder that goes before SYSTEM_PATH */
    json_t *checks;      /* gets a warning for each interpreter that is passed over */
};

void interpreters_find(const struct interpreter_search *search);

/* Why a prefix whose programs are in `bin` cannot be shown, or NULL if it can. */
const char *interpreters_check_prefix(const struct interpreter_search *search, const char *prefix,
                                      const char *bin);

/* Whether it is a program itself, rather than a script. */
bool is_elf_file(const char *path);
