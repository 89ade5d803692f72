/* How a helper gives up what it does not need, before it reads anything hostile. */
#pragma once

#include <sys/resource.h>
#include <sys/stat.h>

#include "base/json.h"

/* `readable` is an array of paths. Each of the three may be NULL. With an `owner`, root becomes
 * that user. */
int jail_enter(const json_t *readable, const char *writable, const struct stat *owner,
               struct error *err);

/* Its two steps, in order. The first takes open directories as `writable`, and can be repeated to
 * narrow access further. */
int jail_restrict_files(const json_t *readable, const int *writable, size_t writable_count,
                        struct error *err);
int jail_drop_privileges(const struct stat *owner, struct error *err);

void jail_limit_memory(rlim_t bytes);
