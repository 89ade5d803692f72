#include "cli/options/config_file.h"

#include "base/utf8.h"
#include "cli/options/values.h"
#include "os/fd.h"

#define MAX_SIZE MIB

struct reading {
    struct settings *settings;
    const char *path;
    unsigned command;
    const json_t *given;
    json_t *keys; /* the keys seen so far, by flag name */
};

static const char *hint_for(const json_error_t *why, const struct buffer *text)
{
    char last = why->position > 0 ? text->data[why->position - 1] : '\0';
    if (json_error_code(why) == json_error_invalid_utf8)
        return "Save it as UTF-8.";
    if (json_error_code(why) == json_error_duplicate_key)
        return "Give each key once, with a list if it has several values.";
    if (strstr(why->text, "'\xc2\xa0'"))
        return "That is a no-break space; type a plain one.";
    if (last == '/' || last == '#')
        return "JSON has no comments.";
    if (strstr(why->text, "invalid escape"))
        return "Write each backslash twice.";
    return "Check the quotes and commas there: JSON has only straight double quotes, and no comma "
           "after a last item.";
}

static json_t *load(const char *path, struct error *err)
{
    auto_buffer struct buffer text = { 0 };
    auto_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read_all(fd, MAX_SIZE, &text) < 0) {
        error_set(err, ERR_INVALID_ARGUMENT,
                  "Cannot read %s: %m. Give --config a JSON file of up to 1 MiB.", path);
        return NULL;
    }
    buffer_drop(&text, utf8_bom_length(text.data, text.length));
    json_error_t why;
    json_auto_t *parsed =
        json_loadb(buffer_text(&text), text.length, JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &why);
    if (json_is_object(parsed))
        return json_incref(parsed);
    if (utf16_has_bom(text.data, text.length) || memchr(buffer_text(&text), '\0', text.length))
        error_set(err, ERR_INVALID_ARGUMENT, "%s is UTF-16, or is not text. Save it as UTF-8.",
                  path);
    else if (parsed || strspn(buffer_text(&text), " \t\r\n") == text.length)
        error_set(err, ERR_INVALID_ARGUMENT,
                  "%s %s. It takes an object, such as {\"idle-timeout\": 300}.", path,
                  parsed ? "does not hold an object" : "is empty");
    else
        error_set(err, ERR_INVALID_ARGUMENT, "%s is not JSON, on line %d: %s. %s", path, why.line,
                  why.text, hint_for(&why, &text));
    return NULL;
}

/* "idle-timeout", "idle_timeout" and "--idle-timeout" all name the same flag. */
static const struct flag *flag_of(const struct reading *reading, const char *key, struct error *err)
{
    auto_free char *name = xasprintf("--%s", key + strspn(key, "-"));
    for (char *at = name; (at = strchr(at, '_'));)
        *at = '-';
    const char *nearest = NULL, *duplicate = json_get_string(reading->keys, name, NULL);
    const struct flag *flag = flag_find(FOR_EVERY, name, &nearest);
    auto_free char *question = did_you_mean_sentence(nearest ? nearest + strlen("--") : NULL, "\"");
    if (!flag)
        error_set(err, ERR_INVALID_ARGUMENT,
                  "%s has an unknown key \"%s\".%s `sandpit serve --help` lists the flags.",
                  reading->path, key, question);
    else if (duplicate)
        error_set(err, ERR_INVALID_ARGUMENT, "%s has both \"%s\" and \"%s\". Keep one.",
                  reading->path, duplicate, key);
    else if (streq(name, "--config") || streq(name, "--help"))
        error_set(err, ERR_INVALID_ARGUMENT, "%s has \"%s\", which is only for the command line.",
                  reading->path, key);
    else if (json_object_set_new(reading->keys, name, json_string(key)) == 0)
        return flag;
    return NULL;
}

/* Returns a description of the expected type, or NULL if the value has that type. */
static const char *check_type(const struct flag *flag, const json_t *value)
{
    if (flag->kind == FLAG_SWITCH)
        return json_is_boolean(value) ? NULL : "true or false, without quotes";
    if (flag->kind == FLAG_SECONDS)
        return json_is_number(value) ? NULL : "a number of seconds, without quotes";
    if (flag->kind == FLAG_COUNT || flag->kind == FLAG_NUMBER)
        return json_is_number(value) ? NULL : "a number, without quotes";
    if (flag->kind < FLAG_BACKENDS)
        return json_is_string(value) ? NULL : "a string";
    bool are_strings = json_is_string(value) || json_is_array(value);
    for (size_t i = 0; i < json_array_size(value); i++)
        are_strings &= json_is_string(json_array_get(value, i));
    return are_strings ? NULL : "a string, or a list of strings";
}

/* A relative path is resolved against the config file's directory, because a client may start the
 * server anywhere. */
static int apply_text(const struct reading *reading, const struct flag *flag, const char *text,
                      struct error *err)
{
    bool is_relative =
        (flag->kind == FLAG_PATH || flag->kind == FLAG_PATHS) && !strchr("/~", *text);
    auto_free char *directory = path_parent(reading->path);
    auto_free char *full_text = is_relative ? xasprintf("%s/%s", directory, text) : xstrdup(text);
    return value_apply(reading->settings, flag,
                       &(const char *){ value_keep(reading->settings, full_text) }, err);
}

static int apply_value(const struct reading *reading, const struct flag *flag, const json_t *value,
                       struct error *err)
{
    auto_buffer struct buffer text = { 0 };
    if (flag->kind == FLAG_TEXTS)
        value_list(reading->settings, flag);
    if (json_is_string(value))
        buffer_puts(&text, json_string_value(value));
    else if (!json_is_array(value))
        json_append_dump(&text, value);
    for (size_t i = 0; i < json_array_size(value); i++) {
        const char *item = json_string_value(json_array_get(value, i));
        if (flag->kind == FLAG_BACKENDS)
            buffer_printf(&text, "%s%s", i ? "," : "", item);
        else if (apply_text(reading, flag, item, err) < 0)
            return -1;
    }
    return json_is_array(value) && flag->kind != FLAG_BACKENDS
               ? 0
               : apply_text(reading, flag, buffer_text(&text), err);
}

static int apply_key(const struct reading *reading, const char *key, const json_t *value,
                     struct error *err)
{
    struct error why;
    const struct flag *flag = flag_of(reading, key, err);
    if (!flag || json_is_null(value))
        return flag ? 0 : -1;
    const char *wanted = check_type(flag, value);
    if (wanted)
        return fail(err, ERR_INVALID_ARGUMENT, "In %s, \"%s\" takes %s.", reading->path, key,
                    wanted);
    if (flag->commands & reading->command && !json_object_get(reading->given, flag->name) &&
        apply_value(reading, flag, value, &why) < 0)
        return fail(err, why.code, "In %s, \"%s\" is wrong: %.800s", reading->path, key,
                    why.message);
    return 0;
}

int config_file_apply(struct settings *settings, unsigned command, const json_t *given,
                      struct error *err)
{
    json_auto_t *config = load(settings->config, err), *keys = json_object();
    struct reading reading = { settings, settings->config, command, given, keys };
    if (!config)
        return -1;
    if (json_object_get(config, "version") &&
        json_get_number(config, "version", 0) != CONFIG_VERSION)
        return fail(err, ERR_INVALID_ARGUMENT,
                    "In %s, \"version\" is not %d, the only one that this sandpit reads. Correct "
                    "it, or upgrade.",
                    reading.path, CONFIG_VERSION);
    json_object_del(config, "version");
    const char *key;
    json_t *value;
    json_object_foreach (config, key, value)
        if (apply_key(&reading, key, value, err) < 0)
            return -1;
    return 0;
}
