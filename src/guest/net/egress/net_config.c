#include "guest/net/egress/net_config.h"

#include "base/base64.h"
#include "base/text.h"
#include "guest/core/config.h"
#include "guest/net/egress/truststore.h"
#include "os/ca_bundles.h"
#include "os/fd.h"
#include "policy/registry_files.h"

/* A generated file in the home directory has a copy with this suffix, which tells whether the user
 * has edited it. */
#define ORIGINAL ".sandpit"

static int write_at(const char *path, const struct buffer *content)
{
    auto_free char *directory = path_parent(path);
    return guest_write_file(directory, strrchr(path, '/') + 1, content->data, content->length);
}

/* O_NONBLOCK, because user code may have put a FIFO there. */
static int read_at(const char *path, struct buffer *into)
{
    auto_fd int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return fd < 0 ? -1 : read_all(fd, 4 * MIB, into);
}

/* The server's registries may have changed since the file was written. */
static void remove_if_unedited(const char *path)
{
    auto_free char *copy = xasprintf("%s" ORIGINAL, path);
    auto_buffer struct buffer original = { 0 }, current = { 0 };
    if (read_at(copy, &original) == 0 && read_at(path, &current) == 0 &&
        streq(buffer_text(&original), buffer_text(&current))) {
        unlink(path);
        unlink(copy);
    }
}

static void write_unless_present(const char *path, const struct buffer *content)
{
    auto_free char *copy = xasprintf("%s" ORIGINAL, path);
    if (access(path, F_OK) < 0 && write_at(path, content) == 0)
        write_at(copy, content);
}

/* Most programs accept a single bundle in place of the system's, so it must hold both the extra and
 * the system's certificates. */
static int write_ca_bundles(const char *extra, const char *fallback)
{
    static const char *const bundles[] = { SYSTEM_CA_BUNDLES };
    auto_buffer struct buffer content = { 0 }, truststore = { 0 };
    buffer_puts(&content, extra);
    if (write_at(GUEST_EXTRA_CA_BUNDLE, &content) < 0)
        return -1;
    for (size_t i = 0; i < ARRAY_LEN(bundles); i++)
        if (read_at(bundles[i], &content) == 0)
            break;
    if (content.length == strlen(extra))
        buffer_puts(&content, fallback);
    if (write_at(GUEST_CA_BUNDLE, &content) < 0)
        return -1;
    truststore_from_pem(buffer_text(&content), &truststore);
    return write_at(NET_CONFIG_JAVA_TRUSTSTORE, &truststore);
}

static json_t *system_files;

const json_t *net_config_system_files(void)
{
    return system_files;
}

int net_config_write(const json_t *settings)
{
    const char *path, *extra = json_get_string(settings, "authorities", NULL);
    json_t *encoded;
    remove_if_unedited(REGISTRY_CARGO_CONFIG);
    remove_if_unedited(REGISTRY_MAVEN_SETTINGS);
    json_object_foreach (json_object_get(settings, "files"), path, encoded) {
        auto_buffer struct buffer content = { 0 };
        base64_decode(&content, json_string_value(encoded), json_string_length(encoded));
        if (path_is_within(path, GUEST_HOME)) {
            write_unless_present(path, &content);
            continue;
        }
        /* Only apt's files go in /etc, which is read-only where apt cannot work, so that may fail.
         * For an image, drivers/sudo/wrapper.sh decides whether they fit. */
        bool is_staged = guest.is_in_image && path_is_within(path, "/etc");
        auto_free char *target = xasprintf("%s%s", is_staged ? GUEST_NETWORK : "", path);
        if (path_is_within(target, "/etc"))
            json_array_append_new(system_files = system_files ?: json_array(),
                                  json_from_text(path));
        if (write_at(target, &content) < 0 && path_is_within(target, GUEST_RUNTIME))
            return -1;
    }
    return extra ? write_ca_bundles(extra, json_get_string(settings, "fallback_authorities", ""))
                 : 0;
}
