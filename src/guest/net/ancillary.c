#include "guest/net/ancillary.h"

#include <errno.h>
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/memory.h"

static int translate_descriptors(char *data, size_t length, copy_descriptor_fn *copy, void *ctx)
{
    for (size_t at = 0; at + sizeof(int) <= length; at += sizeof(int)) {
        int number;
        memcpy(&number, data + at, sizeof number);
        if ((number = copy(ctx, number)) < 0)
            return -1;
        memcpy(data + at, &number, sizeof number);
    }
    return 0;
}

int ancillary_translate(const struct buffer *theirs, struct buffer *ours, copy_descriptor_fn *copy,
                        void *ctx)
{
    struct cmsghdr header;
    for (size_t at = 0; at + sizeof header <= theirs->length; at += CMSG_ALIGN(header.cmsg_len)) {
        memcpy(&header, theirs->data + at, sizeof header);
        errno = EINVAL;
        if (header.cmsg_len < sizeof header || header.cmsg_len > theirs->length - at)
            return -1;
        size_t space = CMSG_ALIGN(header.cmsg_len), length = header.cmsg_len - sizeof header;
        char *message = memset(buffer_reserve(ours, space), 0, space);
        char *data = (char *)memcpy(message, theirs->data + at, header.cmsg_len) + sizeof header;

        bool is_generic = header.cmsg_level == SOL_SOCKET;
        if (is_generic && header.cmsg_type == SCM_RIGHTS &&
            translate_descriptors(data, length, copy, ctx) < 0)
            return -1;
        /* The kernel accepts only the sender's own pid. */
        if (is_generic && header.cmsg_type == SCM_CREDENTIALS && length == sizeof(struct ucred))
            memcpy(data + offsetof(struct ucred, pid), &(pid_t){ getpid() }, sizeof(pid_t));
        buffer_commit(ours, space);
    }
    return 0;
}
