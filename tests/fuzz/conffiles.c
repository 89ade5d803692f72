/* Input: dpkg's status file. Checks that no reported path can lead out of /etc. */
#include "backends/native/rootfs/conffiles.h"
#include "tests/fuzz/fuzz.h"

static void on_conffile(void *ctx, const char *path, const char *md5)
{
    auto_free char *terminated = xasprintf("%s/", path);
    check(starts_with(path, "/etc/") && !strchr(path, '\n'));
    check(!strstr(terminated, "/../") && !strstr(terminated, "/./") && !strstr(terminated, "//"));
    check(strlen(md5) == MD5_HEX_LENGTH);
}

void fuzz(struct buffer input)
{
    auto_free char *text = xstrdup(buffer_text(&input));
    conffiles_parse(text, on_conffile, NULL);
}
