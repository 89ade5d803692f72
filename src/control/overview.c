#include "control/overview.h"

#include <inttypes.h>
#include <poll.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "os/fd.h"
#include "sandbox/usage/measure.h"
#include "store/control_socket.h"
#include "store/project.h"
#include "wire/helper_control.h"

/* A server that is suspended or stuck leaves its sandboxes without figures. */
#define STATUS_TIMEOUT_MS 3000
#define SCAN_BUDGET_MS 2000
#define MAX_STATUS (64 * MIB)

struct query {
    uint64_t server;
    int connection, file;
};

static void ask_once(const struct store *store, uint64_t server, struct buffer *queries)
{
    array_each (const struct query, query, queries)
        if (query->server == server)
            return;
    struct query query = { server, control_socket_connect(store, server),
                           memfd_create("status", MFD_CLOEXEC) };
    helper_control_send(query.connection, json_pack("{s:s}", "command", "status"), query.file);
    array_add(queries, query);
}

static json_t *await_status(const struct query *query, uint64_t deadline_ms)
{
    auto_buffer struct buffer text = { 0 };
    struct pollfd reply = { query->connection, POLLIN, 0 };
    if (query->connection < 0 ||
        poll(&reply, 1, (int)(deadline_ms - MIN(monotonic_ms(), deadline_ms))) <= 0 ||
        lseek(query->file, 0, SEEK_SET) < 0 || read_all(query->file, MAX_STATUS, &text) < 0)
        return NULL;
    return json_parse_object(buffer_text(&text), text.length);
}

/* Returns {ID: STATUS}. All the servers are asked before any answer is awaited. */
static json_t *ask_servers(const struct store *store, const struct store_listing *listing)
{
    auto_buffer struct buffer queries = { 0 };
    uint64_t server, deadline_ms = monotonic_ms() + STATUS_TIMEOUT_MS;
    for (size_t i = 0; i < listing->count; i++)
        if (listing->entries[i].is_locked &&
            store_find_server(store, listing->entries[i].id, &server) && server)
            ask_once(store, server, &queries);
    json_t *all = json_object();
    array_each (struct query, query, &queries) {
        json_object_update_new(all, await_status(query, deadline_ms));
        closep(&query->connection);
        closep(&query->file);
    }
    return all;
}

static const char *state_of(const struct store_entry *entry)
{
    if (!entry->metadata)
        return "unreadable";
    if (entry->is_locked)
        return "running";
    return entry->metadata->ended == ENDED_NOT ? "stopped" : "ended";
}

/* Anyone can edit a record, and a terminal would obey control characters in it. */
static const char *if_printable(const char *text)
{
    return text && store_name_is_valid(text) ? text : NULL;
}

static json_t *describe(const struct store_entry *entry)
{
    const struct sandbox_metadata *metadata = entry->metadata ?: &(struct sandbox_metadata){ 0 };
    json_t *allowed = json_array(), *unused;
    const char *host;
    json_object_foreach (metadata->granted_hosts, host, unused)
        json_array_append_new(allowed, json_string(host));
    return json_pack(
        "{s:s?, s:s?, s:s?, s:s?, s:s, s:I, s:o?, s:o, s:o, s:[], s:[], s:[], s:[], s:n, s:n}",
        "sandbox_id", if_printable(entry->id), "name", if_printable(metadata->name), "principal",
        if_printable(metadata->principal), "backend", if_printable(metadata->backend), "state",
        state_of(entry), "idle_s", (json_int_t)(entry->idle_ms / 1000), "project",
        project_describe(&metadata->project), "labels",
        json_copy(metadata->labels) ?: json_object(), "allowed_hosts", allowed, "blocked_hosts",
        "jobs", "processes", "ports", "cpu_percent", "memory_bytes");
}

json_t *control_overview(const struct store *store, const char *principal)
{
    struct store_listing listing = store_list(store, principal);
    json_auto_t *running = ask_servers(store, &listing);
    json_t *sandboxes = json_array();
    uint64_t deadline_ms = monotonic_ms() + SCAN_BUDGET_MS;
    for (size_t i = 0; i < listing.count; i++) {
        const struct store_entry *entry = &listing.entries[i];
        json_t *sandbox = describe(entry);
        json_set_count(sandbox, "disk_bytes", measure_stored(store, entry, deadline_ms));
        json_object_update(sandbox, json_object_get(running, entry->id));
        json_array_append_new(sandboxes, sandbox);
    }
    store_listing_clear(&listing);
    return sandboxes;
}
