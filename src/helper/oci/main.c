/* sandpit-unpacker SOURCE SCRATCH: unpacks each image in SOURCE to SCRATCH/ID/root and prints a
 * JSON report. The process is confined to those two paths. */
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>

#include "base/text.h"
#include "helper/jail.h"
#include "helper/oci/layer.h"
#include "helper/oci/manifests.h"
#include "image/image_store.h"
#include "image/rootfs_prepare.h"
#include "os/fd.h"
#include "wire/protocol.h"

#define MEMORY (2048 * MIB)
#define MAX_ENV 256

static int make_root(int scratch, const char *path)
{
    const char *name;
    auto_fd int parent = open_parent(scratch, path, &name);
    return parent < 0 || mkdirat(parent, name, 0755) < 0 ? -1
                                                         : openat(parent, name, O_PATH | O_CLOEXEC);
}

/* Creates the mount points now, because the root will be read-only. Parents are listed first, and
 * anything that is not a real directory is replaced. */
static void make_mount_points(int root)
{
    static const char *const directories[] = { "/dev",          "/etc",         "/home",
                                               "/proc",         "/run",         "/sys",
                                               "/tmp",          "/var",         "/var/log",
                                               GUEST_HOME,      GUEST_LOGS,     GUEST_VM_DIRECTORY,
                                               GUEST_WORKSPACE, GUEST_USER_HOME };
    for (size_t i = 0; i < ARRAY_LEN(directories); i++) {
        auto_dir DIR *there = open_listing(root, directories[i] + 1);
        if (!there)
            layer_remove_path(root, directories[i] + 1);
        mkdirat(root, directories[i] + 1, 0755);
    }
    layer_remove_path(root, "var/tmp");
}

static int apply_layers(int source, const json_t *image, struct layer *layer, struct error *err)
{
    const json_t *layers = json_object_get(image, "layers");
    const json_t *tars =
        json_object_get(json_object_get(json_object_get(image, "config"), "rootfs"), "diff_ids");
    if (json_array_size(layers) != json_array_size(tars))
        return fail(err, ERR_DENIED, "Its manifest and its configuration list different layers.");
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const char *path = json_get_string(json_array_get(layers, i), "path", "");
        auto_fd int file = layer->file = layer_open_in_root(source, path, O_RDONLY | O_NONBLOCK);
        if (file < 0)
            return fail(err, error_code_for_errno(errno), "Cannot read its layer %.200s: %m.",
                        path);
        if (layer_apply(layer, err) < 0 ||
            manifests_check_digest(path, json_get_string(json_array_get(layers, i), "digest", NULL),
                                   layer->digest, err) < 0 ||
            manifests_check_digest(path, json_string_value(json_array_get(tars, i)) ?: "",
                                   layer->tar_digest, err) < 0)
            return -1;
    }
    return 0;
}

static json_t *env_of(const json_t *config)
{
    const json_t *all = json_object_get(json_object_get(config, "config"), "Env");
    json_t *env = json_array();
    for (size_t i = 0; i < MIN(json_array_size(all), MAX_ENV); i++)
        if (strchr(json_string_value(json_array_get(all, i)) ?: "", '='))
            json_array_append(env, json_array_get(all, i));
    return env;
}

static int unpack_image(int source, int scratch, json_t *image, struct error *err)
{
    auto_free char *path =
        xasprintf("/%s/" IMAGE_ROOT, DIGEST_HEX(json_get_string(image, "id", "")));
    auto_fd int root = make_root(scratch, path);
    struct layer layer = { .root = root };
    if (root < 0)
        return fail(err, error_code_for_errno(errno), "Cannot make a folder: %m.");
    if (apply_layers(source, image, &layer, err) < 0)
        return -1;
    make_mount_points(root);
    rootfs_prepare_image(root, GUEST_DEFAULT_ID, GUEST_DEFAULT_ID);
    json_object_set_new(image, "details",
                        json_pack("{s:o, s:I, s:I}", "env",
                                  env_of(json_object_get(image, "config")), "bytes",
                                  (json_int_t)layer.bytes, "files", (json_int_t)layer.files));
    return 0;
}

/* Returns the details of an earlier entry that is the same image under another name, or NULL. */
static json_t *details_of_same(const json_t *images, size_t index)
{
    const json_t *id = json_object_get(json_array_get(images, index), "id");
    for (size_t i = 0; i < index; i++)
        if (json_equal(json_object_get(json_array_get(images, i), "id"), id))
            return json_object_get(json_array_get(images, i), "details");
    return NULL;
}

/* Returns the source as a directory, and takes ownership of `given`. An archive is extracted first,
 * because its members can be in any order. */
static int as_directory(int given, int scratch, struct error *err)
{
    auto_fd int source = given;
    struct stat status;
    if (fstat(source, &status) == 0 && S_ISDIR(status.st_mode))
        return take_fd(&source);
    auto_fd int directory = make_root(scratch, "/members");
    return layer_apply(&(struct layer){ .file = source, .root = directory }, err) < 0
               ? -1
               : take_fd(&directory);
}

static json_t *unpack_all(const char *source_path, const char *scratch_path, struct error *err)
{
    auto_fd int scratch = open(scratch_path, O_PATH | O_CLOEXEC);
    auto_fd int given = open(source_path, O_RDONLY | O_CLOEXEC);
    json_auto_t *readable = json_pack("[o]", json_string_nocheck(source_path));
    if (given < 0)
        error_set(err, error_code_for_errno(errno), "Cannot read it: %m.");
    if (given < 0 || jail_enter(readable, scratch_path, NULL, err) < 0)
        return NULL;

    auto_fd int source = as_directory(take_fd(&given), scratch, err);
    json_auto_t *images = source < 0 ? NULL : manifests_read(source, err);
    for (size_t i = 0; i < json_array_size(images); i++) {
        json_t *image = json_array_get(images, i), *known = details_of_same(images, i);
        if (known)
            json_object_set(image, "details", known);
        else if (unpack_image(source, scratch, image, err) < 0)
            return NULL;
        json_object_del(image, "config");
    }
    return json_incref(images);
}

int main(int argc, char **argv)
{
    prctl(PR_SET_NAME, "sandpit-unpack");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    umask(022);
    json_setup();
    jail_limit_memory(MEMORY);
    struct error err = { ERR_INTERNAL, "It takes a source and a folder." };
    json_t *images = argc == 3 ? unpack_all(argv[1], argv[2], &err) : NULL;
    json_t *report = images ? json_pack("{s:o}", "images", images)
                            : json_pack("{s:o}", "error", json_from_text(err.message));
    _exit(json_dumpfd(report, STDOUT_FILENO, JSON_COMPACT) < 0);
}
