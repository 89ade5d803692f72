/* A list of the hosts that may be reached. Like hosts.h, it is pure. */
#pragma once

#include "base/json.h"
#include "net/hosts.h"

/* All zeroes allows nothing. */
struct rules {
    struct host_rule *items;
    size_t count;
};

/* Permission to connect, and the rule that gives it. */
struct permit {
    struct endpoint endpoint; /* as the server calls it, so never HOST_ALIAS */
    enum reach reach;
    const struct host_rule *rule;
    enum reach upload_reach; /* by the rules that are not download-only */
};

/* One that is there already is left out. */
void rules_append(struct rules *rules, const struct host_rule *rule);

/* Reads an array of strings, or NULL. */
int rules_read(struct rules *rules, const json_t *texts, struct error *err);
json_t *rules_describe(const struct rules *rules);

/* The same for the download-only hosts that no other rule matches. */
json_t *rules_describe_download_only(const struct rules *rules);
void rules_clear(struct rules *rules);

/* Appends as much of `text` as the ceiling allows: with no port, that is the ceiling's ports. What
 * is download-only there stays so. Fails with `denied` if it names a host that the ceiling does
 * not. */
int rules_narrow(const struct rules *ceiling, const char *text, struct rules *into,
                 struct error *err);

/* Of several rules that match, the one that reaches furthest counts. */
bool rules_permit(const struct rules *rules, const struct endpoint *endpoint, struct permit *out);
bool rules_permit_some_port(const struct rules *rules, const struct endpoint *endpoint);

/* The value of --allow-host that would permit it. The caller frees it. */
char *rules_remedy(const struct endpoint *endpoint);
