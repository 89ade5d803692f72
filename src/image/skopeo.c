#include "image/skopeo.h"

#include "base/memory.h"
#include "base/text.h"
#include "image/digest.h"
#include "image/reference.h"
#include "os/fd.h"
#include "os/subprocess.h"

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

int skopeo_fetch(const char *source, const char *layout, struct error *err)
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
                       ENDLESS_TIMEOUT, &top, err) < 0)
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
                       ENDLESS_TIMEOUT, &unused, err) < 0)
        return -1;
    return make_layout(layout, blobs, &top) < 0
               ? fail(err, ERR_UNAVAILABLE, "Cannot write in %s: %m.", layout)
               : 0;
}
