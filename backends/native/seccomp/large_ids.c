/* Written by hand, because libseccomp cannot compare one argument with two bounds. */
#include "backends/native/seccomp/large_ids.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>

#ifndef SYS_chown /* arm64 has only the newer calls */
#define SYS_chown SYS_fchown
#define SYS_lchown SYS_fchown
#endif

#define LOAD(member) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, member))
#define IF(test, value, skip, else_skip) BPF_JUMP(BPF_JMP | (test) | BPF_K, value, skip, else_skip)
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)

/* Four instructions. An id of -1 means "unchanged". */
#define SUCCEED_IF_LARGE(index)                                                  \
    LOAD(args[index]), IF(BPF_JEQ, 0xffffffff, 2, 0), IF(BPF_JGT, 0xffff, 0, 1), \
        RETURN(SECCOMP_RET_ERRNO)

static const struct sock_filter filter[] = {
    LOAD(nr),
    IF(BPF_JEQ, SYS_fchownat, 0, 9),
    SUCCEED_IF_LARGE(2),
    SUCCEED_IF_LARGE(3),
    RETURN(SECCOMP_RET_ALLOW),

    IF(BPF_JEQ, SYS_chown, 2, 0),
    IF(BPF_JEQ, SYS_lchown, 1, 0),
    IF(BPF_JEQ, SYS_fchown, 0, 8),
    SUCCEED_IF_LARGE(1),
    SUCCEED_IF_LARGE(2),
    RETURN(SECCOMP_RET_ALLOW),
};

const struct embedded large_ids_filter = { .name = "large_ids.bpf",
                                           .data = (const char *)filter,
                                           .length = sizeof filter };
