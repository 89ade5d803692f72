#include "api/network.h"

#include "api/core/operation_private.h"
#include "api/core/user.h"
#include "net/http.h"
#include "sandbox/hosts.h"

/* The host's own loopback is offered too, as that is where a user's dev servers are. */
static bool is_worth_offering(const struct egress_failure *failure)
{
    struct endpoint endpoint;
    return failure->lacks_rule && endpoint_parse(failure->host, &endpoint) &&
           (host_may_be_offered(endpoint.host) || streq(endpoint.host, HOST_ALIAS));
}

static char *allow_command(const struct operation *op, const struct network_failures *failures)
{
    struct buffer command = { 0 };
    for (size_t i = 0; i < failures->count && !sandbox_metadata(op->box)->is_temporary; i++) {
        if (!is_worth_offering(&failures->items[i]))
            continue;
        if (command.length == 0)
            user_begin_command(op, "allow", &command);
        append_shell_word(&command, failures->items[i].host);
    }
    if (command.length > 0)
        user_add_place_flags(op, &command);
    return command.data;
}

/* Takes the reference to an object from egress_take_failures. */
static void decode(const struct operation *op, json_t *by_host, struct network_failures *out)
{
    size_t count = json_object_size(by_host);
    *out =
        (struct network_failures){ .is_partial = count > EGRESS_MAX_FAILURES, .storage = by_host };
    if (count == 0)
        return;
    out->items = xmalloc(count * sizeof *out->items);
    const char *host;
    json_t *failure;
    json_object_foreach (by_host, host, failure)
        out->items[out->count++] =
            (struct egress_failure){ .host = host,
                                     .why = json_get_string(failure, "why", NULL),
                                     .is_blocked = json_get_flag(failure, "blocked"),
                                     .lacks_rule = json_get_flag(failure, "lacks_rule"),
                                     .is_dns_query = json_get_flag(failure, "look_up") };
    out->command = allow_command(op, out);
}

void api_take_network_failures(struct operation *op, struct network_failures *out)
{
    decode(op, egress_take_failures(sandbox_egress(op->box), op->job_id), out);
}

static char *host_of(const char *text)
{
    struct http_url url;
    return http_parse_url(text, &url) ? endpoint_as_rule(&url.endpoint) : NULL;
}

void api_take_browser_failures(struct operation *op, const json_t *urls,
                               struct network_failures *out)
{
    json_auto_t *all = egress_take_failures(sandbox_egress(op->box), EGRESS_BROWSER);
    json_t *wanted = json_object();
    for (size_t i = 0; i < json_array_size(urls); i++) {
        auto_free char *host = host_of(json_string_value(json_array_get(urls, i)) ?: "");
        if (host)
            json_object_set(wanted, host, json_object_get(all, host));
    }
    decode(op, wanted, out);
}

const struct egress_failure *network_failures_find(const struct network_failures *failures,
                                                   const char *url)
{
    auto_free char *host = host_of(url);
    for (size_t i = 0; host && i < failures->count; i++)
        if (streq(failures->items[i].host, host))
            return &failures->items[i];
    return NULL;
}

void network_failures_clear(struct network_failures *failures)
{
    free(failures->items);
    free(failures->command);
    json_decref(failures->storage);
    *failures = (struct network_failures){ 0 };
}

int api_narrow_hosts(struct operation *op, json_t *hosts, struct error *err)
{
    __attribute__((cleanup(host_rules_clear))) struct host_rules rules = { 0 };
    for (size_t i = 0; i < json_array_size(hosts); i++)
        if (host_rules_narrow(&op->manager->options.policy->hosts,
                              json_string_value(json_array_get(hosts, i)) ?: "", &rules, err) < 0)
            return -1;
    struct sandbox_metadata *metadata = sandbox_metadata(op->box);
    json_decref(metadata->allow_hosts);
    metadata->allow_hosts = json_incref(hosts);
    sandbox_save_metadata(op->box);
    hosts_update(op->box);
    return 0;
}

/* Allowing */

/* Changes `granted_hosts`, and appends the host in its canonical form to the list. */
static int change_grant(struct operation *op, struct sandbox_metadata *metadata,
                        const struct allow_request *request, const char *text, struct buffer *list,
                        struct error *err)
{
    struct host_rule rule;
    if (host_rule_parse(text, &rule, err) < 0)
        return -1;
    auto_free char *host = host_rule_format(&rule);
    append_to_list(list, host);
    bool was_for_all =
        request->undo && hosts_revoke_from_principal(op->manager, op->client->principal, host);
    if (request->undo && json_object_del(metadata->granted_hosts, host) < 0 && !was_for_all)
        return fail(err, ERR_NOT_FOUND,
                    "%s is not among the hosts that you have allowed this sandbox. `sandpit "
                    "ls --json` lists those.",
                    host);
    if (request->is_offered && !host_may_be_offered(rule.endpoint.host))
        return fail(err, ERR_DENIED, "%s is a private address. Use `sandpit allow`.", host);
    return request->undo ? 0 : hosts_grant(metadata, host, request->is_offered, err);
}

/* Changes all or none, and returns a sentence that says so. */
static char *change_grants(struct operation *op, struct sandbox_metadata *metadata,
                           const struct allow_request *request, struct error *err)
{
    struct sandbox_metadata draft = { .granted_hosts = json_copy(metadata->granted_hosts) };
    auto_buffer struct buffer list = { 0 };
    for (size_t i = 0; i < json_array_size(request->hosts); i++) {
        const char *text = json_string_value(json_array_get(request->hosts, i)) ?: "";
        if (change_grant(op, &draft, request, text, &list, err) < 0) {
            json_decref(draft.granted_hosts);
            return NULL;
        }
    }
    json_decref(metadata->granted_hosts);
    metadata->granted_hosts = draft.granted_hosts;
    return xasprintf("The user %s %.600s for this sandbox.",
                     request->undo ? "no longer allows" : "allowed", buffer_text(&list));
}

int api_allow_hosts(struct operation *op, const struct allow_request *request, struct error *err)
{
    struct manager *manager = op->manager;
    const char *principal = op->client->principal;
    struct sandbox *box = manager_find(manager, principal, op->spec.sandbox);
    auto_sandbox_dir struct sandbox_dir dir = { 0 };
    if (!box && store_claim(&manager->store, principal, op->spec.sandbox, &dir, err) < 0)
        return -1;
    auto_free char *sentence =
        change_grants(op, box ? sandbox_metadata(box) : dir.metadata, request, err);
    if (!sentence)
        return -1;
    if (!box) {
        user_note_stored_action(manager, &dir, sentence);
        return store_save(&dir, err);
    }
    hosts_update(box);
    user_note_action(box, "%s", sentence);
    return 0;
}
