/* `sandpit gc`: runs one round of a server's garbage collection, for every backend. */
#include <stdio.h>

#include "backends/common/mounts/protection.h"
#include "cli/commands/commands.h"
#include "cli/term/progress.h"
#include "image/image_store.h"
#include "sandbox/project_expiry.h"

struct collector {
    struct gc gc;
    struct audit audit;
    struct backend_options host;
};

/* A backend that this state directory has never used does nothing. */
static size_t remove_all_orphans(struct gc *gc)
{
    const struct collector *collector = container_of(gc, struct collector, gc);
    size_t count = image_store_sweep(collector->host.image_dir);
    for (const struct backend *const *backend = backends; *backend; backend++)
        count += manager_remove_orphans(gc, *backend, &collector->host);
    return count + protection_remove_leftovers(collector->host.state_dir);
}

static void log_removal(struct gc *gc, const char *id, const struct sandbox_metadata *metadata,
                        const char *reason)
{
    audit_event(&container_of(gc, struct collector, gc)->audit, id, metadata, "removed", reason);
}

/* The manager's own collector is cancelled, so that the caller's does the removing and counts it.
 */
static void visit_projects(const struct manager_options *options, struct gc *gc)
{
    static struct manager manager;
    static uv_loop_t loop;
    struct error err;
    if (uv_loop_init(&loop) < 0 || manager_open(&manager, &loop, options, &err) < 0)
        return;
    gc_cancel(&manager.gc);
    manager.gc.projects_due = buffer_take(&gc->projects_due);
    project_expiry_run(&manager);
    while (manager.is_visiting)
        uv_run(&loop, UV_RUN_ONCE);
    manager_close(&manager);
    uv_run(&loop, UV_RUN_DEFAULT);
    manager_free(&manager);
}

int command_gc(const struct settings *settings)
{
    static const struct gc_events events = { remove_all_orphans, log_removal, NULL };
    struct error err;
    struct store store;
    if (store_open(&store, settings->manager.state_dir, &err) < 0) {
        log_line("%s", err.message);
        return 1;
    }
    const struct manager_options *options = &settings->manager;
    uv_loop_t *loop = uv_default_loop();
    struct collector collector = { .host = options->host };
    struct gc *gc = &collector.gc;
    collector.host.state_dir = store.path;
    audit_init(
        &collector.audit, loop, &store,
        &(struct audit_options){ .level = options->audit_level, .retention = options->retention });
    gc_init(gc, loop, &store, options->retention, &events);
    progress_show("Removing what is old or left over");
    gc_do_round(gc);
    if (gc->projects_due.length > 0) {
        progress_show("Saving the unapplied changes of projects");
        visit_projects(options, gc);
        gc_do_round(gc);
    }
    audit_collect(&collector.audit);
    gc_close(gc);
    audit_wind_down(&collector.audit);
    uv_run(loop, UV_RUN_DEFAULT);
    audit_close(&collector.audit);
    gc_clear(gc);
    store_close(&store);
    progress_clear();
    printf("Removed: %zu sandboxes, %zu snapshots, %zu leftovers of killed servers.\n",
           gc->removed.sandboxes, gc->removed.snapshots, gc->removed.orphans);
    return 0;
}
