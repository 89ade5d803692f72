#include "e2b/record.h"

#include <openssl/crypto.h>

#include "api/lifecycle.h"
#include "base/clock.h"
#include "image/digest.h"

/* The SDKs decide by this which features they may use. */
#define ENVD_VERSION "0.5.7"

json_t *record_new(const char *template_id, json_t *template)
{
    char secret[SECRET_SIZE];
    secret_generate(secret);
    return json_pack("{s:s, s:s, s:I, s:O, s:{}}", "secret", secret, "template_id", template_id,
                     "started_ms", (json_int_t)clock_ms(CLOCK_REALTIME), "template", template,
                     "contexts");
}

bool record_is_paused(const struct sandbox_metadata *metadata)
{
    return metadata->deadline_ms <= clock_ms(CLOCK_REALTIME);
}

bool record_is_current(const struct sandbox_metadata *metadata)
{
    if (!metadata->e2b || !metadata->principal || metadata->ended == ENDED_BY_KILL)
        return false;
    return metadata->deadline_ms == 0 || metadata->pauses_at_deadline ||
           (!record_is_paused(metadata) && metadata->ended == ENDED_NOT);
}

struct sandbox_metadata *record_find(const struct e2b *e2b, const char *id)
{
    auto_metadata struct sandbox_metadata *metadata = api_peek(e2b->manager, id);
    return metadata && record_is_current(metadata) ? metadata_ref(metadata) : NULL;
}

uint64_t record_started_ms(const struct sandbox_metadata *metadata)
{
    return json_get_count(metadata->e2b, "started_ms", 0);
}

const char *record_default(const struct sandbox_metadata *metadata, const char *name)
{
    return json_get_string(json_object_get(metadata->e2b, "template"), name, NULL);
}

void record_token(const char *id, const struct sandbox_metadata *metadata, enum token_kind kind,
                  char token[static E2B_TOKEN_SIZE])
{
    char digest[DIGEST_SIZE];
    auto_free char *text =
        xasprintf("%s %s %d", json_get_string(metadata->e2b, "secret", ""), id, kind);
    digest_of(text, strlen(text), digest);
    memcpy(token, DIGEST_HEX(digest), E2B_TOKEN_SIZE - 1);
    token[E2B_TOKEN_SIZE - 1] = '\0';
}

bool record_has_token(const char *id, const struct sandbox_metadata *metadata, enum token_kind kind,
                      const char *given)
{
    char token[E2B_TOKEN_SIZE];
    record_token(id, metadata, kind, token);
    return given && strlen(given) == strlen(token) &&
           CRYPTO_memcmp(given, token, strlen(token)) == 0;
}

json_t *record_describe(const struct e2b_call *call, const char *id,
                        const struct sandbox_metadata *metadata)
{
    const struct limits *limits = &call->e2b->manager->options.limits;
    double cpus = metadata->cpus > 0 ? metadata->cpus : limits->cpus;
    const char *template = json_get_string(metadata->e2b, "template_id", "");
    auto_free char *started = time_format(record_started_ms(metadata));
    auto_free char *ends = time_format(metadata->deadline_ms ?: clock_ms(CLOCK_REALTIME));
    json_t *network = json_object_get(metadata->e2b, "network");
    json_t *shown =
        json_pack("{s:s, s:s, s:s, s:s, s:s, s:s, s:s, s:s, s:o, s:{s:s, s:b}, s:O*, s:O*}",
                  "sandboxID", id, "templateID", template, "alias", template, "clientID", "sandpit",
                  "envdVersion", ENVD_VERSION, "startedAt", started, "endAt", ends, "state",
                  record_is_paused(metadata) ? "paused" : "running", "metadata",
                  json_incref(metadata->labels) ?: json_object(), "lifecycle", "onTimeout",
                  metadata->pauses_at_deadline ? "pause" : "kill", "autoResume",
                  json_get_flag(metadata->e2b, "auto_resume"), "network", network,
                  "allowInternetAccess", json_object_get(network, "allow_internet_access"));
    json_set_count(shown, "cpuCount",
                   cpus > 0 ? (uint64_t)(cpus + 0.999) : uv_available_parallelism());
    json_set_count(shown, "memoryMB", metadata->memory_mb ?: limits->memory_mb);
    json_set_count(shown, "diskSizeMB", metadata->disk_mb ?: limits->disk_mb);
    return shown;
}

/* An address has no subdomains, so the names of localhost stand in for it. */
static char *domain_for(const struct e2b_call *call, const char *token)
{
    struct endpoint host = call->reached_at;
    if (host_is_address(host.host))
        strcpy(host.host, "localhost");
    return host.port ? xasprintf("%s.%s:%u", token, host.host, host.port)
                     : xasprintf("%s.%s", token, host.host);
}

json_t *record_describe_access(const struct e2b_call *call, const char *id,
                               const struct sandbox_metadata *metadata)
{
    json_t *shown = record_describe(call, id, metadata);
    char token[E2B_TOKEN_SIZE];
    record_token(id, metadata, TOKEN_ENVD, token);
    json_set_string(shown, "envdAccessToken", token);
    record_token(id, metadata, TOKEN_TRAFFIC, token);
    json_set_string(shown, "trafficAccessToken", token);
    record_token(id, metadata, TOKEN_HOST, token);
    auto_free char *domain = domain_for(call, token);
    json_set_string(shown, "domain", domain);
    return shown;
}

char *record_resolve(const struct sandbox_metadata *metadata, const char *path)
{
    const char *start = record_default(metadata, "cwd") ?: GUEST_USER_HOME;
    auto_free char *joined = streq(path, "~") || starts_with(path, "~/")
                                 ? xasprintf(GUEST_USER_HOME "%s", path + 1)
                                 : path_join(start, path);
    return path_normalize(joined);
}
