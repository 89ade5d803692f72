#include "sandbox/backend_select.h"

#include "sandbox/image_select.h"
#include "sandbox/manager.h"

#define COOL_DOWN_MS 30000

const struct offer *offers_find(const struct offers *offers, const struct backend *backend)
{
    for (size_t i = 0; i < offers->count; i++)
        if (offers->list[i].backend == backend)
            return &offers->list[i];
    return NULL;
}

static int check_isolation(const struct manager *manager, const struct backend *backend,
                           struct error *err)
{
    const char *isolation = backend_isolation(backend, &manager->host);
    if (isolation_meets(isolation, manager->options.min_isolation))
        return 0;
    return fail(err, ERR_DENIED,
                "The isolation of %s (%s) is under the server's --min-isolation (%s). Use another "
                "back end.",
                backend->name, isolation, manager->options.min_isolation);
}

const struct backend *choice_allowed(const struct manager *manager, const char *name,
                                     struct error *err)
{
    const struct offers *offers = &manager->options.offers;
    auto_buffer struct buffer names = { 0 };
    for (const struct offer *offer = offers->list; offer < offers->list + offers->count; offer++) {
        if (strcasecmp(offer->backend->name, name) == 0)
            return check_isolation(manager, offer->backend, err) < 0 ? NULL : offer->backend;
        append_to_list(&names, offer->backend->name);
    }
    error_set(err, backend_find(name) ? ERR_DENIED : ERR_INVALID_ARGUMENT,
              "The back end '%.40s' is not among this server's --backend: %s.", name, names.data);
    return NULL;
}

static int check_suits(const struct manager *manager, const struct backend *backend,
                       const json_t *record, struct error *err)
{
    bool has_mounts = json_array_size(json_object_get(record, "mounts")) > 0 ||
                      json_array_size(manager->options.policy->mounts) > 0;
    if (check_isolation(manager, backend, err) < 0)
        return -1;
    if (has_mounts && !backend->capabilities.mounts)
        return fail(err, ERR_UNAVAILABLE, "%s cannot mount host folders. Use copy_files.",
                    backend->name);
    const char *image = images_choose(manager, backend, record, true);
    if (image && images_check(&manager->host, backend, image,
                              streq(image, manager->options.image ?: ""), err) < 0)
        return -1;
    if (json_object_get(record, "gpu") && !backend->capabilities.gpu)
        return fail(err, ERR_UNAVAILABLE, "%s has no GPUs. Leave gpu out.", backend->name);
    return backend->probe(backend, err);
}

static void pass_over(struct choice *choice, const struct backend *backend, const char *why)
{
    choice->passed_over = choice->passed_over ?: json_object();
    json_set_string(choice->passed_over, backend->name, why);
}

static void sum_up(const struct choice *choice, struct error *err)
{
    size_t count = json_object_size(choice->passed_over);
    auto_buffer struct buffer text = { 0 };
    const char *name;
    json_t *why;
    json_object_foreach (choice->passed_over, name, why)
        buffer_printf(&text, " %s: %.*s", name, (int)(sizeof err->message / count) - 40,
                      json_string_value(why));
    if (count > 1)
        error_set(err, choice->all_are_denied ? ERR_DENIED : ERR_UNAVAILABLE,
                  "No back end can start it.%s", text.data);
}

static const struct backend *first_suited(struct choice *choice, struct manager *manager,
                                          const json_t *record, bool heed_cool_downs,
                                          struct error *err)
{
    for (size_t i = 0; i < manager->options.offers.count; i++) {
        const struct backend *backend = manager->options.offers.list[i].backend;
        const struct cool_down *cool_down = &manager->cool_downs.of[i];
        if (choice->tried & 1U << i || (choice->named && choice->named != backend))
            continue;
        if (heed_cool_downs && uv_now(manager->loop) < cool_down->until_ms) {
            auto_free char *why = xasprintf("It failed a moment ago. %s", cool_down->why.message);
            pass_over(choice, backend, why);
            continue;
        }
        choice->tried |= 1U << i;
        json_object_del(choice->passed_over, backend->name);
        if (check_suits(manager, backend, record, err) == 0)
            return backend;
        choice->all_are_denied =
            err->code == ERR_DENIED &&
            (choice->all_are_denied || json_object_size(choice->passed_over) == 0);
        pass_over(choice, backend, err->message);
    }
    return NULL;
}

/* A cool-down only changes the order: with nothing else left, it is tried after all. */
const struct backend *choice_next(struct choice *choice, struct manager *manager,
                                  const json_t *record, struct error *err)
{
    const struct backend *backend = first_suited(choice, manager, record, true, err)
                                        ?: first_suited(choice, manager, record, false, err);
    if (!backend)
        sum_up(choice, err);
    return backend;
}

/* A failure that the request may have caused starts no cool-down. Otherwise any caller could send
 * everybody's sandboxes to a weaker back end. */
static bool may_be_requests_fault(const struct manager *manager, const struct launch_spec *spec,
                                  const struct error *err)
{
    const struct limits *usual = &manager->options.limits;
    bool is_particular = spec->has_callers_image || spec->gpu || !spec->is_new ||
                         spec->mount_count > json_array_size(manager->options.policy->mounts) ||
                         spec->limits.memory_mb != usual->memory_mb ||
                         spec->limits.cpus != usual->cpus;
    if (spec->report->is_out_of_quota && !is_particular)
        return false;
    return err->code != ERR_UNAVAILABLE || (is_particular && spec->report->engine_answered);
}

void choice_note_launch(struct choice *choice, struct manager *manager,
                        const struct launch_spec *spec, const struct error *err)
{
    const struct backend *backend = spec->backend;
    const struct offers *offers = &manager->options.offers;
    struct cool_down *cool_down =
        &manager->cool_downs.of[offers_find(offers, backend) - offers->list];
    if (!err) {
        cool_down->until_ms = 0;
        return;
    }
    choice->all_are_denied = false;
    pass_over(choice, backend, err->message);
    if (!may_be_requests_fault(manager, spec, err))
        *cool_down = (struct cool_down){ uv_now(manager->loop) + COOL_DOWN_MS, *err };
}

void choice_clear(struct choice *choice)
{
    json_decref(choice->passed_over);
    choice->passed_over = NULL;
}
