/* Confines a helper process with Landlock, seccomp and fewer capabilities, before it reads
 * untrusted input. */
#pragma once

#include <sys/resource.h>
#include <sys/stat.h>

#include "base/json.h"

/* `readable` is an array of paths. It, `writable` and `owner` may each be NULL. If `owner` is
 * given, a root process switches to that user. */
int jail_enter(const json_t *readable, const char *writable, const struct stat *owner,
               struct error *err);

/* The two steps of jail_enter, in order. The first takes directory descriptors as `writable`, and
 * can be repeated to narrow access further. */
int jail_restrict_files(const json_t *readable, const int *writable, size_t writable_count,
                        struct error *err);
int jail_drop_privileges(const struct stat *owner, struct error *err);

/* The job's shares without the state directory, as `readable`. */
json_t *jail_shares(const json_t *job);

void jail_limit_memory(rlim_t bytes);
