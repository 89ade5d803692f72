/* Compiles the seccomp filters at build time, because libseccomp takes longer to do so than a
 * whole launch. The results are embedded in the executables.
 *
 * Usage: compile_filters ARCH SYSCALLS ALLOW DENY SETID PINNED HELPER FAKEROOT
 *
 * The deny lists are separate filters, because one libseccomp filter cannot allow a system call
 * except for certain arguments. */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <sched.h>
#include <seccomp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* The kernel ignores the upper half of an int argument, so a deny rule must ignore it too. */
#define INT_IS(index, value) SCMP_CMP(index, SCMP_CMP_MASKED_EQ, 0xffffffff, value)

static void check(int result, const char *what)
{
    if (result < 0)
        errx(1, "%s: %s", what, strerror(-result));
}

/* A call through another ABI, such as i386 or x32, would bypass the rules, so it kills the
 * process. */
static scmp_filter_ctx filter_new(uint32_t default_action, uint32_t architecture)
{
    scmp_filter_ctx filter = seccomp_init(default_action);
    if (!filter)
        errx(1, "cannot start a filter");
    if (architecture != seccomp_arch_native()) {
        check(seccomp_arch_add(filter, architecture), "architecture");
        check(seccomp_arch_remove(filter, SCMP_ARCH_NATIVE), "architecture");
    }
    check(seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS), "other ABIs");
    check(seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, 2), "binary tree");
    return filter;
}

static void filter_save(scmp_filter_ctx filter, const char *path)
{
    FILE *file = fopen(path, "we");
    if (!file)
        err(1, "%s", path);
    check(seccomp_export_bpf(filter, fileno(file)), path);
    fclose(file);
    seccomp_release(filter);
}

static void allow_listed(scmp_filter_ctx filter, uint32_t architecture, const char *path)
{
    FILE *file = fopen(path, "re");
    if (!file)
        err(1, "%s", path);
    for (char line[256]; fgets(line, sizeof line, file);) {
        line[strcspn(line, "#")] = '\0';
        for (char *rest = line, *name; (name = strsep(&rest, " \n"));)
            if (seccomp_syscall_resolve_name_arch(architecture, name) >= 0)
                check(
                    seccomp_rule_add(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(name), 0),
                    name);
    }
    fclose(file);
}

/* Other families expose rarely used kernel code, and AF_VSOCK ignores network namespaces. */
static void allow_sockets(scmp_filter_ctx filter)
{
    static const int families[] = { AF_UNIX, AF_INET, AF_INET6 };
    for (size_t i = 0; i < COUNT(families); i++)
        check(seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socket), 1,
                               SCMP_A0(SCMP_CMP_EQ, families[i])),
              "socket");
    check(seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socket), 2,
                           SCMP_A0(SCMP_CMP_EQ, AF_NETLINK), SCMP_A2(SCMP_CMP_EQ, NETLINK_ROUTE)),
          "socket");
    check(seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socketpair), 1,
                           SCMP_A0(SCMP_CMP_EQ, AF_UNIX)),
          "socketpair");
}

static void deny(scmp_filter_ctx filter, int call, unsigned count, struct scmp_arg_cmp condition)
{
    check(seccomp_rule_add_array(filter, SCMP_ACT_ERRNO(EPERM), call, count, &condition), "deny");
}

static void deny_dangerous(scmp_filter_ctx filter)
{
    /* A new user namespace would give code every capability again. The other kinds need one. */
    deny(filter, SCMP_SYS(clone), 1, SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_NEWUSER, CLONE_NEWUSER));
    deny(filter, SCMP_SYS(ioctl), 1, INT_IS(1, TIOCSTI));
    deny(filter, SCMP_SYS(ioctl), 1, INT_IS(1, TIOCLINUX));
    deny(filter, SCMP_SYS(prlimit64), 1, INT_IS(0, 1)); /* pid 1, the guest agent */

    /* One fallocate could fill the disk between two watchdog checks. libc falls back to writing. */
    check(seccomp_rule_add(filter, SCMP_ACT_ERRNO(EOPNOTSUPP), SCMP_SYS(fallocate), 1,
                           SCMP_A1(SCMP_CMP_MASKED_EQ, FALLOC_FL_PUNCH_HOLE, 0)),
          "fallocate");

    /* useradd continues without an audit log only if the kernel appears not to support one. */
    check(seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPROTONOSUPPORT), SCMP_SYS(socket), 2,
                           INT_IS(0, AF_NETLINK), INT_IS(2, NETLINK_AUDIT)),
          "socket");

    /* The allow list omits these too. This rule only turns a misleading ENOSYS into EPERM. */
    static const int calls[] = { SCMP_SYS(unshare),    SCMP_SYS(setns),      SCMP_SYS(mount),
                                 SCMP_SYS(umount2),    SCMP_SYS(pivot_root), SCMP_SYS(chroot),
                                 SCMP_SYS(sethostname) };
    for (size_t i = 0; i < COUNT(calls); i++)
        deny(filter, calls[i], 0, (struct scmp_arg_cmp){ 0 });
}

#define HAS_BITS(index, bits) SCMP_CMP(index, SCMP_CMP_MASKED_EQ, bits, bits)

/* For a sandbox with a writable mount, where a set-id file would run as the host's user. */
static void deny_set_id(scmp_filter_ctx filter)
{
    static const struct {
        const char *name;
        unsigned mode_at;
        bool has_flags; /* flags precede the mode, which matters only if they create a file */
    } calls[] = { { "chmod", 1, false }, { "fchmod", 1, false }, { "fchmodat", 2, false },
                  { "creat", 1, false }, { "mknod", 1, false },  { "mknodat", 2, false },
                  { "open", 2, true },   { "openat", 3, true } };
    static const unsigned bits[] = { S_ISUID, S_ISGID },
                          creating[] = { O_CREAT, O_TMPFILE & ~O_DIRECTORY };

    for (size_t i = 0; i < COUNT(calls) * COUNT(bits) * COUNT(creating); i++) {
        size_t call = i / 4;
        struct scmp_arg_cmp conditions[] = { HAS_BITS(calls[call].mode_at, bits[i % 2]),
                                             HAS_BITS(calls[call].mode_at - 1,
                                                      creating[i / 2 % 2]) };
        check(seccomp_rule_add_array(filter, SCMP_ACT_ERRNO(EPERM),
                                     seccomp_syscall_resolve_name(calls[call].name),
                                     calls[call].has_flags ? 2 : 1, conditions),
              calls[call].name);
    }

    /* A filter cannot read openat2's mode. ENOSYS makes callers fall back to the calls above. */
    static const char *const newer[] = { "openat2", "fchmodat2" };
    for (size_t i = 0; i < COUNT(newer); i++)
        if (seccomp_syscall_resolve_name(newer[i]) != __NR_SCMP_ERROR)
            check(seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS),
                                   seccomp_syscall_resolve_name(newer[i]), 0),
                  newer[i]);
}

/* For a sandbox whose CPU limit is enforced only by its affinity. */
static void deny_set_affinity(scmp_filter_ctx filter)
{
    deny(filter, SCMP_SYS(sched_setaffinity), 0, (struct scmp_arg_cmp){ 0 });
}

/* The helper runs in the host's namespaces, so it may not start programs, connect or send
 * signals. */
static void deny_for_helper(scmp_filter_ctx filter)
{
    static const int calls[] = {
        SCMP_SYS(execve),
        SCMP_SYS(execveat),
        SCMP_SYS(fork),
        SCMP_SYS(vfork),
        SCMP_SYS(socket),
        SCMP_SYS(socketpair),
        SCMP_SYS(connect),
        SCMP_SYS(ptrace),
        SCMP_SYS(process_vm_readv),
        SCMP_SYS(process_vm_writev),
        SCMP_SYS(kill),
        SCMP_SYS(tkill),
        SCMP_SYS(tgkill),
        SCMP_SYS(rt_sigqueueinfo),
        SCMP_SYS(rt_tgsigqueueinfo),
        SCMP_SYS(pidfd_open),
        SCMP_SYS(ioctl),
        SCMP_SYS(shmat),
        SCMP_SYS(msgsnd),
    };
    deny(filter, SCMP_SYS(clone), 1, SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_THREAD, 0));
    for (size_t i = 0; i < COUNT(calls); i++)
        deny(filter, calls[i], 0, (struct scmp_arg_cmp){ 0 });
}

/* For sudo in a sandbox with one id. These calls do nothing and return 0, which is both success and
 * root's id. */
static void fake_root(scmp_filter_ctx filter)
{
    static const char *const calls[] = {
        "getuid",    "geteuid",  "getgid",    "getegid",   "setuid",   "setgid",
        "setreuid",  "setregid", "setresuid", "setresgid", "setfsuid", "setfsgid",
        "setgroups", "capset",   "chown",     "fchown",    "lchown",   "fchownat",
    };
    for (size_t i = 0; i < COUNT(calls); i++)
        check(
            seccomp_rule_add(filter, SCMP_ACT_ERRNO(0), seccomp_syscall_resolve_name(calls[i]), 0),
            calls[i]);
}

int main(int argc, char **argv)
{
    uint32_t architecture = argc == 9 ? seccomp_arch_resolve_name(argv[1]) : 0;
    if (!architecture)
        errx(2, "usage: compile_filters ARCH SYSCALLS ALLOW DENY SETID PINNED HELPER FAKEROOT");

    scmp_filter_ctx allowed = filter_new(SCMP_ACT_ERRNO(ENOSYS), architecture);
    allow_listed(allowed, architecture, argv[2]);
    allow_sockets(allowed);
    filter_save(allowed, argv[3]);

    void (*const deny_lists[])(scmp_filter_ctx) = { deny_dangerous, deny_set_id, deny_set_affinity,
                                                    deny_for_helper, fake_root };
    for (size_t i = 0; i < COUNT(deny_lists); i++) {
        scmp_filter_ctx filter = filter_new(SCMP_ACT_ALLOW, architecture);
        deny_lists[i](filter);
        filter_save(filter, argv[4 + i]);
    }
    return 0;
}
