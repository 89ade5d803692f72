#include "policy/apt.h"

#include <glob.h>
#include <strings.h>

#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"
#include "policy/registry_url.h"

#define MAX_FILE MIB
#define MIRROR_LIST "mirror+file:"

/* Copies public keys only. Keys under /usr are already visible in every sandbox. */
static void add_keys(struct policy *policy)
{
    glob_t found = { 0 };
    glob("/etc/apt/{trusted.gpg,{trusted.gpg.d,keyrings}/*.{gpg,asc}}", GLOB_BRACE, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        auto_buffer struct buffer key = { 0 };
        if (read_file_at(AT_FDCWD, found.gl_pathv[i], MAX_FILE, &key) == 0 && key.length > 0 &&
            !strstr(key.data, "PRIVATE KEY"))
            registry_file_add(policy, found.gl_pathv[i], &key);
    }
    globfree(&found);
}

/* Cloud images list their mirrors in a file, named by "mirror+file:". Substitute the first usable
 * mirror. */
static char *allow_source(struct policy *policy, const char *word)
{
    if (!starts_with(word, MIRROR_LIST))
        return registry_url_allow(policy, word);
    auto_buffer struct buffer list = { 0 };
    read_file_at(AT_FDCWD, word + strlen(MIRROR_LIST), MAX_FILE, &list);
    for (char *rest = list.data, *line, *url; (line = strsep(&rest, "\n"));)
        if ((url = registry_url_allow(policy, strsep(&line, " \t\r"))))
            return url;
    return NULL;
}

/* Returns false if the line names a source that a sandbox cannot use. */
static bool sanitize_line(struct policy *policy, char *line, struct buffer *into)
{
    bool is_usable = true;
    for (char *word; (word = strsep(&line, " \t")) && *word != '#';) {
        bool is_source = strstr(word, ":/");
        auto_free char *url = is_source ? allow_source(policy, word) : NULL;
        is_usable &= !is_source || url;
        buffer_printf(into, "%s%s", is_source ? url ?: "" : word, line ? " " : "");
    }
    buffer_puts(into, "\n");
    return is_usable;
}

static bool disables_entry(const char *line)
{
    static const char *const words[] = { "no", "false", "off", "without", "disable", "0" };
    if (strncasecmp(line, "Enabled:", strlen("Enabled:")) != 0)
        return false;
    line += strlen("Enabled:");
    line += strspn(line, " \t");
    auto_free char *value = xstrndup(line, strcspn(line, " \t"));
    for (size_t i = 0; i < ARRAY_LEN(words); i++)
        if (strcasecmp(value, words[i]) == 0)
            return true;
    return false;
}

static bool is_enabled(const char *entry)
{
    auto_free char *copy = xstrdup(entry);
    for (char *rest = copy, *line; (line = strsep(&rest, "\n"));)
        if (disables_entry(line))
            return false;
    return true;
}

/* An entry is a line or, in the deb822 format, a paragraph. Comments are dropped because they may
 * hold credentials. */
static void sanitize_entry(struct policy *policy, char *entry, struct buffer *into)
{
    auto_buffer struct buffer clean = { 0 };
    bool is_usable = is_enabled(entry);
    for (char *line; is_usable && (line = strsep(&entry, "\n"));)
        if (line[strspn(line, " \t")] != '#')
            is_usable = sanitize_line(policy, line, &clean);
    if (is_usable)
        buffer_printf(into, "%s\n", buffer_text(&clean));
}

static void add_sources(struct policy *policy, const char *path)
{
    auto_buffer struct buffer saved = { 0 }, text = { 0 }, clean = { 0 };
    if (read_file_at(AT_FDCWD, path, MAX_FILE, &saved) < 0 || saved.length == 0)
        return;
    append_with_lf(&text, saved.data, saved.length);
    const char *separator = streq(strrchr(path, '.') ?: "", ".sources") ? "\n\n" : "\n";
    for (char *entry = text.data, *end; entry; entry = end ? end + strlen(separator) : NULL) {
        if ((end = strstr(entry, separator)))
            *end = '\0';
        sanitize_entry(policy, entry, &clean);
    }
    auto_free char *inside = xasprintf("/etc/apt/sources.list.d/host-%s", basename(path));
    registry_file_add(policy, inside, &clean);
}

void apt_parse_output(struct policy *policy, char *output)
{
    json_auto_t *seen = json_object();
    for (char *line; (line = strsep(&output, "\n"));) {
        char *number = strrchr(line, ':');
        if (!number)
            continue;
        *number = '\0';
        if (!json_object_get(seen, line))
            add_sources(policy, line);
        json_object_set_new_nocheck(seen, line, json_true());
    }
    if (json_object_size(seen) > 0)
        add_keys(policy);
}
