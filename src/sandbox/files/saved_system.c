#include "sandbox/files/saved_system.h"

#include "sandbox/core/idle.h"
#include "sandbox/core/sandbox_private.h"
#include "sandbox/core/stop.h"

/* Restoring copies every installed file. */
#define RESTORE_TIMEOUT_MS 600000

enum finding {
    COMPLETE,
    INTERRUPTED,
    INCOMPLETE,
    OTHER_IMAGE,
    FAILED,
    NOTHING
};

static const char *const names[NOTHING] = { "complete", "interrupted", "incomplete", "other_image",
                                            "failed" };

static const char *const notices[NOTHING + 1] = {
    [INTERRUPTED] = "It had ended without warning, so the latest changes to its system, such as in "
                    "/etc or /var, may be missing. Reinstall any package that was being installed.",
    [INCOMPLETE] = "Some changes to its system could not be saved when it stopped. " GUEST_LOGS
                   "/system-not-saved.txt lists them.",
    [OTHER_IMAGE] = "Its image has changed, so the installed packages and other changes to its "
                    "system are undone. Their files are in " GUEST_LOGS "/old-system*; take what "
                    "you need, and delete the rest.",
    [FAILED] = "The changes to its system could not be restored, and new ones will not be kept. "
               "`sudo true` says why.",
};

struct restore {
    struct sandbox *box;
    void (*found)(struct sandbox *box);
};

static void on_restored(void *ctx, json_t *reply, const struct buffer *body,
                        const struct error *err)
{
    auto_free struct restore *restore = ctx;
    struct sandbox *box = restore->box;
    size_t finding = json_get_choice(reply, "found", names, ARRAY_LEN(names));
    /* If all the files are out of date, the earlier notice says so already. */
    const char *earlier = box->notices.from_backend;
    if (notices[finding] && !(finding == INTERRUPTED && earlier))
        box->notices.from_backend = box->system_notice =
            xasprintf("%s%s%s", earlier ?: "", earlier ? " " : "", notices[finding]);
    if (err && sandbox_is_live(box))
        sandbox_abort(box, err);
    else if (finding != NOTHING && sandbox_is_live(box))
        restore->found(box);
    call_gate_end_delay(&box->gate);
    sandbox_release(box);
}

void saved_system_restore(struct sandbox *box, void (*found)(struct sandbox *box))
{
    if (box->has_restored_system)
        return;
    box->has_restored_system = true;
    struct restore *restore = xmalloc(sizeof *restore);
    *restore = (struct restore){ box, found };
    call_gate_delay(&box->gate);
    sandbox_hold(box);
    sandbox_request(box, &(struct request_spec){ .op = "restore_system",
                                                 .timeout_ms = RESTORE_TIMEOUT_MS,
                                                 .done = on_restored,
                                                 .ctx = restore });
}

static void on_system_ready(void *ctx, const struct error *err)
{
    struct sandbox *box = ctx;
    box->is_preparing_system = false;
    sandbox_send_event(box, json_pack("{s:s, s:o*}", "event", "system_ready", "error",
                                      err ? json_from_text(err->message) : NULL));
    sandbox_run_hooks(box, HOOK_SYSTEM_PREPARED);
}

void sandbox_prepare_system(struct sandbox *box)
{
    static const struct error unsupported = {
        ERR_UNAVAILABLE,
        "The system is read-only on this backend. Use an image that has the packages."
    };
    if (box->is_preparing_system || !sandbox_is_live(box))
        return;
    box->is_preparing_system = true;
    if (box->driver->make_writable)
        box->driver->make_writable(box->instance, on_system_ready, box);
    else
        on_system_ready(box, &unsupported);
}
