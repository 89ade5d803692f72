#include "mcp/resource_notify.h"

#include <string.h>
#include <zlib.h>

#include "base/memory.h"
#include "mcp/call.h"

#define LIST_CHANGED "notifications/resources/list_changed"

struct subscription {
    struct mcp_sink *sink;
    json_t *id;
    bool wants_resources;
    LIST_ENTRY(subscription) link;
};

static json_t *subscription_meta(const struct subscription *subscription)
{
    return json_pack("{s:{s:O}}", "_meta", MCP_META_PREFIX "subscriptionId", subscription->id);
}

/* A checksum of the URIs that does not depend on their order. */
static uint64_t fingerprint_of(const json_t *result)
{
    const json_t *resources = json_object_get(result, "resources");
    uint64_t sum = 0;
    for (size_t i = 0; i < json_array_size(resources); i++) {
        const char *uri = json_get_string(json_array_get(resources, i), "uri", "");
        sum += crc32_z(0, (const Bytef *)uri, strlen(uri));
    }
    return sum;
}

void resource_notify_note_listed(struct mcp_peer *peer, const json_t *result, bool modern)
{
    peer->changes.is_listed = peer->notify_sink;
    peer->changes.is_legacy = !modern;
    peer->changes.fingerprint = fingerprint_of(result);
}

static bool is_listening(const struct resource_notify_state *state)
{
    bool is_subscribed = false;
    const struct subscription *each;
    LIST_FOREACH (each, &state->subscriptions, link)
        is_subscribed |= each->wants_resources;
    return state->is_listed && (state->is_legacy || is_subscribed);
}

static void announce(struct mcp_peer *peer)
{
    peer->changes.is_listed = false;
    if (peer->changes.is_legacy)
        peer->notify_sink->notify(peer->notify_sink, mcp_notification(LIST_CHANGED, NULL));
    struct subscription *each;
    LIST_FOREACH (each, &peer->changes.subscriptions, link)
        if (each->wants_resources)
            each->sink->notify(each->sink, mcp_notification(LIST_CHANGED, subscription_meta(each)));
}

static void on_checked(struct mcp_sink *sink, json_t *response)
{
    struct mcp_peer *peer = container_of(sink, struct mcp_peer, changes.check);
    const json_t *result = json_object_get(response, "result");
    peer->changes.is_checking = false;
    if (result && is_listening(&peer->changes) &&
        fingerprint_of(result) != peer->changes.fingerprint)
        announce(peer);
    json_decref(response);
    if (peer->changes.must_check_again)
        resource_notify_check(peer);
}

void resource_notify_check(struct mcp_peer *peer)
{
    struct resource_notify_state *state = &peer->changes;
    state->must_check_again = state->is_checking;
    if (state->is_checking || !is_listening(state))
        return;
    state->is_checking = true;
    state->check = (struct mcp_sink){ .finish = on_checked, .scope = "no client's" };
    json_auto_t *no_arguments = json_object();
    call_start(&(struct call){ .peer = peer,
                               .sink = &state->check,
                               .tool = peer->server->list_resources,
                               .id = json_null() },
               no_arguments);
}

void resource_notify_subscribe(struct mcp_peer *peer, struct mcp_sink *sink, json_t *id,
                               const json_t *wanted)
{
    struct subscription *subscription = xmalloc(sizeof *subscription);
    *subscription =
        (struct subscription){ .sink = sink,
                               .id = json_incref(id),
                               .wants_resources = json_get_flag(wanted, "resourcesListChanged") };
    LIST_INSERT_HEAD(&peer->changes.subscriptions, subscription, link);

    json_t *params = subscription_meta(subscription), *granted = json_object();
    if (subscription->wants_resources)
        json_set_flag(granted, "resourcesListChanged", true);
    json_object_set_new(params, "notifications", granted);
    sink->notify(sink, mcp_notification("notifications/subscriptions/acknowledged", params));
}

static void end(struct subscription *subscription, json_t *response)
{
    struct mcp_sink *sink = subscription->sink;
    LIST_REMOVE(subscription, link);
    json_decref(subscription->id);
    free(subscription);
    sink->finish(sink, response);
}

void resource_notify_unsubscribe(struct mcp_peer *peer, const json_t *id)
{
    struct subscription *each;
    LIST_FOREACH (each, &peer->changes.subscriptions, link)
        if (json_equal(each->id, id)) {
            end(each, NULL);
            return;
        }
}

void resource_notify_end_subscriptions(struct mcp_peer *peer)
{
    for (struct subscription *first; (first = LIST_FIRST(&peer->changes.subscriptions));)
        end(first, mcp_response(first->id, subscription_meta(first), true));
}
