#include "sandbox/backend_select.h"

#include "sandbox/image_select.h"

#define BACKOFF_MS 30000

static int check_isolation(const struct manager *manager, const struct backend *backend,
                           struct error *err)
{
    const char *isolation = backend_isolation(backend, &manager->host);
    if (isolation_meets(isolation, manager->options.min_isolation))
        return 0;
    return fail(err, ERR_DENIED,
                "The isolation of %s (%s) is under the server's --min-isolation (%s). Use another "
                "backend.",
                backend->name, isolation, manager->options.min_isolation);
}

const struct backend *backend_select_named(const struct manager *manager, const char *name,
                                           struct error *err)
{
    const struct enabled_backends *enabled = &manager->options.backends;
    auto_buffer struct buffer names = { 0 };
    for (const struct enabled_backend *entry = enabled->list;
         entry < enabled->list + enabled->count; entry++) {
        if (strcasecmp(entry->backend->name, name) == 0)
            return check_isolation(manager, entry->backend, err) < 0 ? NULL : entry->backend;
        append_to_list(&names, entry->backend->name);
    }
    error_set(err, backend_find(name) ? ERR_DENIED : ERR_INVALID_ARGUMENT,
              "The backend '%.40s' is not among this server's --backend: %s.", name, names.data);
    return NULL;
}

static int check_suitable(const struct manager *manager, const struct backend *backend,
                          const struct sandbox_metadata *settings, struct error *err)
{
    bool has_mounts = json_array_size(settings->mounts) > 0 ||
                      json_array_size(manager->options.policy->mounts) > 0;
    if (check_isolation(manager, backend, err) < 0)
        return -1;
    if (has_mounts && !backend->capabilities.mounts)
        return fail(err, ERR_UNAVAILABLE, "%s cannot mount host folders. Use copy_files.",
                    backend->name);
    const char *image = image_select(manager, backend, settings, true);
    if (image && image_select_check(&manager->host, backend, image,
                                    streq(image, manager->options.image ?: ""), err) < 0)
        return -1;
    if (settings->gpu && !backend->capabilities.gpu)
        return fail(err, ERR_UNAVAILABLE, "%s has no GPUs. Leave gpu out.", backend->name);
    return backend->probe(backend, err);
}

static void skip(struct backend_choice *choice, const struct backend *backend, const char *why)
{
    choice->skipped = choice->skipped ?: json_object();
    json_set_string(choice->skipped, backend->name, why);
}

static void summarize_skipped(const struct backend_choice *choice, struct error *err)
{
    size_t count = json_object_size(choice->skipped);
    auto_buffer struct buffer text = { 0 };
    const char *name;
    json_t *why;
    json_object_foreach (choice->skipped, name, why)
        buffer_printf(&text, " %s: %.*s", name, (int)(sizeof err->message / count) - 40,
                      json_string_value(why));
    if (count > 1)
        error_set(err, choice->all_are_denied ? ERR_DENIED : ERR_UNAVAILABLE,
                  "No backend can start it.%s", text.data);
}

static const struct backend *first_suitable(struct backend_choice *choice, struct manager *manager,
                                            const struct sandbox_metadata *settings,
                                            bool honor_backoffs, struct error *err)
{
    for (size_t i = 0; i < manager->options.backends.count; i++) {
        const struct backend *backend = manager->options.backends.list[i].backend;
        const struct backoff *backoff = &manager->backoffs[i];
        if (choice->tried & 1U << i || (choice->named && choice->named != backend))
            continue;
        if (honor_backoffs && uv_now(manager->loop) < backoff->until_ms) {
            auto_free char *why = xasprintf("It failed a moment ago. %s", backoff->why.message);
            skip(choice, backend, why);
            continue;
        }
        choice->tried |= 1U << i;
        json_object_del(choice->skipped, backend->name);
        if (check_suitable(manager, backend, settings, err) == 0)
            return backend;
        choice->all_are_denied = err->code == ERR_DENIED &&
                                 (choice->all_are_denied || json_object_size(choice->skipped) == 0);
        skip(choice, backend, err->message);
    }
    return NULL;
}

/* A backoff only changes the order: a backend in backoff is still tried when no other is left. */
const struct backend *backend_select_next(struct backend_choice *choice, struct manager *manager,
                                          const struct sandbox_metadata *settings,
                                          struct error *err)
{
    const struct backend *backend = first_suitable(choice, manager, settings, true, err)
                                        ?: first_suitable(choice, manager, settings, false, err);
    if (!backend)
        summarize_skipped(choice, err);
    return backend;
}

/* A failure that the request may have caused starts no backoff. Otherwise any caller could send
 * everybody's sandboxes to a weaker backend. */
static bool may_be_requests_fault(const struct manager *manager, const struct launch_spec *spec,
                                  const struct error *err)
{
    const struct limits *defaults = &manager->options.limits;
    bool is_custom = spec->has_callers_image || spec->gpu || !spec->is_new ||
                     spec->mount_count > json_array_size(manager->options.policy->mounts) ||
                     spec->limits.memory_mb != defaults->memory_mb ||
                     spec->limits.cpus != defaults->cpus;
    if (spec->report->is_out_of_quota && !is_custom)
        return false;
    return err->code != ERR_UNAVAILABLE || (is_custom && spec->report->engine_answered);
}

void backend_select_note_launch(struct backend_choice *choice, struct manager *manager,
                                const struct launch_spec *spec, const struct error *err)
{
    const struct backend *backend = spec->backend;
    const struct enabled_backends *enabled = &manager->options.backends;
    struct backoff *backoff =
        &manager->backoffs[enabled_backends_find(enabled, backend) - enabled->list];
    if (!err) {
        backoff->until_ms = 0;
        return;
    }
    choice->all_are_denied = false;
    skip(choice, backend, err->message);
    if (!may_be_requests_fault(manager, spec, err))
        *backoff = (struct backoff){ uv_now(manager->loop) + BACKOFF_MS, *err };
}

void backend_choice_clear(struct backend_choice *choice)
{
    json_decref(choice->skipped);
    choice->skipped = NULL;
}
