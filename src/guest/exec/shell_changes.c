/* Theory of operation
 *
 * A saved state is a script that drivers/bash/driver.sh prints, in this order:
 *
 *   shopt and umask, `declare` for each variable, the functions, "#aliases", `alias` for each
 *   alias, "#saved", and a `declare` for each variable that shell_record_override has added
 *
 * A variable or alias that is the same in both states is left out of both. One that was removed
 * stays in the first state, without its value. A function's end cannot be found without a parser
 * for bash, so the functions are left out only if none has changed.
 *
 * A changed value may still contain one from the environment, as after PATH=$PATH:/x. That part
 * becomes a reference, which drivers/bash/merge.sh looks up in the next shell's environment. Only
 * the result of an assignment is known, so find_reference has to tell a copy from a coincidence.
 *
 * Code can write anything into a state. It then harms only its own next shell. */
#include "guest/exec/shell_changes.h"

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"

#define ALIASES "\n#aliases\n"
#define TRAILER "\n#saved\n"
#define DECLARE "declare -"
#define ALIAS "alias "
/* A shorter value, such as 1 or "production", may well be in another variable by chance. */
#define MIN_DISTINCTIVE_LENGTH 12

struct state {
    struct buffer options, functions;
    json_t *variables, *aliases, *overrides; /* each name's statement, without the newline */
};

static void state_clear(struct state *state)
{
    buffer_clear(&state->options);
    buffer_clear(&state->functions);
    json_decref(state->variables);
    json_decref(state->aliases);
    json_decref(state->overrides);
}
#define auto_state __attribute__((cleanup(state_clear)))

/* Parsing */

static bool is_quote(const char *text)
{
    return *text == '"' || *text == '\'' || (text[0] == '$' && text[1] == '\'');
}

/* Decodes what follows a backslash in $'...', and moves past it. */
static char read_escape(const char **at)
{
    static const char letters[] = "abEefnrtv", bytes[] = "\a\b\033\033\f\n\r\t\v";
    size_t digits = strspn(*at, "01234567");
    if (digits == 0) {
        const char *escaped = (*at)++, *letter = strchr(letters, *escaped);
        return *(letter ? bytes + (letter - letters) : escaped);
    }
    unsigned value = 0;
    for (size_t i = 0; i < MIN(digits, 3); i++)
        value = value * 8 + (unsigned)(*(*at)++ - '0');
    return (char)value;
}

/* Returns the end of the quoted string at `at`. Appends its value to `value`, unless that is NULL.
 */
static const char *read_quoted(const char *at, struct buffer *value)
{
    char kind = *at, end = kind == '"' ? '"' : '\'';
    at += kind == '$' ? 2 : 1;
    while (*at && *at != end) {
        char byte = *at++;
        if (byte == '\\' && *at && kind == '$')
            byte = read_escape(&at);
        else if (byte == '\\' && *at && kind == '"')
            byte = *at++;
        if (value)
            buffer_append(value, &byte, 1);
    }
    return *at ? at + 1 : at;
}

static const char *skip_token(const char *at)
{
    if (is_quote(at))
        return read_quoted(at, NULL);
    return at + (at[0] == '\\' && at[1] ? 2 : 1);
}

/* Adds the statements that begin with `prefix` to `table`, and returns what follows them. */
static const char *read_statements(const char *at, const char *prefix, json_t *table)
{
    while (starts_with(at, prefix)) {
        const char *start = at, *name = at + strcspn(at, " ") + 1;
        while (*at && *at != '\n')
            at = skip_token(at);
        if (*name == '-')
            name += strcspn(name, " \n");
        name += strspn(name, " '");
        auto_free char *key = xstrndup(name, strcspn(name, "=\n"));
        json_object_set_new_nocheck(table, key, json_stringn_nocheck(start, (size_t)(at - start)));
        at += *at == '\n';
    }
    return at;
}

static const char *find_last(const char *text, const char *part)
{
    const char *last = NULL;
    for (const char *at = text; (at = strstr(at, part)); at++)
        last = at;
    return last;
}

static struct state parse_state(const char *text)
{
    struct state state = { .variables = json_object(),
                           .aliases = json_object(),
                           .overrides = json_object() };
    const char *at = text;
    while (starts_with(at, "shopt ") || starts_with(at, "umask ")) {
        at = strchrnul(at, '\n');
        at += *at == '\n';
    }
    buffer_append(&state.options, text, (size_t)(at - text));
    at = read_statements(at, DECLARE, state.variables);
    if (at == text)
        return state;

    /* A marker's first newline ends the line before it. */
    const char *aliases = find_last(at - 1, ALIASES), *trailer = find_last(at - 1, TRAILER);
    if (aliases || trailer)
        buffer_append(&state.functions, at, (size_t)((aliases ?: trailer) + 1 - at));
    if (aliases)
        read_statements(aliases + strlen(ALIASES), ALIAS, state.aliases);
    if (trailer)
        read_statements(trailer + strlen(TRAILER), DECLARE, state.overrides);
    return state;
}

/* References to the environment */

struct statement {
    const char *name;
    bool is_alias;
    char *const *environment;
    json_t *needed; /* the keys are the variables without which its value would be wrong */
};

struct reference {
    const char *entry; /* of the environment; NULL if none was found */
    size_t name_length, length;
    bool extends_itself;
};

static bool is_list_separator(char byte)
{
    return byte == '\0' || byte == ':' || byte == ' ';
}

/* Finds the longest value from the environment that starts at `at` in `value`. A variable's own
 * value counts as an item of a list. Any other must be distinctive. A path is not, as it names the
 * same file in a snapshot whatever the next environment says. */
static struct reference find_reference(const struct statement *statement, const char *value,
                                       const char *at)
{
    struct reference best = { 0 };
    for (char *const *entry = statement->environment; *entry; entry++) {
        size_t name_length = strcspn(*entry, "=");
        const char *given = *entry + name_length + ((*entry)[name_length] == '=');
        if (*given != *at || !starts_with(at, given))
            continue;
        size_t length = strlen(given);
        bool is_own = !statement->is_alias && strlen(statement->name) == name_length &&
                      starts_with(*entry, statement->name) && is_list_separator(at[length]) &&
                      (at == value || is_list_separator(at[-1]));
        bool is_distinctive =
            length >= MIN_DISTINCTIVE_LENGTH && (*given != '/' || starts_with(*entry, "PATH="));
        if (is_own ? length >= best.length : is_distinctive && length > best.length)
            best =
                (struct reference){ *entry, name_length, length, is_own && !streq(value, given) };
    }
    return best;
}

static void append_quoted(struct buffer *out, const char *text, size_t length)
{
    buffer_puts(out, "'");
    for (size_t i = 0; i < length; i++)
        if (text[i] == '\'')
            buffer_puts(out, "'\\''");
        else
            buffer_append(out, text + i, 1);
    buffer_puts(out, "'");
}

/* Returns false, and appends nothing, if the value has nothing from the environment. */
static bool append_with_references(struct buffer *out, const struct statement *statement,
                                   const char *value)
{
    const char *literal = value;
    for (const char *at = value; *at;) {
        struct reference found = find_reference(statement, value, at);
        if (!found.entry) {
            at++;
            continue;
        }
        auto_free char *name = xstrndup(found.entry, found.name_length);
        append_quoted(out, literal, (size_t)(at - literal));
        buffer_printf(out, "\"${__sandpit_environment[%s]}\"", name);
        if (!found.extends_itself)
            json_object_set_new_nocheck(statement->needed, name, json_true());
        literal = at += found.length;
    }
    if (literal != value)
        append_quoted(out, literal, strlen(literal));
    return literal != value;
}

/* An element of an array is empty if it needs a variable that is missing. The others remain. */
static bool append_element(struct buffer *out, const struct statement *array, const char *value)
{
    json_auto_t *needed = json_object();
    struct statement element = { array->name, false, array->environment, needed };
    auto_buffer struct buffer word = { 0 };
    if (!append_with_references(&word, &element, value))
        return false;
    const char *name;
    json_t *unused;
    json_object_foreach (needed, name, unused)
        buffer_printf(out, "${__sandpit_environment[%s]+", name);
    buffer_puts(out, word.data);
    for (size_t i = 0; i < json_object_size(needed); i++)
        buffer_puts(out, "}");
    return true;
}

static void append_statement(struct buffer *out, const struct statement *statement,
                             const char *text)
{
    for (const char *at = text, *end; *at; at = end) {
        auto_buffer struct buffer value = { 0 };
        end = is_quote(at) ? read_quoted(at, &value) : skip_token(at);
        bool is_element = !statement->is_alias && at - text >= 2 && starts_with(at - 2, "]=");
        if (!(is_element ? append_element : append_with_references)(out, statement,
                                                                    buffer_text(&value)))
            buffer_append(out, at, (size_t)(end - at));
    }
    const char *name;
    json_t *unused;
    json_object_foreach (statement->needed, name, unused) {
        buffer_printf(out, "; [[ ${__sandpit_environment[%s]+set} ]] || builtin %s -- ", name,
                      statement->is_alias ? "unalias" : "unset -v");
        append_quoted(out, statement->name, strlen(statement->name));
    }
    buffer_puts(out, "\n");
}

/* Comparing */

/* These change by themselves, or hold pieces of the latest command. merge.sh ignores them. */
static bool is_internal(const char *name)
{
    static const char *const names[] = { "_",      "SHLVL",      "RANDOM",   "SRANDOM", "SECONDS",
                                         "LINENO", "PIPESTATUS", "FUNCNAME", "PPID" };
    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        if (streq(name, names[i]))
            return true;
    return starts_with(name, "__sandpit") || starts_with(name, "BASH") ||
           starts_with(name, "EPOCH");
}

/* merge.sh applies these whether or not they have changed. */
static bool is_always_kept(const char *name)
{
    return streq(name, "PWD") || streq(name, "OLDPWD") || streq(name, "IFS");
}

struct comparison {
    struct buffer before, after;
    const json_t *overrides;
    char *const *environment;
};

static void compare(struct comparison *result, json_t *before, json_t *after, bool is_alias)
{
    const char *name;
    json_t *text;
    json_object_foreach (before, name, text)
        if (!json_object_get(after, name) &&
            (is_alias || !(is_internal(name) || json_object_get(result->overrides, name))))
            buffer_printf(&result->before, "%s %s=\n", is_alias ? "alias --" : "declare --", name);

    json_object_foreach (after, name, text) {
        if (!is_alias && (is_internal(name) || json_object_get(result->overrides, name)))
            continue;
        json_auto_t *needed = json_object();
        if (!is_alias && is_always_kept(name))
            buffer_printf(&result->after, "%s\n", json_string_value(text));
        else if (!json_equal(text, json_object_get(before, name)))
            append_statement(&result->after,
                             &(struct statement){ name, is_alias, result->environment, needed },
                             json_string_value(text));
    }
}

bool shell_changes_extract(const struct buffer *record, char *const *environment,
                           struct buffer *changes)
{
    size_t first_length = strlen(buffer_text(record));
    if (first_length + 1 >= record->length)
        return false;
    auto_state struct state before = parse_state(record->data);
    auto_state struct state after = parse_state(record->data + first_length + 1);
    struct comparison result = { .overrides = after.overrides, .environment = environment };

    buffer_puts(&result.before, buffer_text(&before.options));
    buffer_puts(&result.after, buffer_text(&after.options));
    compare(&result, before.variables, after.variables, false);
    if (!streq(buffer_text(&before.functions), buffer_text(&after.functions))) {
        buffer_puts(&result.before, buffer_text(&before.functions));
        buffer_puts(&result.after, buffer_text(&after.functions));
    }
    buffer_puts(&result.before, "#aliases\n");
    buffer_puts(&result.after, "#aliases\n");
    compare(&result, before.aliases, after.aliases, true);

    buffer_printf(changes, "%s#saved\n%c%s#saved\n%c", result.before.data, '\0', result.after.data,
                  '\0');
    buffer_clear(&result.before);
    buffer_clear(&result.after);
    return true;
}

bool shell_changes_are_reversible(const struct buffer *changes)
{
    const char *after = changes->length > 0 ? strchr(changes->data, '\0') + 1 : "";
    for (const char *at = after; (at = strstr(at, "\n" DECLARE));) {
        at += strlen("\n" DECLARE);
        if (strcspn(at, "rn") < strcspn(at, " "))
            return false;
    }
    return true;
}
