#include "guest/net/egress/net_config.h"

#include "base/base64.h"
#include "base/text.h"
#include "guest/core/config.h"
#include "guest/net/egress/truststore.h"
#include "os/ca_bundles.h"
#include "os/fd.h"

static int write_at(const char *path, const struct buffer *content)
{
    auto_free char *directory = path_parent(path);
    return guest_write_file(directory, strrchr(path, '/') + 1, content->data, content->length);
}

/* Most programs take one file, in place of the system's, so that has to hold both. */
static int write_authorities(const char *extra, const char *fallback)
{
    static const char *const bundles[] = { SYSTEM_CA_BUNDLES };
    auto_buffer struct buffer content = { 0 }, truststore = { 0 };
    buffer_puts(&content, extra);
    if (write_at(GUEST_EXTRA_CA_BUNDLE, &content) < 0)
        return -1;
    for (size_t i = 0; i < ARRAY_LEN(bundles); i++) {
        /* Code may have left anything there, a FIFO too. */
        auto_fd int fd = open(bundles[i], O_RDONLY | O_NONBLOCK | O_CLOEXEC);
        if (fd >= 0 && read_all(fd, 4 * MIB, &content) == 0)
            break;
    }
    if (content.length == strlen(extra))
        buffer_puts(&content, fallback);
    if (write_at(GUEST_CA_BUNDLE, &content) < 0)
        return -1;
    truststore_from_pem(buffer_text(&content), &truststore);
    return write_at(PROVIDE_JAVA_TRUSTSTORE, &truststore);
}

int provide_network_files(const json_t *settings)
{
    const char *path, *extra = json_get_string(settings, "authorities", NULL);
    json_t *encoded;
    json_object_foreach (json_object_get(settings, "files"), path, encoded) {
        auto_buffer struct buffer content = { 0 };
        base64_decode(&content, json_string_value(encoded), json_string_length(encoded));
        if (path_is_within(path, GUEST_HOME) && access(path, F_OK) == 0)
            continue; /* it is the user's own now */
        /* /etc can be written only where apt works, and only apt's files go there. */
        if (write_at(path, &content) < 0 && path_is_within(path, GUEST_RUNTIME))
            return -1;
    }
    return extra ? write_authorities(extra, json_get_string(settings, "fallback_authorities", ""))
                 : 0;
}
