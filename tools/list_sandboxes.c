#include <inttypes.h>

#include "sandbox/core/job.h"
#include "sandbox/daemons.h"
#include "sandbox/ports/ports.h"
#include "store/listing.h"
#include "store/snapshots.h"
#include "tools/format/network.h"

#define HEADING_ROOM 200
#define MAX_STORED_SHOWN 500

struct listing {
    uv_work_t work;
    struct listing *next; /* the same client's, which waits for this one */
    struct call *call;
    struct store_listing stored;
    json_t *snapshots;
    size_t unanswered; /* queries for daemons */

    json_t *sandboxes, *expired;
    struct buffer text;
    size_t room, left_out;
};

static json_t *describe(const char *id, const struct sandbox_metadata *record, const char *state,
                        uint64_t idle_ms)
{
    return json_pack("{s:s, s:s?, s:s, s:s, s:o, s:[], s:[], s:[], s:o}", "sandbox_id", id, "name",
                     record->name, "backend", record->backend ?: "", "state", state, "idle_s",
                     json_seconds(idle_ms), "processes", "daemons", "ports", "usage",
                     usage_describe(&record->usage));
}

static json_t *describe_running(struct sandbox *box, json_t *masks)
{
    meter_update(box);
    uint64_t now = uv_now(box->manager->loop);
    json_t *entry =
        describe(box->id, box->metadata, (box->state == SANDBOX_PAUSED) ? "paused" : "running",
                 sandbox_is_busy(box) ? 0 : now - box->active_ms);
    json_object_set_new(entry, "ports", ports_describe(box));

    uint64_t total;
    json_t *daemons = daemons_describe(box, masks, &total);
    if (total > json_array_size(daemons))
        json_set_count(entry, "more_daemons", total - json_array_size(daemons));
    json_object_set_new(entry, "daemons", daemons);

    const struct job *job;
    TAILQ_FOREACH (job, &box->jobs, link)
        json_array_append_new(json_object_get(entry, "processes"),
                              json_pack("{s:s, s:s, s:s, s:b, s:o}", "process_id", job->id,
                                        "language", job->language, "status",
                                        job->began ? "running" : "queued", "background",
                                        job->background, "code", job_summary(job, masks)));
    return entry;
}

static void show_if_room(struct listing *listing, const struct buffer *lines)
{
    if (listing->text.length + lines->length <= listing->room || listing->text.length == 0)
        buffer_append(&listing->text, lines->data, lines->length);
    else
        listing->left_out++;
}

static void show_usage(const json_t *usage, struct buffer *lines)
{
    buffer_printf(lines,
                  "  used: %.0f s, CPU %.1f s, peak %.0f MB, calls %" PRIu64
                  ", network out %" PRIu64 " B",
                  json_get_number(usage, "wall_s", 0), json_get_number(usage, "cpu_s", 0),
                  json_get_number(usage, "peak_memory_mb", 0), json_get_count(usage, "calls", 0),
                  json_get_count(usage, "bytes_out", 0));
    if (json_get_number(usage, "cost", 0) > 0)
        buffer_printf(lines, ", cost %.4g", json_get_number(usage, "cost", 0));
    buffer_puts(lines, "\n");
}

static void show_daemons(const json_t *entry, struct buffer *lines)
{
    const json_t *daemons = json_object_get(entry, "daemons"), *daemon;
    size_t i;
    if (json_array_size(daemons) > 0)
        buffer_puts(lines,
                    "  left running by finished calls (kill with the process_id ends them):\n");
    json_array_foreach (daemons, i, daemon) {
        buffer_puts(lines, "    ");
        process_describe(daemon, lines);
        buffer_puts(lines, json_object_get(daemon, "process_id") ? "\n" : " (kill it in bash)\n");
    }
    if (json_object_get(entry, "more_daemons"))
        buffer_printf(lines, "    and %" PRIu64 " more\n",
                      json_get_count(entry, "more_daemons", 0));
}

static void show(struct listing *listing, const json_t *entry, const char *state)
{
    const char *id = json_get_string(entry, "sandbox_id", "");
    const char *name = json_get_string(entry, "name", NULL);
    auto_buffer struct buffer lines = { 0 };
    buffer_printf(&lines, "%s%s%s%s: %s, idle %.0f s%s\n", id, name ? " (" : "", name ?: "",
                  name ? ")" : "", state, json_get_number(entry, "idle_s", 0),
                  streq(id, client_of(listing->call)->default_id) ? ", the default" : "");

    show_usage(json_object_get(entry, "usage"), &lines);

    const json_t *process;
    size_t i;
    json_array_foreach (json_object_get(entry, "processes"), i, process)
        buffer_printf(&lines, "  %s %s %s: %s\n", json_get_string(process, "process_id", ""),
                      json_get_string(process, "status", ""),
                      json_get_string(process, "language", ""),
                      json_get_string(process, "code", ""));

    show_daemons(entry, &lines);

    const json_t *port;
    json_array_foreach (json_object_get(entry, "ports"), i, port)
        buffer_printf(&lines, "  port %d at %s\n", (int)json_get_count(port, "port", 0),
                      json_get_string(port, "url", ""));

    show_if_room(listing, &lines);
}

static void add_running(struct listing *listing)
{
    const struct client *client = client_of(listing->call);
    struct sandbox *box;
    TAILQ_FOREACH (box, &client->manager->sandboxes, link) {
        if (!sandbox_is_live(box) || !client_owns(client, box))
            continue;
        json_t *entry = describe_running(box, task_of(listing->call)->masks);
        show(listing, entry, json_get_string(entry, "state", ""));
        json_array_append_new(listing->sandboxes, entry);
    }
}

static void add_stored(struct listing *listing, const struct store_entry *stored)
{
    const char *id = stored->id;
    const struct sandbox *ours =
        manager_find(client_of(listing->call)->manager, client_of(listing->call)->principal, id);
    if (ours && (ours->stop_reason == STOP_NONE || ours->stop_reason == STOP_DELETE))
        return;
    if (json_array_size(listing->sandboxes) + json_array_size(listing->expired) >=
        MAX_STORED_SHOWN) {
        listing->left_out++;
        return;
    }

    bool elsewhere = !ours && stored->is_locked;
    const struct sandbox_metadata *record =
        ours ? ours->metadata : stored->metadata; /* it may have stopped since the reading */
    bool expired = !elsewhere && record->ended;
    const char *state = elsewhere ? "in_use_elsewhere" : "stopped";
    uint64_t idle_ms = stored->idle_ms;
    json_t *entry = describe(id, record, state, idle_ms);
    auto_buffer struct buffer shown = { 0 };
    buffer_puts(&shown, expired ? "ended (create_sandbox brings its files back)" : state);
    uint64_t kept_ms = retention_of(&client_of(listing->call)->manager->options.retention, record);
    if (!elsewhere && kept_ms != KEEP_FOR_EVER) {
        uint64_t left_s = (kept_ms - MIN(idle_ms, kept_ms)) / 1000;
        auto_free char *left = duration_format(left_s);
        json_set_count(entry, "expires_in_s", left_s);
        buffer_printf(&shown, ", files expire in %s", left);
    }
    show(listing, entry, shown.data);
    json_array_append_new(expired ? listing->expired : listing->sandboxes, entry);
}

/* Snapshots get their room before stopped sandboxes, and are shown after them. */
static struct buffer set_aside_snapshots(struct listing *listing)
{
    size_t start = listing->text.length;
    json_t *entry;
    size_t i;
    json_array_foreach (listing->snapshots, i, entry) {
        json_object_del(entry, "principal");
        json_object_del(entry, "idle_ms");
        auto_buffer struct buffer line = { 0 };
        buffer_printf(&line, "Snapshot '%s' of %s, %" PRIu64 " bytes\n",
                      json_get_string(entry, "name", ""),
                      json_get_string(entry, "sandbox_id", "(it cannot be read)"),
                      json_get_count(entry, "bytes", 0));
        show_if_room(listing, &line);
    }
    struct buffer lines = { 0 };
    buffer_append(&lines, buffer_text(&listing->text) + start, listing->text.length - start);
    buffer_truncate(&listing->text, start);
    listing->room -= MIN(lines.length, listing->room);
    return lines;
}

static void read_store(uv_work_t *work)
{
    struct listing *listing = container_of(work, struct listing, work);
    const struct client *client = client_of(listing->call);
    listing->stored = store_list(&client->manager->store, client->principal);
    listing->snapshots = snapshot_list(&client->manager->store, client->principal);
}

static void start(struct listing *listing);

static void answer(uv_work_t *work, int status)
{
    auto_free struct listing *listing = container_of(work, struct listing, work);
    struct call *call = listing->call;
    if (listing->next)
        start(listing->next);
    else
        client_of(call)->last_listing = NULL;
    listing->sandboxes = json_array();
    listing->expired = json_array();
    network_describe(call, &client_of(call)->manager->options.policy->hosts);
    task_describe_shares(call);
    listing->room = call_room(call, HEADING_ROOM);

    add_running(listing);
    size_t running = json_array_size(listing->sandboxes);
    auto_buffer struct buffer snapshots = set_aside_snapshots(listing);
    for (size_t i = 0; i < listing->stored.count; i++)
        add_stored(listing, &listing->stored.entries[i]);
    store_listing_clear(&listing->stored);
    json_object_update_new(call->facts,
                           json_pack("{s:o, s:o, s:o}", "sandboxes", listing->sandboxes, "expired",
                                     listing->expired, "snapshots", listing->snapshots));

    auto_buffer struct buffer text = listing->text;
    buffer_append(&text, snapshots.data, snapshots.length);
    if (listing->left_out > 0)
        call_note(call, "%zu that were used less recently are not shown.", listing->left_out);
    if (text.length == 0)
        call_succeed(call, NULL, "There are no sandboxes. create_sandbox makes one.");
    else
        call_succeed(call, &text, "Sandboxes: %zu running. A call starts a stopped one.", running);
}

static void on_refreshed(void *ctx)
{
    struct listing *listing = ctx;
    if (--listing->unanswered == 0)
        uv_queue_work(client_of(listing->call)->manager->loop, &listing->work, read_store, answer);
}

static void start(struct listing *listing)
{
    const struct client *client = client_of(listing->call);
    struct sandbox *box;
    listing->unanswered = 1;
    TAILQ_FOREACH (box, &client->manager->sandboxes, link)
        if (client_owns(client, box) && daemons_refresh(box, on_refreshed, listing))
            listing->unanswered++;
    on_refreshed(listing);
}

/* One at a time for each client, as launches need the thread pool too. */
void tool_list_sandboxes(struct call *call, struct sandbox *box)
{
    struct client *client = client_of(call);
    struct listing *listing = xmalloc(sizeof *listing);
    *listing = (struct listing){ .call = call };
    if (client->last_listing)
        client->last_listing->next = listing;
    else
        start(listing);
    client->last_listing = listing;
}
