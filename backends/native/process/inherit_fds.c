#include "backends/native/process/inherit_fds.h"

#include <stdlib.h>

#include "os/fd.h"

int handover_add(struct handover *handover, const char *option, int fd)
{
    if (fd < 0)
        return -1;
    if (handover->count == MAX_HANDED)
        abort();
    handover->options[handover->count] = option;
    handover->fds[handover->count++] = fd;
    return 0;
}

void handover_clear(struct handover *handover)
{
    while (handover->count > 0)
        closep(&handover->fds[--handover->count]);
}
