#include "cli/settings.h"

#include <ctype.h>
#include <pwd.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"

#define FOR_SERVERS (FOR_SERVE | FOR_CONFIG)
#define FOR_ALL (FOR_SERVERS | FOR_RUN | FOR_DOCTOR)
#define MAX_SECONDS 1e10
#define AT(member) offsetof(struct settings, member)

enum kind {
    SWITCH,
    TEXT,
    FOLDER,
    TEXTS, /* these three may be repeated */
    FOLDERS,
    MODULES,
    BACKEND,
    SECONDS,
    COUNT,
    NUMBER,
};

static const struct flag {
    const char *name, *short_name;
    unsigned commands;
    enum kind kind;
    size_t offset;
    const char *value_name, *fallback, *help;
    double least, most;
} flags[] = {
    { "--language", "-l", FOR_RUN, TEXT, AT(language), "LANGUAGE", NULL,
      "python, bash, javascript, ruby, c or cpp (default: as the file says, else python)", 0, 0 },
    { "--code", "-c", FOR_RUN, TEXT, AT(code), "CODE", NULL, "run this instead of a file", 0, 0 },
    { "--timeout", NULL, FOR_RUN, SECONDS, AT(timeout_ms), "SECONDS", NULL,
      "stop the code after this long, and exit with 124", 0.001, MAX_SECONDS },
    { "--sandbox", NULL, FOR_AUDIT, TEXT, AT(audit.sandbox), "ID", NULL,
      "only this sandbox, by id or name", 0, 0 },
    { "--host", NULL, FOR_AUDIT, TEXT, AT(audit.host), "HOST[:PORT]", NULL,
      "only this host, *.suffix or range", 0, 0 },
    { "--verdict", NULL, FOR_AUDIT, TEXT, AT(audit.verdict), "VERDICT", NULL,
      "only allowed, denied or failed", 0, 0 },
    { "--since", NULL, FOR_AUDIT, TEXT, AT(audit.since), "TIME", NULL,
      "from this age (10m, 2h, 7d) or date (2026-01-31T14:00) on", 0, 0 },
    { "--until", NULL, FOR_AUDIT, TEXT, AT(audit.until), "TIME", NULL, "before this age or date", 0,
      0 },
    { "--json", NULL, FOR_DOCTOR | FOR_LS | FOR_AUDIT, SWITCH, AT(json), NULL, NULL, "print JSON",
      0, 0 },
    { "--state-dir", NULL, FOR_ALL | FOR_LS | FOR_GC | FOR_AUDIT, FOLDER, AT(registry.state_dir),
      "DIR", NULL, "where sandboxes' files are kept (default $XDG_STATE_HOME/sandpit)", 0, 0 },
    { "--backend", NULL, FOR_ALL, BACKEND, AT(registry.backend), "NAME", "native",
      "how sandboxes are isolated", 0, 0 },
    { "--share", NULL, FOR_SERVERS, FOLDERS, AT(policy_flags.shares), "DIR[:rw]", NULL,
      "a host folder for copy_files, mounts and repo; repeatable", 0, 0 },
    { "--mount", NULL, FOR_ALL, FOLDERS, AT(policy_flags.mounts), "DIR", NULL,
      "a host folder that every sandbox sees, read-only; repeatable", 0, 0 },
    { "--allow-host", NULL, FOR_ALL, TEXTS, AT(policy_flags.hosts), "HOST[:PORT]", NULL,
      "a name, *.suffix, address, range or * that code may reach; repeatable", 0, 0 },
    { "--allow-registries", NULL, FOR_ALL, SWITCH, AT(policy_flags.registries), NULL, NULL,
      "let code reach the registries that this host's package managers use", 0, 0 },
    { "--git-host", NULL, FOR_SERVERS, TEXTS, AT(policy_flags.git_hosts), "HOST[:PORT]", NULL,
      "where repo may clone from, in place of the four large forges; repeatable", 0, 0 },
    { "--secret", NULL, FOR_ALL, TEXTS, AT(policy_flags.secrets), "NAME@HOST", NULL,
      "send the variable NAME to HOST[:PORT] for code that never sees it; repeatable", 0, 0 },
    { "--chromium", NULL, FOR_SERVERS | FOR_DOCTOR, FOLDER, AT(registry.chromium), "PATH", NULL,
      "the browser for browser_test (default: found on PATH)", 0, 0 },
    { "--expose-bind", NULL, FOR_SERVERS, TEXT, AT(registry.expose_bind), "ADDRESS", NULL,
      "where exposed ports listen (default 127.0.0.1); needs --expose-host", 0, 0 },
    { "--expose-host", NULL, FOR_SERVERS, TEXT, AT(registry.expose_host), "NAME", NULL,
      "the host name in exposed URLs, which then carry a token", 0, 0 },
    { "--memory-mb", NULL, FOR_SERVERS | FOR_RUN, COUNT, AT(registry.limits.memory_mb), "N", "2048",
      "the most memory that a sandbox may use", 16, 1e9 },
    { "--cpus", NULL, FOR_SERVERS | FOR_RUN, NUMBER, AT(registry.limits.cpus), "N", NULL,
      "the most processors that a sandbox may use (default all)", 0.01, 100000 },
    { "--disk-mb", NULL, FOR_SERVERS | FOR_RUN, COUNT, AT(registry.limits.disk_mb), "N", "10240",
      "the most that a sandbox's files may take", 1, 1e9 },
    { "--pids", NULL, FOR_SERVERS | FOR_RUN, COUNT, AT(registry.limits.pids), "N", "1024",
      "the most processes and threads in a sandbox", 8, 4000000 },
    { "--open-files", NULL, FOR_SERVERS | FOR_RUN, COUNT, AT(registry.limits.open_files), "N",
      "8192", "the most descriptors of one process in a sandbox", 1024, 65536 },
    { "--no-cgroups", NULL, FOR_ALL, SWITCH, AT(registry.no_cgroups), NULL, NULL,
      "make no cgroups, and enforce limits as where there are none", 0, 0 },
    { "--allow-gpu", NULL, FOR_SERVERS, SWITCH, AT(registry.allow_gpu), NULL, NULL,
      "let create_sandbox ask for the host's NVIDIA GPUs", 0, 0 },
    { "--no-standby", NULL, FOR_SERVERS, SWITCH, AT(registry.no_standby), NULL, NULL,
      "keep no copy of Python that saves its variables from a crash", 0, 0 },
    { "--idle-timeout", NULL, FOR_SERVERS, SECONDS, AT(registry.idle_timeout_ms), "SECONDS", "900",
      "stop an idle sandbox's processes after this long", 0.001, MAX_SECONDS },
    { "--max-lifetime", NULL, FOR_SERVERS | FOR_RUN, SECONDS, AT(registry.max_lifetime_ms),
      "SECONDS", "86400", "end a sandbox that has run for this long", 0.001, MAX_SECONDS },
    { "--retention", NULL, FOR_SERVERS | FOR_GC, SECONDS, AT(registry.retention_ms), "SECONDS",
      "604800", "delete a stopped sandbox's files after this long", 0, MAX_SECONDS },
    { "--max-sandboxes", NULL, FOR_SERVERS, COUNT, AT(registry.max_sandboxes), "N", "64",
      "how many may run at once", 1, 1000000 },
    { "--pool", NULL, FOR_SERVERS, COUNT, AT(registry.pool_size), "N", "1",
      "how many sandboxes to keep started ahead of time", 0, 1000 },
    { "--preload", NULL, FOR_SERVERS, MODULES, AT(registry.preload), "MODULE[,...]", NULL,
      "Python modules for those to import", 0, 0 },
    { "--max-output", NULL, FOR_SERVERS, COUNT, AT(registry.max_output), "BYTES", "24000",
      "the most text in one result", 100, 16 * MIB },
    { "--require-id", NULL, FOR_SERVERS, SWITCH, AT(require_id), NULL, NULL,
      "have no default sandbox: every call must name one", 0, 0 },
    { "--help", "-h", FOR_ALL | FOR_LS | FOR_GC | FOR_AUDIT, SWITCH, AT(help), NULL, NULL,
      "show this", 0, 0 },
};

static const char *keep(struct settings *settings, const char *text)
{
    json_t *string = json_string_nocheck(text);
    json_array_append_new(settings->strings, string);
    return json_string_value(string);
}

static const char *home_folder(void)
{
    const char *home = getenv("HOME");
    const struct passwd *account = home && *home ? NULL : getpwuid(geteuid());
    return account ? account->pw_dir : home;
}

/* Absolute, since clients start servers in any folder. They run no shell to expand "~" either. */
static const char *absolute_folder(struct settings *settings, const char *given)
{
    bool at_home = (streq(given, "~") || starts_with(given, "~/")) && home_folder();
    auto_free char *here = given[0] == '/' || at_home ? NULL : getcwd(NULL, 0);
    auto_free char *path = at_home ? xasprintf("%s%s", home_folder(), given + 1)
                                   : xasprintf("%s%s%s", here ?: "", here ? "/" : "", given);
    return keep(settings, path);
}

static int read_backend(const char *names, const struct backend **out, struct error *err)
{
    auto_free char *list = xstrdup(names);
    *out = NULL;
    for (char *rest = list, *name; (name = strsep(&rest, ","));) {
        const struct backend *backend = backend_find(name);
        *out = *out ?: backend;
        if (backend)
            continue;
        auto_buffer struct buffer known = { 0 };
        for (size_t i = 0; backends[i]; i++)
            append_to_list(&known, backends[i]->name);
        return fail(err, ERR_INVALID_ARGUMENT, "There is no back end '%s'. This version has: %s.",
                    name, known.data);
    }
    return 0;
}

static bool is_module_name(const char *name)
{
    for (const char *at = name; *at; at++) {
        bool starts_part = at == name || at[-1] == '.';
        if (!isalpha((unsigned char)*at) && *at != '_' &&
            (starts_part || !(isdigit((unsigned char)*at) || (*at == '.' && at[1]))))
            return false;
    }
    return true;
}

/* Adds them to the list, which has commas alone between its names. */
static int read_modules(struct settings *settings, const char *names, const char **list,
                        struct error *err)
{
    auto_free char *copy = xstrdup(names);
    for (char *rest = copy, *name; (name = strsep(&rest, ", "));) {
        if (!is_module_name(name))
            return fail(err, ERR_INVALID_ARGUMENT,
                        "--preload takes names as import does, such as numpy,matplotlib.pyplot, "
                        "not '%s'.",
                        name);
        auto_free char *longer = xasprintf("%s%s%s", *list ?: "", *list ? "," : "", name);
        *list = *name ? keep(settings, longer) : *list;
    }
    return 0;
}

static int read_amount(const struct flag *flag, const char *value, void *place, struct error *err)
{
    double number;
    if (!parse_number(value, &number) || number < flag->least || number > flag->most ||
        (flag->kind == COUNT && (double)(size_t)number != number))
        return fail(err, ERR_INVALID_ARGUMENT, "%s takes a %s from %.15g to %.15g, not '%s'.",
                    flag->name,
                    flag->kind == COUNT    ? "whole number"
                    : flag->kind == NUMBER ? "number"
                                           : "number of seconds",
                    flag->least, flag->most, value);
    if (flag->kind == COUNT)
        *(size_t *)place = (size_t)number;
    else if (flag->kind == NUMBER)
        *(double *)place = number;
    else
        *(uint64_t *)place = seconds_to_ms(number);
    return 0;
}

/* May replace `*value` by a tidier spelling. */
static int apply(struct settings *settings, const struct flag *flag, const char **value,
                 struct error *err)
{
    void *place = (char *)settings + flag->offset;
    if (flag->kind == FOLDER || flag->kind == FOLDERS) {
        if (!**value)
            return fail(err, ERR_INVALID_ARGUMENT, "%s is empty. Give it a path.", flag->name);
        *value = absolute_folder(settings, *value);
    }
    if (flag->commands == FOR_AUDIT && *(const char **)place)
        return fail(err, ERR_INVALID_ARGUMENT, "%s can be given once. Make a query for each.",
                    flag->name);
    switch (flag->kind) {
    case SWITCH:
        *(bool *)place = true;
        return 0;
    case TEXT:
    case FOLDER:
        *(const char **)place = *value;
        return 0;
    case TEXTS:
    case FOLDERS:
        if (!*(json_t **)place)
            json_array_append_new(settings->strings, *(json_t **)place = json_array());
        return json_array_append_new(*(json_t **)place, json_string_nocheck(*value));
    case MODULES:
        return read_modules(settings, *value, place, err);
    case BACKEND:
        return read_backend(*value, place, err);
    default:
        return read_amount(flag, *value, place, err);
    }
}

static const struct flag *find_flag(unsigned command, const char *name, struct error *err)
{
    struct nearest search = { .typed = name };
    for (const struct flag *flag = flags; flag < flags + ARRAY_LEN(flags); flag++) {
        if (!(flag->commands & command))
            continue;
        if (streq(flag->name, name) || (flag->short_name && streq(flag->short_name, name)))
            return flag;
        nearest_offer(&search, flag->name);
    }
    error_set(err, ERR_INVALID_ARGUMENT, "This command has no flag %s. Did you mean %s?", name,
              search.best);
    return NULL;
}

/* Takes "--name=value", "--name value" or "--switch", and steps `*argv` to its last word. */
static int take_flag(struct settings *settings, unsigned command, char ***argv, struct error *err)
{
    const char *word = **argv, *equals = strchr(word, '=');
    auto_free char *name = xstrndup(word, strcspn(word, "="));
    const struct flag *flag = find_flag(command, name, err);
    if (!flag)
        return -1;
    if (flag->kind == SWITCH && equals)
        return fail(err, ERR_INVALID_ARGUMENT, "%s takes no value.", name);
    if (flag->kind != SWITCH && !equals && !(*argv)[1])
        return fail(err, ERR_INVALID_ARGUMENT, "%s needs a value: %s.", name, flag->value_name);

    const char *value = "";
    if (flag->kind != SWITCH)
        value = equals ? equals + 1 : *++*argv;
    if (apply(settings, flag, &value, err) < 0)
        return -1;
    json_array_append_new(settings->flags, json_string(flag->name));
    if (flag->kind != SWITCH)
        json_array_append_new(settings->flags, json_from_text(value));
    return 0;
}

static int default_state_dir(struct settings *settings, struct error *err)
{
    const char *base = getenv("XDG_STATE_HOME") ?: "";
    if (base[0] != '/' && !home_folder())
        return fail(err, ERR_INVALID_ARGUMENT,
                    "There is no home folder. Set HOME, or --state-dir.");
    auto_free char *path = xasprintf("%s/sandpit", base[0] == '/' ? base : "~/.local/state");
    settings->registry.state_dir = absolute_folder(settings, path);
    return 0;
}

static int check_exposure(const struct registry_options *options, struct error *err)
{
    struct endpoint endpoint;
    struct in6_addr address;
    const char *bind = options->expose_bind;
    if (bind && uv_inet_pton(AF_INET, bind, &address) < 0 &&
        uv_inet_pton(AF_INET6, bind, &address) < 0)
        return fail(err, ERR_INVALID_ARGUMENT,
                    "--expose-bind takes an address, such as 0.0.0.0, not '%s'.", bind);
    if (options->expose_host ? !endpoint_parse(options->expose_host, &endpoint) || endpoint.port
                             : bind != NULL)
        return fail(err, ERR_INVALID_ARGUMENT,
                    "For URLs that others can open, give --expose-host the name by which they "
                    "reach this machine, with no scheme or port.");
    return 0;
}

int settings_parse(struct settings *settings, unsigned command, char **argv, struct error *err)
{
    *settings = (struct settings){ .flags = json_array(), .strings = json_array() };
    for (const struct flag *flag = flags; flag < flags + ARRAY_LEN(flags); flag++)
        if (flag->fallback && apply(settings, flag, &(const char *){ flag->fallback }, err) < 0)
            return -1;

    for (bool flags_ended = false; *argv; argv++) {
        bool is_flag = !flags_ended && (*argv)[0] == '-' && (*argv)[1];
        if (is_flag && streq(*argv, "--"))
            flags_ended = true;
        else if (is_flag && take_flag(settings, command, &argv, err) < 0)
            return -1;
        else if (!is_flag && (settings->operand || !(command & (FOR_RUN | FOR_CONFIG))))
            return fail(err, ERR_INVALID_ARGUMENT, "'%s' is one word too many.", *argv);
        else if (!is_flag)
            settings->operand = *argv;
    }
    if (settings->registry.preload && settings->registry.pool_size == 0)
        return fail(err, ERR_INVALID_ARGUMENT,
                    "--preload is for the pool's sandboxes, and --pool is 0. Drop one of the two.");
    settings->registry.policy = &settings->policy;
    if (check_exposure(&settings->registry, err) < 0 ||
        policy_load(&settings->policy, &settings->policy_flags,
                    command != FOR_CONFIG && !settings->help, err) < 0)
        return -1;
    return settings->registry.state_dir ? 0 : default_state_dir(settings, err);
}

void settings_clear(struct settings *settings)
{
    policy_clear(&settings->policy);
    json_decref(settings->flags);
    json_decref(settings->strings);
}

void settings_print_flags(unsigned command)
{
    for (const struct flag *flag = flags; flag < flags + ARRAY_LEN(flags); flag++) {
        if (!(flag->commands & command))
            continue;
        auto_free char *usage =
            xasprintf("%s%s%s %s", flag->short_name ?: "", flag->short_name ? ", " : "", flag->name,
                      flag->value_name ?: "");
        printf("  %-25s %s", usage, flag->help);
        if (flag->fallback)
            printf(" (default %s)", flag->fallback);
        printf("\n");
    }
}
