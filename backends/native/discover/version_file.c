#include "backends/native/discover/version_file.h"

#include "base/memory.h"
#include "base/text.h"
#include "base/utf8.h"
#include "os/fd.h"

#define MAX_VERSION_FILE (256 * KIB)
#define MAX_KEY 256

bool version_file_read(const char *directory, const char *name, struct buffer *text)
{
    auto_free char *path = xasprintf("%s/%s", directory, name);
    struct stat status;
    buffer_clear(text);
    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode) ||
        read_file_at(AT_FDCWD, path, MAX_VERSION_FILE, text) < 0)
        buffer_clear(text);
    buffer_drop(text, utf8_bom_length(text->data, text->length));
    return text->length > 0;
}

/* Spells a name as mise spells a tool's directory: "npm:@scope/name" is in npm-scope-name. Quotes
 * and spaces are dropped, and asdf's names for Node and Go become mise's. */
static char *canonical_name(const char *name, size_t length)
{
    static const char *const aliases[][2] = { { "nodejs", "node" }, { "golang", "go" } };
    auto_buffer struct buffer plain = { 0 };
    for (size_t i = 0; i < MIN(length, MAX_KEY); i++)
        if (!strchr("\"' \t\r@", name[i]))
            buffer_append(&plain, strchr(":/._", name[i]) ? "-" : &name[i], 1);
    const char *text = buffer_text(&plain), *last = strrchr(text, '-');
    last = last ? last + 1 : text;
    for (size_t i = 0; i < ARRAY_LEN(aliases); i++)
        if (streq(last, aliases[i][0]))
            return xasprintf("%.*s%s", (int)(last - text), text, aliases[i][1]);
    return xstrdup(text);
}

static const char *next_line(const char *text)
{
    const char *end = strchrnul(text, '\n');
    return *end ? end + 1 : end;
}

void version_file_table(const char *text, const char *tool, struct buffer *versions)
{
    auto_free char *wanted = canonical_name(tool, strlen(tool));
    for (; *text; text = next_line(text)) {
        text += strspn(text, " \t");
        size_t length = strcspn(text, " \t\r\n#");
        auto_free char *name = canonical_name(text, length);
        if (!streq(name, wanted))
            continue;
        text += length + strspn(text + length, " \t");
        buffer_printf(versions, "%.*s ", (int)strcspn(text, "\r\n#"), text);
        return;
    }
}

static void parse_toml_value(const char *text, struct buffer *versions)
{
    int arrays = 0, tables = 0;
    bool is_version = false;
    for (; *text && (*text != '\n' || arrays > 0); text++) {
        if (*text == '"' || *text == '\'') {
            const char *end = strchr(text + 1, *text);
            if (!end)
                return;
            if (tables == 0 || is_version)
                buffer_printf(versions, "%.*s ", (int)(end - text - 1), text + 1);
            is_version = false;
            text = end;
        } else if (*text == '#') {
            text = strchrnul(text, '\n') - 1;
        } else if (*text == '[' || *text == ']') {
            arrays += *text == '[' ? 1 : -1;
        } else if (*text == '{' || *text == '}') {
            tables += *text == '{' ? 1 : -1;
        } else if (starts_with(text, "version")) {
            is_version = true;
        }
    }
}

void version_file_toml(const char *text, const char *key, struct buffer *versions)
{
    auto_free char *wanted = canonical_name(key, strlen(key));
    auto_free char *in_table = xasprintf("%s-version", wanted);
    auto_buffer struct buffer table = { 0 };
    for (; *text; text = next_line(text)) {
        text += strspn(text, " \t");
        if (*text == '[') {
            buffer_clear(&table);
            buffer_printf(&table, "%.*s.", (int)MIN(strcspn(text + 1, "]\n"), MAX_KEY), text + 1);
            continue;
        }
        size_t length = strcspn(text, "=#\n");
        auto_free char *full = xasprintf("%s%.*s", buffer_text(&table), (int)length, text);
        auto_free char *name = canonical_name(full, strlen(full));
        if (text[length] == '=' && (streq(name, wanted) || streq(name, in_table))) {
            parse_toml_value(text + length + 1, versions);
            return;
        }
    }
}
