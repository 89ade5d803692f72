#include "helper/jail.h"
#include "helper/light/jobs.h"
#include "helper/tree_sender.h"
#include "os/fd.h"

static int open_source(const char *path, struct error *err)
{
    /* Check the type with O_PATH first, because merely opening a FIFO or a device has side
     * effects. */
    auto_fd int handle = open_without_links(path, O_PATH);
    struct stat status;
    if (handle >= 0 && fstat(handle, &status) == 0 && !S_ISREG(status.st_mode) &&
        !S_ISDIR(status.st_mode))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "%.300s is a pipe, a socket or a device. Name a file or a folder.", path);
    int fd = handle < 0 ? -1 : open_without_links(path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return fail(err, errno == ELOOP ? ERR_DENIED : error_code_for_errno(errno),
                    "Cannot read %.300s on the host: %m. Check the path; links must stay in the "
                    "shared folder.",
                    path);
    return fd;
}

json_t *copy_in(const json_t *job)
{
    struct packer *packer = tree_sender_start(job);
    if (jail_enter(json_object_get(job, "shares"), NULL, NULL, &packer->err) == 0) {
        int fd = open_source(json_get_string(job, "path", ""), &packer->err);
        if (fd >= 0)
            pack_opened(packer, fd);
    }
    return tree_sender_finish(packer, NULL);
}
