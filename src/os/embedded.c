#include "os/embedded.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/text.h"
#include "os/fd.h"

const struct embedded *embedded_get(const char *name)
{
    for (const struct embedded *file = embedded_files; file->name; file++)
        if (streq(file->name, name))
            return file;
    log_line("%s was not built into this program", name);
    abort();
}

#ifndef MFD_EXEC
#define MFD_EXEC 0x10U
#endif

int embedded_open_program(const char *name)
{
    const struct embedded *program = embedded_get(name);
    unsigned flags = MFD_CLOEXEC | MFD_ALLOW_SEALING;
    auto_fd int fd = memfd_create(name, flags | MFD_EXEC);
    if (fd < 0 && errno == EINVAL) /* before Linux 6.3 */
        fd = memfd_create(name, flags);
    if (fd < 0 || write_all(fd, program->data, program->length) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE) < 0)
        return -1;
    return take_fd(&fd);
}
