/* Reads which images an OCI layout holds, or a folder of what `docker save` writes. */
#pragma once

#include "base/json.h"

/* Those for this processor, each with "id", "digests", "names", "config" and "layers". A layer has
 * a "path", and perhaps a "digest". Every document has been checked against its own digest. */
json_t *manifests_read(int source, struct error *err);

/* Fails if the two differ. NULL is as good as any. */
int manifests_check_digest(const char *what, const char *stated, const char *found,
                           struct error *err);
