/* A listing first asks the running sandboxes for their daemons, then reads the store in the thread
 * pool, and then describes everything in one go on the loop. A client's listings run one at a time,
 * since launches need the thread pool too. */
#include "api/list.h"

#include "api/core/operation_private.h"
#include "sandbox/core/idle.h"
#include "sandbox/core/job.h"
#include "sandbox/daemons.h"
#include "sandbox/ports/ports.h"
#include "sandbox/usage/meter.h"
#include "store/listing.h"
#include "store/snapshots.h"

struct listing {
    uv_work_t work;
    struct listing *next; /* the same client's, which waits for this one */
    struct client *client;
    size_t unanswered; /* queries for daemons */
    struct store_listing stored;
    json_t *snapshots;
    api_list_cb *done;
    void *ctx;
};

static struct listed_sandbox describe(const struct client *client, const char *id,
                                      const struct sandbox_metadata *metadata,
                                      enum listed_state state, uint64_t idle_ms)
{
    return (struct listed_sandbox){ .id = id,
                                    .name = metadata->name,
                                    .backend = metadata->backend ?: "",
                                    .project = &metadata->project,
                                    .labels = metadata->labels,
                                    .metadata = metadata,
                                    .state = state,
                                    .is_default = streq(id, client->default_id),
                                    .idle_ms = idle_ms,
                                    .usage = metadata->usage };
}

static void add_ports(const struct sandbox *box, struct listed_sandbox *entry)
{
    json_auto_t *ports = ports_describe(box);
    entry->port_count = json_array_size(ports);
    entry->ports = xmalloc((entry->port_count + 1) * sizeof *entry->ports);
    for (size_t i = 0; i < entry->port_count; i++) {
        const json_t *port = json_array_get(ports, i);
        entry->ports[i] = (struct listed_port){ (uint16_t)json_get_count(port, "port", 0),
                                                xstrdup(json_get_string(port, "url", "")) };
    }
}

static void clear_entry(struct listed_sandbox *entry)
{
    for (size_t i = 0; i < entry->port_count; i++)
        free(entry->ports[i].url);
    free(entry->ports);
    free(entry->jobs);
    free(entry->daemons);
}

static void add_running(const struct client *client, struct sandbox *box, struct buffer *entries)
{
    meter_update(box);
    struct listed_sandbox entry =
        describe(client, sandbox_id(box), sandbox_metadata(box),
                 sandbox_state(box) == SANDBOX_PAUSED ? LISTED_PAUSED : LISTED_RUNNING,
                 sandbox_idle_ms(box));
    add_ports(box, &entry);
    entry.daemons = xmalloc(sizeof *entry.daemons);
    daemons_list(box, entry.daemons);

    for (const struct job *job = job_first(box); job; job = TAILQ_NEXT(job, link))
        entry.job_count++;
    struct listed_job *next = entry.jobs = xmalloc((entry.job_count + 1) * sizeof *entry.jobs);
    for (const struct job *job = job_first(box); job; job = TAILQ_NEXT(job, link))
        *next++ = (struct listed_job){ .id = job->id,
                                       .language = job->language,
                                       .first_line = job->first_line,
                                       .is_queued = !job->began,
                                       .background = job->background };
    buffer_append(entries, &entry, sizeof entry);
}

static void add_stored(const struct client *client, const struct store_entry *stored,
                       struct buffer *entries)
{
    const struct sandbox *ours = manager_find(client->manager, client->principal, stored->id);
    if (ours && (sandbox_is_live(ours) || sandbox_stop_reason(ours) == STOP_DELETE))
        return;
    /* A sandbox of this server may have stopped, and dropped its lock, since the store was read. */
    const struct sandbox_metadata *metadata = ours ? sandbox_metadata(ours) : stored->metadata;
    enum listed_state state = metadata->ended == ENDED_NOT ? LISTED_STOPPED : LISTED_ENDED;
    if (!ours && stored->is_locked && store_is_locked(&client->manager->store, stored->id))
        state = LISTED_ELSEWHERE;

    struct listed_sandbox entry = describe(client, stored->id, metadata, state, stored->idle_ms);
    uint64_t kept_ms = retention_of(&client->manager->options.retention, metadata);
    entry.files_expire = state != LISTED_ELSEWHERE && kept_ms != KEEP_FOR_EVER;
    entry.expires_in_ms = kept_ms - MIN(stored->idle_ms, kept_ms);
    buffer_append(entries, &entry, sizeof entry);
}

static void add_sandboxes(const struct listing *listing, struct buffer *entries,
                          struct list_result *result)
{
    const struct client *client = listing->client;
    for (struct sandbox *box = sandbox_first(client->manager); box; box = sandbox_next(box))
        if (sandbox_is_live(box) && client_owns(client, box))
            add_running(client, box, entries);
    result->running_count = entries->length / sizeof *result->sandboxes;
    for (size_t i = 0; i < listing->stored.count; i++)
        add_stored(client, &listing->stored.entries[i], entries);
    result->sandbox_count = entries->length / sizeof *result->sandboxes;
    result->sandboxes = (void *)entries->data;
}

static struct listed_snapshot *describe_snapshots(const json_t *snapshots)
{
    struct listed_snapshot *entries = xmalloc((json_array_size(snapshots) + 1) * sizeof *entries);
    for (size_t i = 0; i < json_array_size(snapshots); i++) {
        const json_t *snapshot = json_array_get(snapshots, i);
        entries[i] = (struct listed_snapshot){
            .name = json_get_string(snapshot, "name", ""),
            .bytes = json_get_count(snapshot, "bytes", 0),
            .sandbox_id = json_get_string(snapshot, "sandbox_id", NULL),
            .created_at = json_get_count(snapshot, "created_at", 0),
        };
    }
    return entries;
}

static void read_store(uv_work_t *work)
{
    struct listing *listing = container_of(work, struct listing, work);
    const struct client *client = listing->client;
    listing->stored = store_list(&client->manager->store, client->principal);
    listing->snapshots = snapshot_list(&client->manager->store, client->principal);
}

static void start(struct listing *listing);

static void on_store_read(uv_work_t *work, int status)
{
    auto_free struct listing *listing = container_of(work, struct listing, work);
    if (listing->next)
        start(listing->next);
    else
        listing->client->last_listing = NULL;

    auto_buffer struct buffer entries = { 0 };
    auto_free struct listed_snapshot *snapshots = describe_snapshots(listing->snapshots);
    struct list_result result = { .snapshots = snapshots,
                                  .snapshot_count = json_array_size(listing->snapshots) };
    add_sandboxes(listing, &entries, &result);
    listing->done(listing->ctx, &result);

    for (size_t i = 0; i < result.sandbox_count; i++)
        clear_entry(&result.sandboxes[i]);
    store_listing_clear(&listing->stored);
    json_decref(listing->snapshots);
}

static void on_daemons_refreshed(void *ctx)
{
    struct listing *listing = ctx;
    if (--listing->unanswered == 0)
        uv_queue_work(listing->client->manager->loop, &listing->work, read_store, on_store_read);
}

static void start(struct listing *listing)
{
    const struct client *client = listing->client;
    listing->unanswered = 1;
    for (struct sandbox *box = sandbox_first(client->manager); box; box = sandbox_next(box))
        if (client_owns(client, box) && daemons_refresh(box, on_daemons_refreshed, listing))
            listing->unanswered++;
    on_daemons_refreshed(listing);
}

void api_list(struct operation *op, api_list_cb *done, void *ctx)
{
    struct client *client = op->client;
    struct listing *listing = xmalloc(sizeof *listing);
    *listing = (struct listing){ .client = client, .done = done, .ctx = ctx };
    if (client->last_listing)
        client->last_listing->next = listing;
    else
        start(listing);
    client->last_listing = listing;
}
