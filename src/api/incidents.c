#include "api/incidents.h"

#include "api/operation_private.h"
#include "net/http.h"

/* Takes the reference to an object from egress_take_incidents. */
static void decode(json_t *by_host, struct incidents *out)
{
    size_t count = json_object_size(by_host);
    *out = (struct incidents){ .is_partial = count > EGRESS_MAX_INCIDENTS, .storage = by_host };
    if (count == 0)
        return;
    out->items = xmalloc(count * sizeof *out->items);
    const char *host;
    json_t *incident;
    json_object_foreach (by_host, host, incident)
        out->items[out->count++] =
            (struct incident){ .host = host,
                               .reason = json_get_string(incident, "why", NULL),
                               .is_blocked = json_get_flag(incident, "blocked"),
                               .is_dns_query = json_get_flag(incident, "look_up") };
}

void api_take_incidents(struct operation *op, struct incidents *out)
{
    decode(egress_take_incidents(sandbox_egress(op->box), op->job_id), out);
}

void api_take_browser_incidents(struct operation *op, const json_t *urls, struct incidents *out)
{
    json_auto_t *all = egress_take_incidents(sandbox_egress(op->box), EGRESS_BROWSER);
    json_t *wanted = json_object();
    for (size_t i = 0; i < json_array_size(urls); i++) {
        struct http_url url;
        if (!http_parse_url(json_string_value(json_array_get(urls, i)) ?: "", &url))
            continue;
        auto_free char *host = endpoint_as_rule(&url.endpoint);
        json_object_set(wanted, host, json_object_get(all, host));
    }
    decode(wanted, out);
}

void incidents_clear(struct incidents *incidents)
{
    free(incidents->items);
    json_decref(incidents->storage);
    *incidents = (struct incidents){ 0 };
}
