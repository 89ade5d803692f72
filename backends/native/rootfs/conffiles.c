#include "backends/native/rootfs/conffiles.h"

#include "base/text.h"

static bool is_md5(const char *text)
{
    return strspn(text, "0123456789abcdef") == MD5_HEX_LENGTH && !text[MD5_HEX_LENGTH];
}

static bool is_plain_path(const char *path)
{
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
        size_t length = strcspn(slash + 1, "/");
        if (length <= 2 && strspn(slash + 1, ".") == length)
            return false;
    }
    return starts_with(path, "/etc/");
}

/* A line of the field is " PATH MD5". One that ends with a flag, such as "obsolete", is for a file
 * that the package no longer ships. */
void conffiles_parse(char *text, conffile_cb *found, void *ctx)
{
    bool in_field = false;
    for (char *line; (line = strsep(&text, "\n"));) {
        if (line[0] != ' ') {
            in_field = streq(line, "Conffiles:");
            continue;
        }
        char *space = in_field ? strrchr(line + 1, ' ') : NULL;
        if (!space)
            continue;
        *space = '\0';
        if (is_md5(space + 1) && is_plain_path(line + 1))
            found(ctx, line + 1, space + 1);
    }
}
