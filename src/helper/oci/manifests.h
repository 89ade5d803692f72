/* Lists the images in an OCI layout, or in the extracted output of `docker save`. */
#pragma once

#include "base/json.h"

/* Returns the images for this CPU architecture, each with "id", "digests", "names", "config" and
 * "layers". A layer has a "path" and possibly a "digest". Every document has been verified against
 * its digest. */
json_t *manifests_read(int source, struct error *err);

/* Fails if the digests differ. A NULL `stated` matches anything. */
int manifests_check_digest(const char *what, const char *stated, const char *found,
                           struct error *err);
