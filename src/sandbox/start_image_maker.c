#include "sandbox/start_image_maker.h"

#include <limits.h>

#include "sandbox/core/idle.h"
#include "sandbox/core/sandbox_private.h"
#include "sandbox/core/stop.h"
#include "sandbox/launch.h"
#include "sandbox/start.h"
#include "sandbox/start_images.h"

#define MAKE_TIMEOUT_MS 60000
#define MAX_WAIT_MS 2000
#define BURST 3 /* launches at once */
#define RETRY_AFTER_MS 60000
/* After a success, the next waits this many times as long as it took. That bounds the CPU time that
 * sandboxes can make the server spend. */
#define PAUSE_FACTOR 4

struct waiter {
    struct sandbox *box;
    STAILQ_ENTRY(waiter) link;
};

struct maker {
    char *principal;
    char *name; /* set once there is an image to publish */
    bool has_failed;
    uint64_t began_ms;
    struct sandbox_hook stopped;
    uv_timer_t wait; /* while this runs, the principal's launches wait */
    STAILQ_HEAD(, waiter) waiters;
};

static void launch_waiters(uv_timer_t *timer)
{
    struct maker *maker = container_of(timer, struct maker, wait);
    uv_timer_stop(timer);
    for (struct waiter *waiter; (waiter = STAILQ_FIRST(&maker->waiters)); free(waiter)) {
        STAILQ_REMOVE_HEAD(&maker->waiters, link);
        launch_start(waiter->box);
    }
}

static void free_maker(uv_handle_t *handle)
{
    auto_free struct maker *maker = container_of((uv_timer_t *)handle, struct maker, wait);
    free(maker->principal);
    free(maker->name);
}

static void on_stopped(struct sandbox_hook *hook, struct sandbox *box)
{
    struct maker *maker = container_of(hook, struct maker, stopped);
    struct start_images *images = &box->manager->start_images;
    uint64_t now = sandbox_now_ms(box);
    if (maker->name)
        start_images_publish(box, maker->principal, maker->name);
    images->maker = NULL;
    images->next_ms =
        now + (maker->has_failed ? RETRY_AFTER_MS : PAUSE_FACTOR * (now - maker->began_ms));
    launch_waiters(&maker->wait);
    uv_close((uv_handle_t *)&maker->wait, free_maker);
}

static bool is_valid_name(const char *name)
{
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-");
    return starts_with(name, "python-") && name[length] == '\0' && length < NAME_MAX;
}

/* A reply without a name means that the principal's image is still current. */
static void on_made(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    struct sandbox *box = ctx;
    struct maker *maker = box->manager->start_images.maker;
    const char *name = json_get_string(reply, "name", "");
    if (sandbox_is_live(box)) {
        if (err)
            log_line("Python will start without a memory image: %s", err->message);
        else if (is_valid_name(name) && start_images_stage(box, maker->principal) == 0)
            maker->name = xstrdup(name);
        maker->has_failed = err || (*name && !maker->name);
        sandbox_stop(box, STOP_DELETE);
    }
    sandbox_release(box);
}

static struct maker *make_for(const struct sandbox *asker)
{
    struct manager *manager = asker->manager;
    struct sandbox_dir dir;
    if (manager->start_images.maker || sandbox_now_ms(asker) < manager->start_images.next_ms ||
        manager->closing || store_create_warm(&manager->store, &dir, &(struct error){ 0 }) < 0)
        return NULL;
    dir.metadata->memory_mb = asker->metadata->memory_mb;
    dir.metadata->cpus = asker->metadata->cpus;
    dir.metadata->e2b = asker->metadata->e2b ? json_object() : NULL;

    struct maker *maker = manager->start_images.maker = xmalloc(sizeof *maker);
    *maker = (struct maker){ .principal = xstrdup(asker->metadata->principal),
                             .has_failed = true,
                             .began_ms = sandbox_now_ms(asker) };
    json_set_flag(manager->start_images.tried, maker->principal, true);
    uv_timer_init(manager->loop, &maker->wait);
    STAILQ_INIT(&maker->waiters);
    dir.metadata->makes_start_image_for = maker->principal;
    struct sandbox *box = sandbox_start_internal(manager, asker->backend, &dir);
    sandbox_add_hook(box, HOOK_STOPPED, &maker->stopped, on_stopped);
    sandbox_hold(box);
    json_t *args = json_pack("{s:s}", "preload", manager->options.preload ?: "");
    sandbox_request(box, &(struct request_spec){ .op = "make_start_image",
                                                 .args = args,
                                                 .timeout_ms = MAKE_TIMEOUT_MS,
                                                 .done = on_made,
                                                 .ctx = box });
    return maker;
}

/* A server that starts Python only once would gain nothing from an image. */
void maker_note_miss(struct sandbox *box)
{
    if (!start_images_may_use(box) || box->has_missed_start_image)
        return;
    box->has_missed_start_image = true;
    if (++box->manager->start_images.misses > 1)
        make_for(box);
}

static bool begins_first_burst(const struct sandbox *box)
{
    const struct manager *manager = box->manager;
    const struct sandbox *other = box;
    size_t launching = 0;
    for (; other && !sandbox_was_launched(other) && launching < BURST; other = sandbox_next(other))
        launching++;
    return launching == BURST &&
           (!*manager->first_language || streq(manager->first_language, "python")) &&
           !json_get_flag(manager->start_images.tried, box->metadata->principal);
}

void maker_launch_when_ready(struct sandbox *box)
{
    bool may_wait = start_images_may_use(box) && !box->metadata->awaits_shared_parts;
    struct maker *maker = may_wait && begins_first_burst(box) ? make_for(box) : NULL;
    if (maker)
        uv_timer_start(&maker->wait, launch_waiters, MAX_WAIT_MS, 0);
    maker = box->manager->start_images.maker;
    if (!may_wait || !maker || !uv_is_active((uv_handle_t *)&maker->wait) ||
        !streq(maker->principal, box->metadata->principal)) {
        launch_start(box);
        return;
    }
    struct waiter *waiter = xmalloc(sizeof *waiter);
    waiter->box = box;
    STAILQ_INSERT_TAIL(&maker->waiters, waiter, link);
}
