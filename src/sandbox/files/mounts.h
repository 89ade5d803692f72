/* Checks the host directories that are mounted in a sandbox. A mount is {host_path, path,
 * writable}. */
#pragma once

#include "sandbox/core/manager_data.h"

/* Checks the mounts that a call asks for, and returns them with their paths resolved. */
json_t *mounts_check(const struct manager *manager, const json_t *asked, struct error *err);

/* Checks that a directory can be mounted at `path`, beside `others`. It does not check shares. */
int mounts_check_paths(const struct manager *manager, const char *host_path, const char *path,
                       const json_t *others, struct error *err);

/* Returns the mounts to launch with: the operator's, then those in `recorded` that this server
 * still allows. The host paths of the others are added to `dropped`. */
json_t *mounts_for_launch(const struct manager *manager, const json_t *recorded, json_t *dropped);

/* Checks the operator's --mount flags, once, at startup. */
int mounts_check_operator_flags(const struct manager *manager, struct error *err);
