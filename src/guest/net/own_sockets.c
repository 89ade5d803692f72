#include "guest/net/own_sockets.h"

#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <sys/socket.h>

#include "base/memory.h"
#include "base/text.h"
#include "guest/proc/procfs.h"
#include "os/fd.h"

/* The width of the minor number in the kernel's internal dev_t. */
#define MINOR_BITS 20

static int diag = -1;
static bool needs_guard;

void own_sockets_ask_for_guard(int diag_socket)
{
    diag = diag_socket;
    needs_guard = true;
}

bool own_sockets_need_guard(void)
{
    return needs_guard;
}

static bool is_bound_to(struct nlmsghdr *message, const struct unix_diag_vfs *file)
{
    size_t head = NLMSG_SPACE(sizeof(struct unix_diag_msg));
    ssize_t left = (ssize_t)message->nlmsg_len - (ssize_t)head;
    for (struct rtattr *attribute = (void *)((char *)message + head); RTA_OK(attribute, left);
         attribute = RTA_NEXT(attribute, left))
        if (attribute->rta_type == UNIX_DIAG_VFS)
            return memcmp(RTA_DATA(attribute), file, sizeof *file) == 0;
    return false;
}

/* Returns 1 if one of the sandbox's sockets is bound to the file, 0 if none is, and -1 on error.
 * The reads need not block, because the kernel queues the next part of a dump as each one is
 * read. */
static int search(const struct unix_diag_vfs *file)
{
    struct {
        struct nlmsghdr header;
        struct unix_diag_req request;
    } query = { { sizeof query, SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP },
                { .sdiag_family = AF_UNIX, .udiag_states = ~0U, .udiag_show = UDIAG_SHOW_VFS } };
    if (send(diag, &query, sizeof query, 0) < 0)
        return -1;
    for (int is_found = false;;) {
        static struct nlmsghdr answer[32 * KIB / sizeof(struct nlmsghdr)];
        ssize_t left = recv(diag, answer, sizeof answer, MSG_DONTWAIT);
        if (left <= 0)
            return -1;
        for (struct nlmsghdr *each = answer; NLMSG_OK(each, left); each = NLMSG_NEXT(each, left)) {
            if (each->nlmsg_type == NLMSG_DONE || each->nlmsg_type == NLMSG_ERROR)
                return *(int *)NLMSG_DATA(each) < 0 ? -1 : is_found;
            is_found |= is_bound_to(each, file);
        }
    }
}

bool own_sockets_can_list(void)
{
    return search(&(struct unix_diag_vfs){ 0 }) >= 0;
}

/* sock_diag reports the superblock's device, which differs from stat's on Btrfs and overlayfs. */
static uint32_t device_of_mount(uint64_t mount_id)
{
    auto_buffer struct buffer table = { 0 };
    buffer_puts(&table, "\n");
    procfs_read(getpid(), "mountinfo", &table);
    auto_free char *start = xasprintf("\n%ju ", (uintmax_t)mount_id);
    const char *line = strstr(table.data, start);
    char *next = line ? strchr(line + strlen(start), ' ') : NULL;
    if (!next)
        return 0;
    unsigned long major = strtoul(next, &next, 10);
    return (uint32_t)(major << MINOR_BITS | strtoul(next + 1, NULL, 10));
}

bool own_sockets_include(int file)
{
    struct statx status;
    if (statx(file, "", AT_EMPTY_PATH, STATX_TYPE | STATX_INO | STATX_MNT_ID, &status) < 0 ||
        !S_ISSOCK(status.stx_mode))
        return false;
    struct unix_diag_vfs wanted = { (uint32_t)status.stx_ino,
                                    status.stx_dev_major << MINOR_BITS | status.stx_dev_minor };
    if (search(&wanted) > 0)
        return true;
    wanted.udiag_vfs_dev = device_of_mount(status.stx_mnt_id);
    return search(&wanted) > 0;
}
