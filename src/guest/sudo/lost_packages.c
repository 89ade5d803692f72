#include "guest/sudo/lost_packages.h"

#include "base/memory.h"
#include "base/text.h"
#include "guest/core/config.h"
#include "os/fd.h"

#define LIST "packages-1" /* the number is the format's version */
#define MAX_LIST (64 * KIB)

json_t *lost_packages(void)
{
    json_t *names = json_array();
    auto_free char *path = xasprintf("%s/" LIST, guest.logs);
    auto_fd int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    auto_buffer struct buffer text = { 0 };
    if (fd < 0 || read_all(fd, MAX_LIST, &text) < 0)
        return names;
    for (char *rest = text.data, *name; (name = strsep(&rest, "\n"));) {
        auto_free char *files = xasprintf("/var/lib/dpkg/info/%s.list", name);
        if (*name && access(files, F_OK) < 0)
            json_array_append_new(names, json_from_text(strsep(&name, ":")));
    }
    return names;
}
