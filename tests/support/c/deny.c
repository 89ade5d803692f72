/* deny STEP PROGRAM [ARG...]: runs a program on what looks like a host that forbids sandboxes. */
#include <err.h>
#include <errno.h>
#include <sched.h>
#include <seccomp.h>
#include <string.h>
#include <unistd.h>

static int add_rule(scmp_filter_ctx filter, const char *step)
{
    uint32_t refuse = SCMP_ACT_ERRNO(EPERM);
    if (strcmp(step, "userns") == 0) /* as Docker's default profile does */
        return seccomp_rule_add(filter, refuse, SCMP_SYS(clone), 1,
                                SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_NEWUSER, CLONE_NEWUSER));
    return seccomp_rule_add(filter, refuse, seccomp_syscall_resolve_name(step), 0);
}

int main(int argc, char **argv)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    seccomp_attr_set(filter, SCMP_FLTATR_CTL_NNP, geteuid() != 0); /* newuidmap is setuid */
    if (argc < 3 || add_rule(filter, argv[1]) < 0 || seccomp_load(filter) < 0)
        errx(2, "usage: deny userns|SYSCALL PROGRAM [ARG...]");
    execv(argv[2], argv + 2);
    err(1, "%s", argv[2]);
}
