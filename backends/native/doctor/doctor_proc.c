#include "backends/native/doctor/doctor_proc.h"

#include <limits.h>
#include <mntent.h>
#include <stdio.h>

#include "backends/backend.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

enum finding {
    UNKNOWN = -1, /* /proc does not show it */
    MISSING,
    IN_PLACE,
};

/* Returns a numeric field of /proc/PID/status, or -1. */
static long status_number(pid_t pid, const char *name)
{
    auto_free char *path = xasprintf("/proc/%d/status", pid), *label = xasprintf("\n%s:", name);
    auto_buffer struct buffer status = { 0 };
    read_file_at(AT_FDCWD, path, MIB, &status);
    const char *line = strstr(buffer_text(&status), label);
    return line ? strtol(line + strlen(label), NULL, 10) : -1;
}

/* Whether a link in /proc/PID has a different target for the guest agent than for the server. */
static enum finding differs_from_server(pid_t agent, const char *directory, const char *name)
{
    auto_free char *guest_path = xasprintf("/proc/%d/%s%s", agent, directory, name);
    auto_free char *server_path = xasprintf("/proc/self/%s%s", directory, name);
    struct stat guest, server;
    if (stat(guest_path, &guest) < 0 || stat(server_path, &server) < 0)
        return UNKNOWN;
    return guest.st_dev != server.st_dev || guest.st_ino != server.st_ino ? IN_PLACE : MISSING;
}

static enum finding inspect_namespaces(pid_t agent, struct buffer *detail)
{
    static const char *const kinds[] = { "user", "mnt", "pid", "net", "ipc", "uts", "cgroup" };
    auto_buffer struct buffer own = { 0 }, shared = { 0 };
    for (size_t i = 0; i < ARRAY_LEN(kinds); i++) {
        enum finding finding = differs_from_server(agent, "ns/", kinds[i]);
        if (finding == UNKNOWN)
            return UNKNOWN;
        append_to_list(finding == IN_PLACE ? &own : &shared, kinds[i]);
    }
    if (shared.length > 0) {
        buffer_printf(detail, "it shares the server's %s", shared.data);
        return MISSING;
    }
    buffer_printf(detail, "its own %s", own.data);
    return IN_PLACE;
}

static enum finding inspect_root(pid_t agent, struct buffer *detail)
{
    enum finding is_own = differs_from_server(agent, "", "root");
    auto_free char *path = xasprintf("/proc/%d/mounts", agent);
    FILE *table = is_own == UNKNOWN ? NULL : setmntent(path, "re");
    if (!table)
        return UNKNOWN;
    char strings[PATH_MAX];
    bool is_read_only_tmpfs = false, is_overlay = false;
    for (struct mntent mount; getmntent_r(table, &mount, strings, sizeof strings);)
        if (streq(mount.mnt_dir, "/")) {
            is_read_only_tmpfs = streq(mount.mnt_type, "tmpfs") && hasmntopt(&mount, MNTOPT_RO);
            is_overlay = streq(mount.mnt_type, "overlay");
        }
    endmntent(table);
    if (is_own == MISSING || !(is_read_only_tmpfs || is_overlay)) {
        buffer_puts(detail, is_own == MISSING ? "it is the server's"
                                              : "it is neither an overlay nor a read-only tmpfs");
        return MISSING;
    }
    buffer_puts(detail, is_overlay ? "an overlay of its own" : "a read-only tmpfs of its own");
    return IN_PLACE;
}

/* A terminal belongs to a session, so a session leader has left the server's terminal. */
static enum finding inspect_inheritance(pid_t agent, struct buffer *detail)
{
    long no_new_privs = status_number(agent, "NoNewPrivs");
    pid_t session = getsid(agent);
    if (no_new_privs < 0 || session < 0)
        return UNKNOWN;
    buffer_printf(detail, "no_new_privs is %s, and it %s the server's session and terminal",
                  no_new_privs ? "set" : "not set", session == agent ? "has left" : "is in");
    return no_new_privs && session == agent ? IN_PLACE : MISSING;
}

/* Filters that the server has too, such as a container's, do not count. */
static enum finding inspect_seccomp(pid_t agent, struct buffer *detail)
{
    long guest = status_number(agent, "Seccomp_filters");
    long server = status_number(getpid(), "Seccomp_filters");
    if (guest < 0 || server < 0)
        return UNKNOWN;
    buffer_printf(detail, "%ld filters of its own are in force", guest - server);
    return guest > server ? IN_PLACE : MISSING;
}

static const struct layer {
    const char *name;
    enum finding (*inspect)(pid_t agent, struct buffer *detail);
} layers[] = {
    { "namespaces", inspect_namespaces },
    { "root", inspect_root },
    { "inheritance", inspect_inheritance },
    { "seccomp", inspect_seccomp },
};

/* If the kernel refuses a step, the launch fails and launch_errors.c explains why. So a protection
 * that is missing here comes from a system call that falsely reported success. */
void doctor_check_process(pid_t agent, json_t *checks)
{
    for (const struct layer *layer = layers; layer < layers + ARRAY_LEN(layers); layer++) {
        auto_buffer struct buffer detail = { 0 };
        enum finding finding = layer->inspect(agent, &detail);
        if (finding == IN_PLACE)
            backend_add_check(checks, layer->name, VERDICT_OK, "%s", detail.data);
        else if (finding == MISSING)
            backend_add_check(
                checks, layer->name, VERDICT_FAIL,
                "%s, although the launch reported no error. A container or emulator is faking "
                "system calls. Run sandpit outside it, or use another --backend.",
                detail.data);
        else
            backend_add_check(checks, layer->name, VERDICT_WARN,
                              "the launch set it up, but /proc/%d does not show it. Run doctor "
                              "where no security module or mount option hides that directory.",
                              agent);
    }
}
