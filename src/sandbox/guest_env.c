#include "sandbox/guest_env.h"

#include <ctype.h>

#include "egress/proxy/ca.h"
#include "policy/local_destinations.h"
#include "sandbox/core/sandbox_private.h"
#include "sandbox/start_images.h"

/* The kernel's limits on what a program can be started with are a little higher. */
#define MAX_ENVIRONMENT (512 * KIB)

static void set_all(json_t *env, const char *const *names, const char *value)
{
    for (; *names; names++)
        json_set_string(env, *names, value);
}

static void add_file(json_t *files, const char *path, const char *text)
{
    json_object_set_new(files, path, json_base64(text, strlen(text)));
}

/* Programs can connect without these variables, but the proxy can explain a refusal to them. */
static void add_proxy(json_t *env, const struct host_rules *rules)
{
    auto_free char *url = xasprintf("http://127.0.0.1:%d", GUEST_PROXY_PORT);
    set_all(env, (const char *[]){ "http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY", NULL },
            url);
    set_all(env, (const char *[]){ "no_proxy", "NO_PROXY", NULL }, inside_no_proxy(rules));
}

static void add_git_setting(json_t *env, const char *key, const char *value)
{
    unsigned long count = strtoul(json_get_string(env, "GIT_CONFIG_COUNT", "0"), NULL, 10);
    auto_free char *key_name = xasprintf("GIT_CONFIG_KEY_%lu", count);
    auto_free char *value_name = xasprintf("GIT_CONFIG_VALUE_%lu", count);
    json_set_string(env, key_name, key);
    json_set_string(env, value_name, value);
    json_object_set_new(env, "GIT_CONFIG_COUNT", json_sprintf("%lu", count + 1));
}

static void add_secret(json_t *env, const struct secret *secret)
{
    struct endpoint inside = secret->endpoint;
    if (host_is_sandbox_local(inside.host))
        stpcpy(inside.host, HOST_ALIAS);
    auto_free char *host = endpoint_as_rule(&inside);
    auto_free char *helper = xasprintf("!f() { echo username=%s; echo password=%s; }; f",
                                       secret->placeholder, secret->placeholder);
    json_set_string(env, secret->name, secret->placeholder);
    for (int is_secure = 0; is_secure <= 1; is_secure++) {
        auto_free char *key =
            xasprintf("credential.http%s://%s.helper", is_secure ? "s" : "", host);
        add_git_setting(env, key, helper);
    }
}

/* Chromium's policy file takes each certificate as one line of base64. */
static char *chromium_policy(const char *pem)
{
    json_t *certificates = json_array();
    auto_buffer struct buffer base64 = { 0 };
    auto_free char *copy = xstrdup(pem);
    for (char *rest = copy, *line; (line = strsep(&rest, "\n"));) {
        if (starts_with(line, "-----END"))
            json_array_append_new(certificates, json_from_text(buffer_text(&base64)));
        if (starts_with(line, "-----"))
            buffer_clear(&base64);
        else
            buffer_puts(&base64, line);
    }
    json_auto_t *policy = json_pack("{s:o}", "CACertificates", certificates);
    return json_dumps(policy, JSON_COMPACT);
}

static void add_ca_certificates(json_t *env, json_t *files, const char *pem)
{
    set_all(env,
            (const char *[]){ "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE",
                              "GIT_SSL_CAINFO", "PIP_CERT", "CARGO_HTTP_CAINFO", "CONDA_SSL_VERIFY",
                              "MAMBA_SSL_VERIFY", "AWS_CA_BUNDLE", "DENO_CERT", NULL },
            GUEST_CA_BUNDLE);
    json_set_string(env, "NODE_EXTRA_CA_CERTS", GUEST_EXTRA_CA_BUNDLE);
    json_set_string(env, "SYSTEM_WGETRC", GUEST_NETWORK "/wgetrc");
    add_file(files, GUEST_NETWORK "/wgetrc", "ca_certificate = " GUEST_CA_BUNDLE "\n");
    json_set_string(env, "APT_CONFIG", GUEST_NETWORK "/apt.conf");
    add_file(files, GUEST_NETWORK "/apt.conf", "Acquire::https::CaInfo \"" GUEST_CA_BUNDLE "\";\n");
    auto_free char *policy = chromium_policy(pem);
    add_file(files, GUEST_CHROMIUM_POLICY, policy);
}

/* add_ca_certificates overrides each program's built-in root certificates, and a slim image has no
 * others. So send the host's, if any rule lets code see a server's real certificate. */
static json_t *fallback_ca_bundle(const struct sandbox *box)
{
    const struct host_rules *rules = &box->egress.rules;
    bool sees_certificates = box->manager->options.asks;
    for (size_t i = 0; i < rules->count; i++)
        sees_certificates |= !rules->items[i].download_only;
    bool has_image = box->manager->options.image || box->metadata->image;
    return has_image && sees_certificates
               ? json_from_text(ca_store_system_bundle(box->manager->trust))
               : NULL;
}

bool guest_env_is_connected(const struct sandbox *box)
{
    return box->egress.rules.count > 0 || box->manager->options.asks;
}

/* Adds to `env`, and returns the other members of a body. */
static json_t *network_settings(const struct sandbox *box, json_t *env)
{
    const struct policy *policy = box->manager->options.policy;
    const char *pem = "";
    if (guest_env_is_connected(box)) {
        ca_store_read_certificates(box->manager->trust, policy);
        pem = ca_store_extra_certificates(box->manager->trust);
    }
    json_t *files = json_copy(policy->registry_files);
    if (*pem)
        add_ca_certificates(env, files, pem);
    return json_pack("{s:o, s:o, s:b, s:o*, s:o*}", "files", files, "hosts",
                     host_rules_describe(&box->egress.rules), "asks", box->manager->options.asks,
                     "authorities", *pem ? json_from_text(pem) : NULL, "fallback_authorities",
                     *pem ? fallback_ca_bundle(box) : NULL);
}

json_t *guest_env_body(const struct sandbox *box)
{
    const struct policy *policy = box->manager->options.policy;
    json_t *env = json_copy(policy->registry_env);
    add_proxy(env, &box->egress.rules);
    for (size_t i = 0; i < policy->secret_count; i++)
        add_secret(env, &policy->secrets[i]);
    json_t *body = network_settings(box, env);
    if (box->metadata->e2b)
        json_object_update_new(env, json_pack("{s:s, s:s, s:s}", "HOME", GUEST_USER_HOME, "USER",
                                              GUEST_USER, "LOGNAME", GUEST_USER));
    json_object_update(env, box->metadata->env);
    json_object_set_new(body, "env", env);
    return body;
}

json_t *guest_env_hosts_body(const struct sandbox *box, bool was_connected)
{
    json_auto_t *env = json_object();
    json_t *body = network_settings(box, env);
    json_object_update_existing(env, box->metadata->env);
    if (!was_connected && json_object_size(env) > 0)
        json_object_set(body, "env", env);
    return body;
}

/* A client's sandboxes tend to begin alike. The likely interpreter starts while the result of the
 * create is on its way to the client. */
static json_t *interpreters_to_start(const struct sandbox *box)
{
    const struct manager *manager = box->manager;
    const char *likely = *manager->first_language ? manager->first_language : "bash";
    bool is_cheap = (streq(likely, "bash") && !box->metadata->e2b) ||
                    (streq(likely, "python") && start_images_may_use(box));
    if (box->was_warm)
        return json_pack("{s:n, s:s}", "bash", "python", manager->options.preload ?: "");
    if (box->is_new && !box->metadata->is_temporary && is_cheap)
        return json_pack("{s:n}", likely);
    return json_object();
}

json_t *guest_env_arguments(const struct sandbox *box)
{
    json_t *args = json_pack("{s:o}", "warm", interpreters_to_start(box));
    json_set_count(args, "max_output", box->manager->options.max_output);
    json_set_count(args, "memory_mb", box->spec.limits.memory_mb);
    json_set_count(args, "disk_mb", box->spec.limits.disk_mb);
    json_set_count(args, "pids", box->spec.limits.pids);
    json_set_count(args, "open_files", box->spec.limits.open_files);
    json_set_flag(args, "standby", !box->manager->options.no_standby);
    json_set_flag(args, "margins",
                  box->manager->options.redactor && !box->manager->options.is_brief);
    json_set_flag(args, "validate", box->manager->options.validation != VALIDATE_OFF);
    json_set_flag(args, "block", box->manager->options.validation == VALIDATE_BLOCK);
    json_set_count(args, "skipped_rules", box->manager->options.skipped_rules);
    json_set_flag(args, "as_user", box->metadata->e2b);
    json_set_flag(args, "empty", box->is_new);
    if (start_images_may_use(box))
        json_set_string(args, "start_images", box->manager->options.preload ?: "");
    return args;
}

static bool is_valid_name(const char *name, bool for_shell)
{
    for (const char *at = name; *at; at++)
        if (*at == '=' || (for_shell && !isalpha((unsigned char)*at) && *at != '_' &&
                           (at == name || !isdigit((unsigned char)*at))))
            return false;
    return *name && strlen(name) <= KIB;
}

int guest_env_check(json_t *variables, bool for_shell, struct error *err)
{
    size_t total = 0;
    const char *name;
    json_t *value;
    json_object_foreach (variables, name, value) {
        if (!is_valid_name(name, for_shell))
            return fail(err, ERR_INVALID_ARGUMENT,
                        "'%.60s' in env is not a valid variable name. Send {\"NAME\": \"value\"}.",
                        name);
        total += strlen(name) + json_string_length(value) + 2 + sizeof(char *);
    }
    if (total > MAX_ENVIRONMENT)
        return fail(err, ERR_LIMIT, "env is over 512 KiB. Put the data in a file instead.");
    return 0;
}
