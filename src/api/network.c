#include "api/network.h"

#include "api/core/operation_private.h"
#include "net/http.h"

/* Takes the reference to an object from egress_take_failures. */
static void decode(json_t *by_host, struct network_failures *out)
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
                                     .is_dns_query = json_get_flag(failure, "look_up") };
}

void api_take_network_failures(struct operation *op, struct network_failures *out)
{
    decode(egress_take_failures(sandbox_egress(op->box), op->job_id), out);
}

void api_take_browser_failures(struct operation *op, const json_t *urls,
                               struct network_failures *out)
{
    json_auto_t *all = egress_take_failures(sandbox_egress(op->box), EGRESS_BROWSER);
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

void network_failures_clear(struct network_failures *failures)
{
    free(failures->items);
    json_decref(failures->storage);
    *failures = (struct network_failures){ 0 };
}
