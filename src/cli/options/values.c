#include "cli/options/values.h"

#include <ctype.h>
#include <pwd.h>
#include <strings.h>
#include <unistd.h>

#include "base/clock.h"
#include "validate/findings.h"

const char *value_keep(struct settings *settings, const char *text)
{
    json_t *string = json_string_nocheck(text);
    json_array_append_new(settings->strings, string);
    return json_string_value(string);
}

const char *home_directory(void)
{
    const char *home = getenv("HOME");
    const struct passwd *account = home && *home ? NULL : getpwuid(geteuid());
    return account ? account->pw_dir : home;
}

/* Paths are made absolute because clients start servers in arbitrary directories. "~" is expanded
 * because they do so without a shell. */
static const char *absolute_path(struct settings *settings, const char *given)
{
    bool at_home = (streq(given, "~") || starts_with(given, "~/")) && home_directory();
    auto_free char *here = given[0] == '/' || at_home ? NULL : getcwd(NULL, 0);
    auto_free char *path = at_home ? xasprintf("%s%s", home_directory(), given + 1)
                                   : xasprintf("%s%s%s", here ?: "", here ? "/" : "", given);
    return value_keep(settings, path);
}

static int read_backends(const char *names, struct enabled_backends *out, struct error *err)
{
    auto_free char *list = xstrdup(names);
    out->count = 0;
    for (char *rest = list, *name; (name = strsep(&rest, ", "));) {
        const struct backend *backend = backend_find(name);
        if (backend && !enabled_backends_find(out, backend))
            out->list[out->count++] = (struct enabled_backend){ backend, backend->prices };
        if (backend || (!*name && (rest || out->count > 0)))
            continue;
        auto_buffer struct buffer known = { 0 };
        for (size_t i = 0; backends[i]; i++)
            append_to_list(&known, backends[i]->name);
        return fail(err, ERR_INVALID_ARGUMENT, "There is no backend '%s'. This version has: %s.",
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

/* Appends the names to `*list`, which is separated by commas without spaces. */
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
        *list = *name ? value_keep(settings, longer) : *list;
    }
    return 0;
}

static int read_amount(const struct flag *flag, const char *value, void *field, struct error *err)
{
    double number;
    if (!parse_number(value, &number) || number < flag->min || number > flag->max ||
        (flag->kind == FLAG_COUNT && (double)(size_t)number != number))
        return fail(err, ERR_INVALID_ARGUMENT, "%s takes a %s from %.15g to %.15g, not '%s'.",
                    flag->name,
                    flag->kind == FLAG_COUNT    ? "whole number"
                    : flag->kind == FLAG_NUMBER ? "number"
                                                : "number of seconds",
                    flag->min, flag->max, value);
    if (flag->kind == FLAG_COUNT)
        *(size_t *)field = (size_t)number;
    else if (flag->kind == FLAG_NUMBER)
        *(double *)field = number;
    else
        *(uint64_t *)field = seconds_to_ms(number);
    return 0;
}

static int read_choice(const struct flag *flag, const char *value, unsigned *field,
                       struct error *err)
{
    auto_free char *words = xstrdup(flag->value_name);
    unsigned index = 0;
    for (char *rest = words, *word; (word = strsep(&rest, "|")); index++) {
        if (strcasecmp(word, value) == 0) {
            *field = index;
            return 0;
        }
    }
    return fail(err, ERR_INVALID_ARGUMENT, "%s takes one of %s, not '%s'.", flag->name,
                flag->value_name, value);
}

static int read_word(struct settings *settings, const struct flag *flag, const char *value,
                     const char **field, struct error *err)
{
    auto_free char *word = xstrdup(value);
    for (char *at = word; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    *field = value_keep(settings, word);
    return read_choice(flag, value, &(unsigned){ 0 }, err);
}

static int read_switch(const struct flag *flag, const char *value, bool *field, struct error *err)
{
    *field = strcasecmp(value, "true") == 0;
    if (*field || strcasecmp(value, "false") == 0)
        return 0;
    return fail(err, ERR_INVALID_ARGUMENT, "%s takes no value, other than true or false.",
                flag->name);
}

static int read_rules(const char *names, unsigned *skipped, struct error *err)
{
    auto_free char *copy = xstrdup(names);
    auto_buffer struct buffer known = { 0 };
    for (size_t i = 0; i < HAZARDS; i++)
        append_to_list(&known, hazard_rules[i].name);
    for (char *rest = copy, *name; (name = strsep(&rest, ", "));) {
        if (*name && hazard_find(name) == HAZARDS)
            return fail(err, ERR_INVALID_ARGUMENT,
                        "--skip-rule has no rule '%s'. The rules are: %s.", name, known.data);
        *skipped |= *name ? 1U << hazard_find(name) : 0;
    }
    return 0;
}

json_t *value_list(struct settings *settings, const struct flag *flag)
{
    json_t **list = (json_t **)((char *)settings + flag->offset);
    if (!*list)
        json_array_append_new(settings->strings, *list = json_array());
    return *list;
}

int value_apply(struct settings *settings, const struct flag *flag, const char **value,
                struct error *err)
{
    void *field = (char *)settings + flag->offset;
    if (flag->kind == FLAG_PATH || flag->kind == FLAG_PATHS) {
        if (!**value)
            return fail(err, ERR_INVALID_ARGUMENT, "%s is empty. Give it a path.", flag->name);
        *value = absolute_path(settings, *value);
    }
    if (flag->commands & FOR_QUERIES && flag->kind == FLAG_TEXT && *(const char **)field)
        return fail(err, ERR_INVALID_ARGUMENT, "%s can be given once. Make a query for each.",
                    flag->name);
    switch (flag->kind) {
    case FLAG_SWITCH:
        return read_switch(flag, *value, field, err);
    case FLAG_CHOICE:
        return read_choice(flag, *value, field, err);
    case FLAG_WORD:
        return read_word(settings, flag, *value, field, err);
    case FLAG_RULES:
        return read_rules(*value, field, err);
    case FLAG_TEXT:
    case FLAG_PATH:
        *(const char **)field = *value;
        return 0;
    case FLAG_TEXTS:
    case FLAG_PATHS:
        return json_array_append_new(value_list(settings, flag), json_string_nocheck(*value));
    case FLAG_MODULES:
        return read_modules(settings, *value, field, err);
    case FLAG_BACKENDS:
        return read_backends(*value, field, err);
    default:
        return read_amount(flag, *value, field, err);
    }
}
