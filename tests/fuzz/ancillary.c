/* Input: the control messages of a sendmsg(). Checks that none of the sender's descriptor numbers
 * is passed through. */
#include <sys/socket.h>

#include "guest/net/ancillary.h"
#include "tests/fuzz/fuzz.h"

#define COPY 77

static int copy(void *ctx, int number)
{
    return number < 0 ? -1 : COPY;
}

void fuzz(struct buffer input)
{
    auto_buffer struct buffer ours = { 0 };
    if (ancillary_translate(&input, &ours, copy, NULL) < 0)
        return;
    struct msghdr message = { .msg_control = ours.data, .msg_controllen = ours.length };
    for (struct cmsghdr *each = CMSG_FIRSTHDR(&message); each; each = CMSG_NXTHDR(&message, each)) {
        bool has_descriptors = each->cmsg_level == SOL_SOCKET && each->cmsg_type == SCM_RIGHTS;
        for (size_t i = 0; has_descriptors && CMSG_LEN((i + 1) * sizeof(int)) <= each->cmsg_len;
             i++)
            check(((int *)CMSG_DATA(each))[i] == COPY);
    }
}
