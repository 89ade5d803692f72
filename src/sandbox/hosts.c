#include "sandbox/hosts.h"

#include "egress/proxy_conn.h"
#include "sandbox/guest_env.h"

#define MAX_GRANTS 256

void hosts_update(struct sandbox *box)
{
    bool was_connected = guest_env_is_connected(box);
    if (!sandbox_is_live(box))
        return;
    bool is_changed = egress_update_rules(sandbox_egress(box));
    proxy_conn_close_withdrawn(sandbox_egress(box));
    sandbox_flush(box);
    if (!is_changed)
        return;
    json_auto_t *settings = guest_env_hosts_body(box, was_connected);
    struct buffer body = { 0 };
    json_append_dump(&body, settings);
    sandbox_request(box, &(struct request_spec){
                             .op = "set_hosts", .body = &body, .done = request_ignore_reply });
}

void hosts_update_all(struct manager *manager)
{
    for (struct sandbox *box = sandbox_first(manager); box; box = sandbox_next(box))
        hosts_update(box);
}

static json_t *object_at(json_t *parent, const char *key)
{
    if (!json_object_get(parent, key))
        json_object_set_new(parent, key, json_object());
    return json_object_get(parent, key);
}

int hosts_grant(struct sandbox_metadata *metadata, const char *rule, bool public_only,
                struct error *err)
{
    json_t *granted = metadata->granted_hosts = metadata->granted_hosts ?: json_object();
    const json_t *earlier = json_object_get(granted, rule);
    if (!earlier && json_object_size(granted) >= MAX_GRANTS)
        return fail(err, ERR_LIMIT,
                    "A sandbox may be allowed %d hosts of its own. Take some back with `sandpit "
                    "allow --undo`, and allow a *.suffix.",
                    MAX_GRANTS);
    json_set_flag(granted, rule, public_only && !json_is_false(earlier));
    return 0;
}

void hosts_grant_to_principal(struct sandbox *box, const char *rule)
{
    struct manager *manager = sandbox_manager(box);
    json_t *grants = object_at(manager->principal_grants, sandbox_metadata(box)->principal);
    if (!json_object_get(grants, rule) && json_object_size(grants) >= MAX_GRANTS)
        json_drop_oldest(grants);
    json_set_flag(object_at(grants, rule), sandbox_id(box), true);
    hosts_update_all(manager);
}

bool hosts_revoke_from_principal(struct manager *manager, const char *principal, const char *rule)
{
    if (json_object_del(json_object_get(manager->principal_grants, principal), rule) < 0)
        return false;
    hosts_update_all(manager);
    return true;
}
