#include "cli/commands/script.h"

#include "base/utf8.h"
#include "mcp/schema.h"
#include "os/fd.h"
#include "tools/table.h"

/* Turns CRLF into LF, and CR too if the file has no LF at all. */
static void unify_line_ends(struct buffer *code)
{
    auto_buffer struct buffer saved = buffer_take(code);
    append_with_lf(code, saved.data, saved.length);
    bool only_cr = !memchr(code->data, '\n', code->length);
    for (size_t i = 0; only_cr && i < code->length; i++)
        if (code->data[i] == '\r')
            code->data[i] = '\n';
}

static int read_code(const struct settings *settings, struct buffer *code, struct error *err)
{
    const char *file = settings->operand;
    if (settings->code && file)
        return fail(err, ERR_INVALID_ARGUMENT, "Give either -c CODE or a file, not both.");
    if (settings->code) {
        buffer_puts(code, settings->code);
        return 0;
    }
    if (!file && isatty(STDIN_FILENO))
        return fail(err, ERR_INVALID_ARGUMENT, "There is nothing to run. Give -c CODE or a file.");

    bool piped = !file || streq(file, "-");
    auto_fd int fd = piped ? dup(STDIN_FILENO) : open(file, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read_all(fd, PROTOCOL_MAX_BODY, code) < 0)
        return fail(err, ERR_INVALID_ARGUMENT, "Cannot read %s: %m. Give a script of up to 64 MiB.",
                    piped ? "stdin" : file);
    unify_line_ends(code);
    return 0;
}

/* The program of a #! line, such as "python3" of "#!/usr/bin/env python3.12 -u". */
static char *program_of(const struct buffer *code)
{
    const char *text = buffer_text(code) + utf8_bom_length(code->data, code->length);
    if (!starts_with(text, "#!"))
        return NULL;
    auto_free char *line = xstrndup(text + 2, strcspn(text + 2, "\r\n"));
    for (char *rest = line, *word; (word = strsep(&rest, " \t"));) {
        const char *name = basename(word);
        if (*name && *name != '-' && !streq(name, "env"))
            return xstrndup(name, strcspn(name, "."));
    }
    return NULL;
}

/* Uses run_code's schema, so that the same names and synonyms are accepted. */
static int resolve_language(const char *given, const char **language, struct error *err)
{
    static json_t *checked; /* owns the name that is returned */
    json_auto_t *schema = tools_schema("run_code.json");
    json_auto_t *args = json_pack("{s:s, s:o}", "code", "", "language", json_from_text(given));
    checked = schema_check(schema, args, err);
    *language = json_get_string(checked, "language", NULL);
    return checked ? 0 : -1;
}

int script_load(const struct settings *settings, struct buffer *code, const char **language,
                struct error *err)
{
    if (read_code(settings, code, err) < 0)
        return -1;
    if (settings->language)
        return resolve_language(settings->language, language, err);

    auto_free char *program = program_of(code);
    const char *suffix = settings->operand ? strrchr(basename(settings->operand), '.') : NULL;
    const char *hint = program ?: suffix ? suffix + 1 : "";
    if (resolve_language(hint, language, err) < 0)
        return fail(err, ERR_INVALID_ARGUMENT,
                    "The script says that it is '%s', which is not a language that sandpit runs. "
                    "Choose one with -l.",
                    hint);
    return 0;
}
