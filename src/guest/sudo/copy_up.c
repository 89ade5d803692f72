#include "guest/sudo/copy_up.h"

#include <err.h>
#include <stdio.h>

#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"
#include "os/file_copy.h"

static int copy_file(const char *path, const struct stat *status, const char *target)
{
    auto_fd int from = open(path, O_RDONLY | O_CLOEXEC);
    auto_fd int to = open(target, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (from < 0 || to < 0 || file_copy_contents(from, to) < 0 ||
        fchmod(to, status->st_mode & 0777) < 0)
        return -1;
    return futimens(to, (struct timespec[]){ status->st_atim, status->st_mtim });
}

static void replace_if_foreign(const char *path)
{
    struct stat status;
    if (lstat(path, &status) < 0 || !S_ISREG(status.st_mode))
        return;
    auto_free char *temporary = xasprintf("%s.sandpit-new", path);
    unlink(temporary);
    if (link(path, temporary) < 0 &&
        (copy_file(path, &status, temporary) < 0 || rename(temporary, path) < 0))
        warn("cannot copy %s", path);
    unlink(temporary);
}

void copy_up_main(void)
{
    auto_free char *line = NULL;
    for (size_t size = 0; getline(&line, &size, stdin) > 0;) {
        line[strcspn(line, "\n")] = '\0';
        replace_if_foreign(line);
    }
    exit(0);
}
