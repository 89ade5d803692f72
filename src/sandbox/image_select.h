/* Chooses the image that a sandbox runs, and checks it against the operator's rules. */
#pragma once

#include "sandbox/core/manager_data.h"

/* NULL for none. */
const char *image_select(const struct manager *manager, const struct backend *backend,
                         const struct sandbox_metadata *metadata, bool is_new);

/* Fails if the image may not run, as far as that is known without asking a registry. */
int image_select_check(const struct backend_options *host, const struct backend *backend,
                       const char *image, bool is_operators, struct error *err);

/* The blocking checks before a launch, packaged as a backend so that they get a worker thread and
 * can be cancelled. Its launch yields no stream: it runs image_select_check and verifies the
 * signature. The report's `verified` is then the name to run, or NULL. */
extern const struct backend image_verifier;
