#include "backends/native/doctor/launch_errors.h"

#include <sys/prctl.h>

#include "backends/native/rootfs/idmap.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

static const char container_remedy[] =
    "A container's default seccomp profile, AppArmor profile and masked /proc forbid user "
    "namespaces, as in Docker. Start it with --security-opt seccomp=unconfined --security-opt "
    "apparmor=unconfined --security-opt systempaths=unconfined (Podman: unmask=ALL), which weakens "
    "that container, or run sandpit outside it.";

static void explain_apparmor(const struct restrictions *host, struct buffer *why)
{
    buffer_printf(why,
                  "AppArmor restricts user namespaces here "
                  "(kernel.apparmor_restrict_unprivileged_userns is 1). Save the profile below as "
                  "/etc/apparmor.d/sandpit, then run: sudo apparmor_parser -r "
                  "/etc/apparmor.d/sandpit. Only root should be able to write to the program. "
                  "The profile:\n"
                  "abi <abi/4.0>, profile sandpit \"%s\" flags=(unconfined) { userns, }",
                  host->executable);
}

static void explain_refusal(const struct restrictions *host, const struct child_failure *failure,
                            struct buffer *why)
{
    bool at_clone = streq(failure->step, STEP_CLONE);
    if (at_clone && host->root_only && !host->root)
        buffer_puts(why, "This host lets only root make user namespaces. Run: sudo sysctl "
                         "kernel.unprivileged_userns_clone=1");
    else if (host->apparmor && !host->root && !(at_clone && host->seccomp))
        explain_apparmor(host, why);
    else if (host->root && streq(failure->step, STEP_MAP_IDS))
        buffer_printf(why,
                      "A root server never lets code be the host's root: it maps the user "
                      "namespace to the ids from %u, and cannot here. Run it as an ordinary user.",
                      SHIFTED_ID_BASE);
    else if (host->container || host->seccomp)
        buffer_puts(why, container_remedy);
    else
        buffer_puts(why, "A security module or a chroot forbids user namespaces, or the server "
                         "cannot reach --state-dir. The kernel's log (dmesg) may say which.");
}

static void explain(const struct restrictions *host, const struct child_failure *failure,
                    struct buffer *why)
{
    bool at_clone = streq(failure->step, STEP_CLONE);
    int error = failure->error;

    if (at_clone && (host->none_allowed || error == ENOSPC || error == EUSERS))
        buffer_printf(why,
                      "This host allows %s user namespaces. Run: sudo sysctl "
                      "user.max_user_namespaces=15000",
                      host->none_allowed ? "no" : "no more");
    else if (error == EPERM || error == EACCES || (error == ENOSYS && host->seccomp))
        explain_refusal(host, failure, why);
    else if (error == ENOSYS || error == EINVAL)
        buffer_puts(why, "sandpit needs Linux 5.12 or later, with user namespaces and seccomp.");
    else if (error == EFBIG)
        buffer_puts(why, "Raise the server's limit on the size of a file (ulimit -f).");
    else if (error == ESTALE)
        buffer_puts(why, "A mounted directory changed meanwhile. Try again.");
    else if (error_code_for_errno(error) == ERR_LIMIT)
        buffer_puts(why, "The host is short of processes, descriptors or memory. Kill a sandbox.");
    else
        buffer_puts(why, "Run `sandpit doctor` on the host.");
}

int diagnose_with(const struct restrictions *restrictions, const struct child_failure *failure,
                  struct error *err)
{
    auto_buffer struct buffer why = { 0 };
    explain(restrictions, failure, &why);
    return fail(err, ERR_UNAVAILABLE,
                "No sandbox was made and nothing ran: could not %s%s%s (%s). %s", failure->step,
                failure->path ? " at " : "", failure->path ?: "", strerrordesc_np(failure->error),
                why.data);
}

static bool setting_is(const char *path, const char *value)
{
    auto_buffer struct buffer content = { 0 };
    return read_file_at(AT_FDCWD, path, KIB, &content) == 0 && streq(buffer_text(&content), value);
}

int diagnose_failure(const struct child_failure *failure, struct error *err)
{
    auto_free char *executable = realpath("/proc/self/exe", NULL);
    struct restrictions restrictions = {
        .apparmor = setting_is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n"),
        .none_allowed = setting_is("/proc/sys/user/max_user_namespaces", "0\n"),
        .root_only = setting_is("/proc/sys/kernel/unprivileged_userns_clone", "0\n"),
        .seccomp = prctl(PR_GET_SECCOMP) > 0,
        .container = access("/.dockerenv", F_OK) == 0 || access("/run/.containerenv", F_OK) == 0,
        .root = geteuid() == 0,
        .executable = executable ?: "/usr/local/bin/sandpit",
    };
    return diagnose_with(&restrictions, failure, err);
}
