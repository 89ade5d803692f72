/* An allowlist of hosts, made of the rules in hosts.h. Does no I/O. */
#pragma once

#include "base/json.h"
#include "net/hosts.h"

/* A zeroed list allows nothing. */
struct host_rules {
    struct host_rule *items;
    size_t count;
};

/* Permission to connect, and the rule that grants it. */
struct permit {
    struct endpoint endpoint; /* as seen from the server, so never HOST_ALIAS */
    enum reach reach;
    const struct host_rule *rule;
    enum reach upload_reach; /* the reach when download-only rules are ignored */
};

/* Appends the rule unless the list already has it. */
void host_rules_append(struct host_rules *rules, const struct host_rule *rule);

/* Appends the rules in a JSON array of strings, which may be NULL. */
int host_rules_read(struct host_rules *rules, const json_t *texts, struct error *err);
json_t *host_rules_describe(const struct host_rules *rules);

/* Like host_rules_describe, but lists only the download-only hosts that no other rule matches. */
json_t *host_rules_describe_download_only(const struct host_rules *rules);
void host_rules_clear(struct host_rules *rules);

/* Appends the part of the rule `text` that `ceiling` allows. A rule without a port inherits the
 * ceiling's ports, and a download-only host stays download-only. Fails with ERR_DENIED if the
 * ceiling does not cover the host. */
int host_rules_narrow(const struct host_rules *ceiling, const char *text, struct host_rules *into,
                      struct error *err);

/* If several rules match, the one with the greatest reach wins. */
bool host_rules_permit(const struct host_rules *rules, const struct endpoint *endpoint,
                       struct permit *out);
bool host_rules_permit_some_port(const struct host_rules *rules, const struct endpoint *endpoint);

/* Returns the --allow-host value that would permit the endpoint. The caller frees it. */
char *host_rules_remedy(const struct endpoint *endpoint);
