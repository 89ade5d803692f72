/* The part of api_create that clones a repository. The confined helper fetches it on the host, and
 * sends the files to the sandbox. */
#pragma once

#include "base/json.h"

struct manager;

/* Refuses what can be refused before there is a sandbox. Returns the helper's job. `ref` may be
 * NULL. */
json_t *clone_prepare(const struct manager *manager, const char *repo, const char *ref,
                      struct error *err);
