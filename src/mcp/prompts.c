#include "mcp/prompts.h"

#include "base/memory.h"
#include "base/text.h"

#define FENCE "---"

json_t *prompt_parse(const char *name, const char *file)
{
    json_t *arguments = json_array(),
           *prompt = json_pack("{s:s, s:o}", "name", name, "arguments", arguments);
    auto_free char *copy = xstrdup(file + strlen(FENCE "\n"));
    char *rest = copy;
    for (char *line; !streq(line = strsep(&rest, "\n"), FENCE);) {
        char *key = strsep(&line, ":"), *mark = strchr(key, '?');
        if (mark)
            *mark = '\0';
        if (streq(key, "description"))
            json_set_string(prompt, key, line + 1);
        else
            json_array_append_new(arguments, json_pack("{s:s, s:s, s:b}", "name", key,
                                                       "description", line + 1, "required", !mark));
    }
    json_set_string(prompt, "text", rest);
    return prompt;
}

json_t *prompt_publish(json_t *prompt)
{
    json_t *published = json_copy(prompt);
    json_object_del(published, "text");
    return published;
}

/* Substitutes in a single pass, so that text inside a value is never taken for a placeholder. */
static void render_line(char *line, const json_t *arguments, struct buffer *into)
{
    size_t start = into->length;
    for (char *open; (open = strstr(line, "{{"));) {
        char *close = strstr(open, "}}");
        *open = *close = '\0';
        const char *value = json_get_string(arguments, open + 2, "");
        if (!*value) { /* drop a line that mentions an omitted argument */
            buffer_truncate(into, start);
            return;
        }
        buffer_printf(into, "%s%s", line, value);
        line = close + 2;
    }
    buffer_printf(into, "%s\n", line);
}

json_t *prompt_render(const json_t *prompt, json_t *arguments, struct error *err)
{
    json_t *wanted;
    size_t i;
    json_array_foreach (json_object_get(prompt, "arguments"), i, wanted) {
        const char *name = json_get_string(wanted, "name", "");
        json_t *given = json_object_get(arguments, name);
        bool absent = !given || json_is_null(given);
        if (absent ? json_get_flag(wanted, "required")
                   : !json_is_c_string(given) ||
                         (json_get_flag(wanted, "required") && !json_string_length(given))) {
            error_set(err, ERR_INVALID_ARGUMENT, "This prompt needs '%s' as a string. %s", name,
                      json_get_string(wanted, "description", ""));
            return NULL;
        }
    }

    auto_free char *text = xstrdup(json_get_string(prompt, "text", ""));
    auto_buffer struct buffer rendered = { 0 };
    for (char *rest = text, *line; (line = strsep(&rest, "\n")) && rest;)
        render_line(line, arguments, &rendered);
    return json_pack("{s:O, s:[{s:s, s:{s:s, s:s}}]}", "description",
                     json_object_get(prompt, "description"), "messages", "role", "user", "content",
                     "type", "text", "text", buffer_text(&rendered));
}
