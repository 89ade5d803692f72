#include "sandbox/image_select.h"

#include "backends/common/worker.h"
#include "base/memory.h"
#include "image/image_store.h"

static int check_is_in_store(const struct backend_options *host, const char *name,
                             struct error *err)
{
    auto_image struct image image = { 0 };
    return image_store_take(host->image_dir, name, &image, err);
}

/* A backend without a default image can run with no image. It does so for a sandbox that was
 * created that way, and when --image is not in the image store and so must be meant for the
 * server's other backends. */
const char *image_select(const struct manager *manager, const struct backend *backend,
                         const struct sandbox_metadata *metadata, bool is_new)
{
    const char *default_image = manager->options.image ?: backend->default_image;
    bool runs_without_image =
        !backend->default_image && default_image &&
        (!is_new || (manager->options.backends.count > 1 &&
                     check_is_in_store(&manager->host, default_image, &(struct error){ 0 }) < 0));
    return metadata->image ?: (runs_without_image ? NULL : default_image);
}

int image_select_check(const struct backend_options *host, const struct backend *backend,
                       const char *image, bool is_operators, struct error *err)
{
    const struct image_rules *rules = &host->image_rules;
    if (backend->capabilities.images == IMAGES_WITHOUT_DIGEST &&
        (rules->needs_digest || rules->key))
        return fail(
            err, ERR_DENIED,
            "The images of %s have no digest or signature, and the server requires one. Use "
            "another backend.",
            backend->name);
    if (image_policy_check_name(rules, image, is_operators, err) < 0)
        return -1;
    return backend->capabilities.images == IMAGES_IN_STORE ? check_is_in_store(host, image, err)
                                                           : 0;
}

/* For an image in the store, verify the digest of that copy, as the registry's tag may have
 * moved. */
static char *name_to_verify(const struct launch_spec *spec, struct error *err)
{
    auto_image struct image image = { 0 };
    if (spec->backend->capabilities.images != IMAGES_IN_STORE || strchr(spec->image, '@'))
        return xstrdup(spec->image);
    if (image_store_take(spec->host->image_dir, spec->image, &image, err) < 0)
        return NULL;
    const json_t *digest = json_array_get(json_object_get(image.name, "digests"), 0);
    return image_reference_pin(spec->image, json_string_value(digest) ?: "");
}

static int verify(struct worker *worker, struct error *err)
{
    const struct launch_spec *spec = worker->spec;
    const struct image_rules *rules = &spec->host->image_rules;
    if (image_select_check(spec->host, spec->backend, spec->image, spec->has_operators_image, err) <
        0)
        return -1;
    if (!rules->key)
        return 0;
    auto_free char *name = name_to_verify(spec, err);
    worker_progress(worker, "Verifying the signature of %s", spec->image);
    spec->report->verified = name ? image_policy_verify(rules, name, worker->timeout, err) : NULL;
    return spec->report->verified ? 0 : -1;
}

static void run(struct worker *worker)
{
    struct error err;
    worker_launch_done(worker, -1, verify(worker, &err) < 0 ? &err : NULL);
}

static struct instance *launch(uv_loop_t *loop, const struct launch_spec *spec, launch_cb *done,
                               void *ctx)
{
    return worker_launch(loop, spec, done, ctx, run);
}

const struct backend image_verifier = { .launch = launch, .destroy = worker_destroy };
