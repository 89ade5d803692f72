/* `sandpit gc`: one round of a server's janitor, for every back end. */
#include <stdio.h>

#include "backends/mounts/protection.h"
#include "cli/commands.h"
#include "cli/progress.h"
#include "image/shelf.h"
#include "sandbox/strays.h"

struct collector {
    struct janitor janitor;
    struct host_settings host;
};

/* One that this state folder has never used does nothing. */
static size_t tidy_every_backend(struct janitor *janitor)
{
    const struct collector *collector = container_of(janitor, struct collector, janitor);
    size_t count = shelf_sweep(collector->host.image_dir);
    for (const struct backend *const *backend = backends; *backend; backend++)
        count += strays_remove(janitor, *backend, &collector->host);
    return count + protection_remove_leftovers(collector->host.state_dir);
}

int command_gc(const struct settings *settings)
{
    struct error err;
    struct store store;
    if (store_open(&store, settings->registry.state_dir, &err) < 0) {
        log_line("%s", err.message);
        return 1;
    }
    const struct registry_options *options = &settings->registry;
    uv_loop_t *loop = uv_default_loop();
    struct audit audit;
    struct collector collector = { .host = options->host };
    struct janitor *janitor = &collector.janitor;
    collector.host.state_dir = store.path;
    audit_init(
        &audit, loop, &store,
        &(struct audit_options){ .level = options->audit_level, .retention = options->retention });
    janitor_init(janitor, loop, &store, options->retention, tidy_every_backend, &audit);
    progress_show("Removing what is old or left over");
    janitor_do_round(janitor);
    audit_collect(&audit);
    janitor_close(janitor);
    audit_wind_down(&audit);
    uv_run(loop, UV_RUN_DEFAULT);
    audit_close(&audit);
    store_close(&store);
    progress_clear();
    printf("Removed: %zu sandboxes, %zu snapshots, %zu leftovers of killed servers.\n",
           janitor->removed.sandboxes, janitor->removed.snapshots, janitor->removed.strays);
    return 0;
}
