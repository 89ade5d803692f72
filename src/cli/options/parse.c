#include "cli/options/parse.h"

#include "cli/options/checks.h"
#include "cli/options/config_file.h"
#include "cli/options/values.h"

#define POOL_UNSET SIZE_MAX
#define RETENTION_UNSET UINT64_MAX

/* In a client's configuration, `--project .` means wherever the client starts the server. */
static bool is_current_directory(const char *path)
{
    if (*path != '.')
        return false;
    const char *rest = path + 1 + strspn(path + 1, "/");
    return (!*rest || streq(rest, ":rw") || streq(rest, ":ro"));
}

/* Parses "--name=value", "--name value" or "--switch", and leaves `*argv` at the last word used. */
static int parse_flag(struct settings *settings, unsigned command, char ***argv, json_t *given,
                      struct error *err)
{
    const char *word = **argv, *equals = strchr(word, '='), *nearest;
    auto_free char *name = xstrndup(word, strcspn(word, "="));
    const struct flag *flag = flag_find(command, name, &nearest);
    if (!flag && flag_find(FOR_EVERY, name, &(const char *){ NULL }))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "%s is a flag of another command. --help lists those of this one.", name);
    if (!flag) {
        auto_free char *question = did_you_mean_sentence(nearest, "");
        return fail(err, ERR_INVALID_ARGUMENT, "This command has no flag %s.%s --help lists them.",
                    name, question);
    }
    if (flag->kind != FLAG_SWITCH && !equals && !(*argv)[1])
        return fail(err, ERR_INVALID_ARGUMENT, "%s needs a value: %s.", name, flag->value_name);

    const char *value = equals ? equals + 1 : flag->kind == FLAG_SWITCH ? "true" : *++*argv;
    const char *typed = value;
    if (value_apply(settings, flag, &value, err) < 0)
        return -1;
    if (streq(flag->name, "--project") && is_current_directory(typed))
        value = typed;
    json_set_flag(given, flag->name, true);
    json_array_append_new(settings->flags,
                          json_from_text(flag->kind == FLAG_SWITCH ? word : flag->name));
    if (flag->kind != FLAG_SWITCH)
        json_array_append_new(settings->flags, json_from_text(value));
    return 0;
}

static int parse_operand(struct settings *settings, unsigned command, const char *word,
                         struct error *err)
{
    if (!settings->operand && command & (FOR_RUN | FOR_CONFIG | FOR_IMAGE | FOR_ONE_SANDBOX))
        settings->operand = word;
    else if (command & (FOR_CHANGES | FOR_ALLOW | FOR_STOP | FOR_RM))
        json_array_append_new(settings->paths, json_from_text(word));
    else if (!settings->second_operand && command & (FOR_IMAGE | FOR_CP))
        settings->second_operand = word;
    else
        return fail(err, ERR_INVALID_ARGUMENT, "'%s' is one argument too many.", word);
    return 0;
}

static int parse_arguments(struct settings *settings, unsigned command, char **argv,
                           struct error *err)
{
    json_auto_t *given = json_object();
    for (bool flags_ended = false; *argv; argv++) {
        bool is_flag = !flags_ended && (*argv)[0] == '-' && (*argv)[1];
        if (is_flag && streq(*argv, "--"))
            flags_ended = true;
        else if ((is_flag ? parse_flag(settings, command, &argv, given, err)
                          : parse_operand(settings, command, *argv, err)) < 0)
            return -1;
    }
    /* A flag that turns a feature off also overrides config keys that depend on that feature. */
    if (settings->redaction == REDACT_OFF)
        json_set_flag(given, "--redact-pattern", true);
    return settings->config && !settings->help ? config_file_apply(settings, command, given, err)
                                               : 0;
}

static int default_state_dir(struct settings *settings, struct error *err)
{
    const char *base = getenv("XDG_STATE_HOME") ?: "";
    if (base[0] != '/' && !home_directory())
        return fail(err, ERR_INVALID_ARGUMENT,
                    "There is no home folder. Set HOME, or --state-dir.");
    auto_free char *path = xasprintf("%s/sandpit", base[0] == '/' ? base : "~/.local/state");
    return value_apply(settings, flag_find(FOR_EVERY, "--state-dir", &base),
                       &(const char *){ path }, err);
}

static int check_spend_quota(const struct manager_options *options, struct error *err)
{
    const struct enabled_backends *offers = &options->backends;
    bool all_are_free = true;
    for (size_t i = 0; i < offers->count; i++)
        all_are_free &= prices_are_zero(&offers->list[i].prices);
    if (options->quotas.spend_a_day > 0 && all_are_free)
        return fail(err, ERR_INVALID_ARGUMENT,
                    "--quota-spend would never be hit, as sandboxes cost nothing. Add a price, "
                    "such as --price %s:hour=0.05.",
                    offers->list[0].backend->name);
    return 0;
}

static int read_prices(struct settings *settings, struct error *err)
{
    struct enabled_backends *offers = &settings->manager.backends;
    const char *example = offers->list[0].backend->name;
    for (size_t i = 0; i < json_array_size(settings->prices); i++) {
        const char *text = json_string_value(json_array_get(settings->prices, i));
        auto_free char *name = xstrndup(text, strcspn(text, ":"));
        const struct backend *backend = strchr(text, ':') ? backend_find(name) : NULL;
        const struct enabled_backend *offer = enabled_backends_find(offers, backend);
        struct prices unused;
        if (!backend)
            return fail(err, ERR_INVALID_ARGUMENT,
                        "--price takes the name of a backend that exists, and its prices, such as "
                        "%s:hour=0.05, not '%s'.",
                        example, text);
        if (prices_parse(text + strlen(name) + 1,
                         offer ? &offers->list[offer - offers->list].prices : &unused, err) < 0)
            return -1;
    }
    return check_spend_quota(&settings->manager, err);
}

static int load_policy(struct settings *settings, unsigned command, struct error *err)
{
    settings->manager.policy = &settings->policy;
    if (policy_load(&settings->policy, &settings->policy_flags,
                    command != FOR_CONFIG && !settings->help, err) < 0 ||
        (command & FOR_RUNNERS && redactor_new(settings->redaction, &settings->policy,
                                               settings->patterns, &settings->redactor, err) < 0))
        return -1;
    settings->manager.redactor = settings->redactor;
    redact_log(settings->redactor);
    return 0;
}

/* Warm sandboxes on a hosted backend cost money, so they need an explicit --pool. */
static void choose_pool(struct manager_options *options)
{
    options->pool_may_cost = options->pool_size != POOL_UNSET;
    if (!options->pool_may_cost)
        options->pool_size = options->backends.list[0].backend->capabilities.hosted ? 0 : 1;
}

static void choose_retention(struct settings *settings)
{
    struct retention *retention = &settings->manager.retention;
    retention->is_explicit = retention->ms != RETENTION_UNSET;
    retention->is_for_team = settings->http.address;
    if (!retention->is_explicit)
        retention->ms = DEFAULT_RETENTION_MS;
}

static void enable_every_backend(struct enabled_backends *enabled)
{
    for (enabled->count = 0; backends[enabled->count]; enabled->count++)
        enabled->list[enabled->count] =
            (struct enabled_backend){ backends[enabled->count], backends[enabled->count]->prices };
}

static int resolve_and_check(struct settings *settings, unsigned command, struct error *err)
{
    if (command & FOR_VISITORS)
        enable_every_backend(&settings->manager.backends);
    choose_retention(settings);
    choose_pool(&settings->manager);
    if (settings_check_http(settings, command, err) < 0 ||
        settings_check_conflicts(settings, err) < 0 || read_prices(settings, err) < 0)
        return -1;
    return load_policy(settings, command, err);
}

static int read_values(struct settings *settings, unsigned command, char **argv, struct error *err)
{
    *settings = (struct settings){ .argv = argv,
                                   .flags = json_array(),
                                   .paths = json_array(),
                                   .strings = json_array(),
                                   .manager.pool_size = POOL_UNSET,
                                   .manager.retention.ms = RETENTION_UNSET };
    for (const struct flag *flag = flag_table; flag->name; flag++)
        if (flag->default_value &&
            value_apply(settings, flag, &(const char *){ flag->default_value }, err) < 0)
            return -1;
    return parse_arguments(settings, command, argv, err);
}

int settings_parse(struct settings *settings, unsigned command, char **argv, struct error *err)
{
    if (read_values(settings, command, argv, err) < 0)
        return -1;
    settings->manager.is_brief = command != FOR_SERVE;
    settings->manager.may_reload = settings->http.address && settings->config;
    struct error why;
    if (resolve_and_check(settings, command, &why) < 0)
        return settings->config ? fail(err, why.code, "With the flags and %s: %.900s",
                                       settings->config, why.message)
                                : fail(err, why.code, "%s", why.message);
    if (!settings->manager.state_dir && default_state_dir(settings, err) < 0)
        return -1;
    auto_free char *store_dir = xasprintf("%s/images", settings->manager.state_dir);
    struct backend_options *host = &settings->manager.host;
    host->image_dir = host->image_dir ?: value_keep(settings, store_dir);
    return settings_check_files(settings, err);
}

static void clear_values(struct settings *settings)
{
    json_decref(settings->flags);
    json_decref(settings->paths);
    json_decref(settings->strings);
}

int settings_reload(const struct settings *running, struct reloaded_settings *out,
                    struct error *err)
{
    __attribute__((cleanup(clear_values))) struct settings settings;
    if (read_values(&settings, FOR_SERVE, running->argv, err) < 0)
        return -1;
    settings.manager.backends = running->manager.backends; /* with the prices that apply */
    out->quotas = settings.manager.quotas;
    return check_spend_quota(&settings.manager, err) < 0
               ? -1
               : host_rules_read(&out->hosts, settings.policy_flags.hosts, err);
}

void settings_clear(struct settings *settings)
{
    redact_log(NULL);
    redactor_free(settings->redactor);
    policy_clear(&settings->policy);
    clear_values(settings);
}
