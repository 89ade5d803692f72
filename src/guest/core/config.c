#include "guest/core/config.h"

#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"
#include "wire/protocol.h"

struct guest guest = {
    .workspace = GUEST_WORKSPACE,
    .home = GUEST_HOME,
    .logs = GUEST_LOGS,
    .runtime = GUEST_RUNTIME,
    .files = -1,
    .oom_count = -1,
    .pids_count = -1,
    .cpu_count = -1,
};

char *guest_absolute_path(const char *given)
{
    const char *base = given[0] == '/' ? "" : guest.workspace;
    if (streq(given, "~") || starts_with(given, "~/")) {
        base = guest.home;
        given++;
    }

    auto_free char *joined = xasprintf("%s/%s", base, given);
    return path_normalize(joined);
}

char *guest_find_program(const char *name)
{
    auto_free char *directories = xstrdup(getenv("PATH") ?: GUEST_DEFAULT_PATH);
    for (char *rest = directories, *directory; (directory = strsep(&rest, ":"));) {
        char *path = xasprintf("%s/%s", directory, name);
        if (access(path, X_OK) == 0)
            return path;
        free(path);
    }
    return NULL;
}

int guest_create_file(const char *directory, const char *name, unsigned mode)
{
    auto_free char *path = xasprintf("%s/%s", directory, name);
    int flags = O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC;
    int fd = open(path, flags, mode);
    if (fd >= 0)
        return fd;
    bool in_the_way = errno == EEXIST;
    auto_free char *parent = path_parent(path);
    if ((in_the_way ? unlink(path) : make_directories(parent, 0755)) < 0)
        return -1;
    return open(path, flags, mode);
}

int guest_write_file(const char *directory, const char *name, const char *bytes, size_t length)
{
    auto_fd int fd = guest_create_file(directory, name, 0644);
    return fd < 0 ? -1 : write_all(fd, bytes, length);
}
