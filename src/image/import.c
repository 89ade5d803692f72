#include "image/import.h"

#include "base/memory.h"
#include "base/text.h"
#include "image/digest.h"
#include "image/disk.h"
#include "image/reference.h"
#include "os/embedded.h"
#include "os/fd.h"
#include "os/subprocess.h"

static json_t *unpack(const char *path, const char *scratch, struct error *err)
{
    auto_fd int program = embedded_open_program("sandpit-unpacker");
    json_auto_t *argv = json_pack("[soo]", "/proc/self/fd/3", json_string_nocheck(path),
                                  json_string_nocheck(scratch));
    auto_subprocess struct subprocess unpacker;
    auto_buffer struct buffer output = { 0 };
    if (subprocess_start_bare(&unpacker, argv, program, TIMEOUT_NEVER) == 0)
        subprocess_finish(&unpacker, "", &output);
    json_auto_t *report = json_parse_object(buffer_text(&output), output.length);
    if (json_object_get(report, "images"))
        return json_incref(json_object_get(report, "images"));
    if (report)
        error_set(err, ERR_INVALID_ARGUMENT, "Cannot import %.200s. %.700s", path,
                  json_get_string(report, "error", ""));
    else
        error_set(err, ERR_UNAVAILABLE,
                  "The helper that unpacks images has failed; it needs libarchive. %.600s",
                  buffer_text(&unpacker.stderr_text));
    return NULL;
}

/* If the embedded name is only a tag, the file or directory name becomes the repository. */
static char *name_for(const json_t *embedded_name, const char *path)
{
    const char *name = json_string_value(embedded_name) ?: "", *file = strrchr(path, '/') + 1;
    return xasprintf("%.*s%s", *name == ':' ? (int)strcspn(file, ".") : 0, file, name);
}

static json_t *names_for(const json_t *image, const char *path, const char *given,
                         struct error *err)
{
    const json_t *embedded_names = json_object_get(image, "names");
    json_auto_t *names = json_array();
    for (size_t i = 0; i < (given ? 1 : MAX(json_array_size(embedded_names), 1)); i++) {
        auto_free char *name =
            given ? xstrdup(given) : name_for(json_array_get(embedded_names, i), path);
        if (!image_reference_is_valid(name)) {
            error_set(err, ERR_INVALID_ARGUMENT,
                      "%.300s contains no usable image name. Give it one with --name.", path);
            return NULL;
        }
        auto_free char *full = image_reference_canonical(name);
        json_array_append_new(names, json_string(full));
    }
    return json_incref(names);
}

static bool has_disk(const char *store_dir, const char *name)
{
    auto_image struct image image = { 0 };
    return image_store_take(store_dir, name, &image, &(struct error){ 0 }) == 0 &&
           faccessat(image.lock, IMAGE_DISK, F_OK, 0) == 0;
}

/* Builds the disk before publishing the name, so that a VM never finds the image without one. */
static int add(const struct import *import, const char *scratch, const json_t *found,
               const char *name, struct error *err)
{
    auto_free char *known = image_store_directory_of(import->store_dir, found),
                   *staged = image_store_directory_of(scratch, found);
    struct image image = { .directory = access(known, F_OK) == 0 ? known : staged,
                           .details = json_object_get(found, "details") };
    if ((import->with_disk || has_disk(import->store_dir, name)) &&
        disk_make_root(import->store_dir, &image, err) < 0)
        return -1;
    return image_store_add(import->store_dir, scratch, found, name, err);
}

static json_t *unpack_and_add(const struct import *import, const char *scratch, const char *path,
                              struct error *err)
{
    json_auto_t *images = unpack(path, scratch, err), *added = json_array();
    if (import->name && json_array_size(images) > 1) {
        error_set(err, ERR_INVALID_ARGUMENT,
                  "%.300s has %zu images, but --name applies to a single image. Leave it out.",
                  path, json_array_size(images));
        return NULL;
    }
    for (size_t i = 0; i < json_array_size(images); i++) {
        json_auto_t *names = names_for(json_array_get(images, i), path, import->name, err);
        if (!names)
            return NULL;
        for (size_t j = 0; j < json_array_size(names); j++)
            if (add(import, scratch, json_array_get(images, i),
                    json_string_value(json_array_get(names, j)), err) < 0)
                return NULL;
        json_array_extend(added, names);
    }
    return images ? json_incref(added) : NULL;
}

json_t *image_import(const struct import *import, const char *path, struct error *err)
{
    auto_free char *real = realpath(path, NULL), *scratch = NULL;
    if (!real) {
        error_set(err, error_code_for_errno(errno), "Cannot read %.300s: %m. Check the path.",
                  path);
        return NULL;
    }
    auto_fd int lock = image_store_make_scratch(import->store_dir, &scratch, err);
    return lock < 0 ? NULL : unpack_and_add(import, scratch, real, err);
}

/* Pulling from a registry */

/* As in Docker, a registry on loopback needs no TLS. */
static bool is_on_loopback(const char *repository)
{
    size_t length = strcspn(repository, ":/");
    return (length == strlen("localhost") && starts_with(repository, "localhost")) ||
           (starts_with(repository, "127.") && strspn(repository, "0123456789.") == length);
}

static int write_blob(const char *blobs, const struct buffer *bytes,
                      char digest[static DIGEST_SIZE])
{
    digest_of(bytes->data, bytes->length, digest);
    auto_free char *path = xasprintf("%s/%s", blobs, DIGEST_HEX(digest));
    auto_fd int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    return fd < 0 ? -1 : write_all(fd, bytes->data, bytes->length);
}

/* Builds the OCI layout by hand. skopeo would convert the manifest, and its digest would then
 * differ from the signed one. */
static int make_layout(const char *layout, const char *blobs, const struct buffer *top)
{
    auto_free char *manifest_path = xasprintf("%s/manifest.json", blobs);
    auto_free char *index_path = xasprintf("%s/index.json", layout);
    auto_buffer struct buffer manifest = { 0 };
    char digest[DIGEST_SIZE];
    if (read_file_at(AT_FDCWD, manifest_path, 4 * MIB, &manifest) < 0 ||
        write_blob(blobs, &manifest, digest) < 0 || write_blob(blobs, top, digest) < 0)
        return -1;
    json_auto_t *index = json_pack("{s:[{s:s}]}", "manifests", "digest", digest);
    return json_dump_file(index, index_path, 0);
}

/* Downloads an image into a new OCI layout directory, using skopeo's saved credentials. */
static int skopeo_fetch(const char *source, const char *layout, struct error *err)
{
    struct image_reference name = image_reference_parse(source);
    const char *verify = is_on_loopback(name.repository) ? "false" : "true";
    auto_free char *asked = *name.digest ? xasprintf("%s@%s", name.repository, name.digest)
                                         : image_reference_canonical(source);
    auto_free char *blobs = xasprintf("%s/blobs/sha256", layout);
    auto_buffer struct buffer top = { 0 }, unused = { 0 };
    char digest[DIGEST_SIZE];
    if (subprocess_run(json_pack("[sss s+ s+]", "skopeo", "inspect", "--raw",
                                 "--tls-verify=", verify, "docker://", asked),
                       TIMEOUT_NEVER, &top, err) < 0)
        return -1;
    digest_of(top.data, top.length, digest);
    if (*name.digest && !streq(name.digest, digest))
        return fail(err, ERR_DENIED,
                    "The registry's copy has the digest %s, so it has been altered.", digest);

    auto_free char *destination = xasprintf("dir:%s", blobs);
    make_directories(blobs, 0700);
    if (subprocess_run(json_pack("[sss s+ s+++ o]", "skopeo", "copy", "--quiet",
                                 "--src-tls-verify=", verify, "docker://", name.repository, "@",
                                 digest, json_string_nocheck(destination)),
                       TIMEOUT_NEVER, &unused, err) < 0)
        return -1;
    return make_layout(layout, blobs, &top) < 0
               ? fail(err, ERR_UNAVAILABLE, "Cannot write in %s: %m.", layout)
               : 0;
}

json_t *image_pull(const struct import *import, const char *source, struct error *err)
{
    auto_free char *scratch = NULL;
    auto_fd int lock = image_store_make_scratch(import->store_dir, &scratch, err);
    auto_free char *layout = xasprintf("%s/layout", scratch);
    struct error why;
    if (lock < 0)
        return NULL;
    if (skopeo_fetch(source, layout, &why) == 0)
        return unpack_and_add(import, scratch, layout, err);
    error_set(err, why.code,
              "Cannot pull %.200s; check its name, and `skopeo login` if it is private. %.700s",
              source, why.message);
    return NULL;
}
