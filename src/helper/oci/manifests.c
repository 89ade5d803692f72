#include "helper/oci/manifests.h"

#include "base/memory.h"
#include "base/text.h"
#include "helper/oci/layer.h"
#include "image/reference.h"
#include "os/fd.h"

#define MAX_DOCUMENT (4 * MIB)
#define MAX_NESTING 4
#define MAX_IMAGES 64

int manifests_check_digest(const char *what, const char *stated, const char *found,
                           struct error *err)
{
    if (!stated || streq(stated, found))
        return 0;
    return fail(
        err, ERR_DENIED,
        "%.200s has been altered or damaged: its digest is %s, not %.80s. Get the image again.",
        what, found, stated);
}

static json_t *read_document(int source, const char *path, const char *stated,
                             char digest[static DIGEST_SIZE], struct error *err)
{
    auto_fd int fd = layer_open_in_root(source, path, O_RDONLY | O_NONBLOCK);
    auto_buffer struct buffer text = { 0 };
    if (fd < 0 || read_all(fd, MAX_DOCUMENT, &text) < 0) {
        error_set(err, error_code_for_errno(errno), "Cannot read its %.200s: %m.", path);
        return NULL;
    }
    digest_of(text.data, text.length, digest);
    if (manifests_check_digest(path, stated, digest, err) < 0)
        return NULL;
    error_set(err, ERR_INVALID_ARGUMENT, "Its %.200s is not JSON.", path);
    return json_loadb(buffer_text(&text), text.length, 0, NULL);
}

static json_t *blob_of(const json_t *descriptor)
{
    const char *digest = json_get_string(descriptor, "digest", "");
    return json_pack("{s:s+, s:s}", "path", "blobs/sha256/",
                     digest_is_valid(digest) ? DIGEST_HEX(digest) : "(not SHA-256)", "digest",
                     digest);
}

static json_t *read_blob(int source, const json_t *descriptor, struct error *err)
{
    json_auto_t *blob = blob_of(descriptor);
    return read_document(source, json_get_string(blob, "path", ""),
                         json_get_string(blob, "digest", ""), (char[DIGEST_SIZE]){ 0 }, err);
}

static bool is_our_platform(const json_t *platform)
{
    return streq(json_get_string(platform, "architecture", IMAGE_ARCHITECTURE),
                 IMAGE_ARCHITECTURE) &&
           streq(json_get_string(platform, "os", "linux"), "linux");
}

/* Skips platforms that the index lists but whose blobs are missing. */
static const json_t *choose_platform(int source, const json_t *index)
{
    const json_t *all = json_object_get(index, "manifests");
    for (size_t i = 0; i < json_array_size(all); i++) {
        json_auto_t *blob = blob_of(json_array_get(all, i));
        auto_fd int fd = layer_open_in_root(source, json_get_string(blob, "path", ""), O_PATH);
        if (fd >= 0 && is_our_platform(json_object_get(json_array_get(all, i), "platform")))
            return json_array_get(all, i);
    }
    return NULL;
}

/* Follows nested indexes to the manifest, appending each digest on the way to `digests`. */
static json_t *find_manifest(int source, const json_t *descriptor, json_t *digests,
                             struct error *err)
{
    json_auto_t *document = read_blob(source, descriptor, err);
    json_array_append(digests, json_object_get(descriptor, "digest"));
    if (!json_object_get(document, "manifests"))
        return json_incref(document);
    const json_t *next = choose_platform(source, document);
    if (next && json_array_size(digests) <= MAX_NESTING)
        return find_manifest(source, next, digests, err);
    error_set(err, ERR_INVALID_ARGUMENT, "It has no image for Linux on " IMAGE_ARCHITECTURE ".");
    return NULL;
}

/* Returns the image's name. A layout often has only a tag, which is returned as ":TAG". */
static json_t *name_in(const json_t *annotations)
{
    const char *name =
        json_get_string(annotations, "io.containerd.image.name",
                        json_get_string(annotations, "org.opencontainers.image.ref.name", NULL));
    return name ? json_sprintf("%s%s", strpbrk(name, "/:") ? "" : ":", name) : NULL;
}

static json_t *read_from_layout(int source, const json_t *descriptor, struct error *err)
{
    json_auto_t *digests = json_array(),
                *manifest = find_manifest(source, descriptor, digests, err);
    const json_t *of_config = json_object_get(manifest, "config");
    json_t *config = manifest ? read_blob(source, of_config, err) : NULL;
    if (!config)
        return NULL;
    json_t *layers = json_array();
    for (size_t i = 0; i < json_array_size(json_object_get(manifest, "layers")); i++)
        json_array_append_new(layers,
                              blob_of(json_array_get(json_object_get(manifest, "layers"), i)));
    return json_pack("{s:O, s:O, s:[o*], s:o, s:o}", "id", json_object_get(of_config, "digest"),
                     "digests", digests, "names",
                     name_in(json_object_get(descriptor, "annotations")), "config", config,
                     "layers", layers);
}

/* In the `docker save` format, the only digest to verify is the name of the configuration file. */
static json_t *read_from_save(int source, const json_t *entry, struct error *err)
{
    const char *path = json_get_string(entry, "Config", "");
    const char *file = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    auto_free char *stated = xasprintf(DIGEST_PREFIX "%.*s", (int)strcspn(file, "."), file);
    char id[DIGEST_SIZE];
    json_t *config = read_document(source, path, digest_is_valid(stated) ? stated : NULL, id, err);
    if (!config)
        return NULL;
    json_t *layers = json_array();
    for (size_t i = 0; i < json_array_size(json_object_get(entry, "Layers")); i++)
        json_array_append_new(
            layers,
            json_pack("{s:O}", "path", json_array_get(json_object_get(entry, "Layers"), i)));
    return json_pack("{s:s, s:[s], s:O?, s:o, s:o}", "id", id, "digests", id, "names",
                     json_object_get(entry, "RepoTags"), "config", config, "layers", layers);
}

static bool has(int source, const char *name)
{
    return faccessat(source, name, F_OK, 0) == 0;
}

/* Filters out attestations and other artifacts that are listed like images. */
static bool is_runnable(const json_t *config)
{
    return is_our_platform(config) &&
           json_object_get(json_object_get(config, "rootfs"), "diff_ids");
}

/* Recent versions of Docker write both formats. Prefer the OCI layout, whose digests are the ones
 * that get signed, unless its index is empty. */
static bool is_read_as_layout(int source)
{
    if (!has(source, "manifest.json"))
        return has(source, "index.json");
    char unused[DIGEST_SIZE];
    json_auto_t *index = read_document(source, "index.json", NULL, unused, &(struct error){ 0 });
    return json_array_size(json_object_get(index, "manifests")) > 0;
}

json_t *manifests_read(int source, struct error *err)
{
    bool is_layout = is_read_as_layout(source);
    if (!is_layout && !has(source, "manifest.json")) {
        error_set(
            err, ERR_INVALID_ARGUMENT,
            "It has neither index.json nor manifest.json. Give an OCI layout, or what `docker "
            "save` writes. The output of `docker export` will not work.");
        return NULL;
    }
    json_auto_t *images = json_array();
    json_auto_t *top = read_document(source, is_layout ? "index.json" : "manifest.json", NULL,
                                     (char[DIGEST_SIZE]){ 0 }, err);
    const json_t *entries = is_layout ? json_object_get(top, "manifests") : top;
    for (size_t i = 0; i < json_array_size(entries) && json_array_size(images) <= MAX_IMAGES; i++) {
        const json_t *entry = json_array_get(entries, i);
        if (!is_our_platform(json_object_get(entry, "platform")))
            continue;
        json_auto_t *image = (is_layout ? read_from_layout : read_from_save)(source, entry, err);
        if (!image)
            return NULL;
        if (is_runnable(json_object_get(image, "config")))
            json_array_append(images, image);
    }
    if (json_array_size(images) > MAX_IMAGES)
        error_set(err, ERR_LIMIT, "It has more than %d images. Save fewer at a time.", MAX_IMAGES);
    else if (json_array_size(images) > 0)
        return json_incref(images);
    else if (top)
        error_set(err, ERR_INVALID_ARGUMENT,
                  "It has no image for Linux on " IMAGE_ARCHITECTURE ".");
    return NULL;
}
