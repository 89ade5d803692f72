/* Which image a sandbox runs, and whether it may. */
#pragma once

#include "backends/backend.h"

struct manager;

/* NULL for none. `record` may be NULL. */
const char *images_choose(const struct manager *manager, const struct backend *backend,
                          const json_t *record, bool is_new);

/* Fails if it may not run, as far as can be told without asking a registry. */
int images_check(const struct backend_options *host, const struct backend *backend,
                 const char *image, bool is_operators, struct error *err);

/* The checks before a launch, which block, in the shape of a back end. Its "launch" yields no
 * stream: it does images_check, and verifies the signature. The report's `verified` is then the
 * name to run, or NULL. */
extern const struct backend image_inspector;
