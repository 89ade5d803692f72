#include "backends/native/process/inherit_fds.h"

#include <stdlib.h>

#include "os/fd.h"

int inherit_fds_add(struct inherit_fds *inherited, const char *option, int fd)
{
    if (fd < 0)
        return -1;
    if (inherited->count == MAX_INHERITED_FDS)
        abort();
    inherited->options[inherited->count] = option;
    inherited->fds[inherited->count++] = fd;
    return 0;
}

void inherit_fds_clear(struct inherit_fds *inherited)
{
    while (inherited->count > 0)
        closep(&inherited->fds[--inherited->count]);
}
