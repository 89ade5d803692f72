#include "backends/common/labels.h"

#include <inttypes.h>

#include "base/hash.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

/* The owner has two parts. A random id, stored in a symlink, distinguishes the same path on two
 * machines. A hash of the path distinguishes a state directory from a copy of it. */
char *labels_owner(const struct backend_options *host, const char *backend, bool create)
{
    auto_free char *directory = xasprintf("%s/owners", host->state_dir);
    auto_free char *link = xasprintf("%s/%s", directory, backend);
    char id[ID_SIZE];
    id_generate(id, "");
    if (create &&
        (make_directories(directory, 0700) < 0 || (symlink(id, link) < 0 && errno != EEXIST)))
        return NULL;
    ssize_t length = readlink(link, id, sizeof id - 1);
    id[MAX(length, 0)] = '\0';
    if (!id_is_valid(id, ""))
        return NULL;
    return xasprintf("%s-%016" PRIx64, id, hash_bytes(host->state_dir, strlen(host->state_dir)));
}

json_t *labels_for(const struct launch_spec *spec, struct error *err)
{
    const char *backend = spec->backend->name;
    auto_free char *owner = labels_owner(spec->host, backend, true);
    if (owner)
        return json_pack("{s:s, s:s}", LABEL_OWNER, owner, LABEL_SANDBOX, spec->id);
    error_set(err, ERR_UNAVAILABLE, "Cannot use %s/owners/%s. Free some disk space, or delete it.",
              spec->host->state_dir, backend);
    return NULL;
}
