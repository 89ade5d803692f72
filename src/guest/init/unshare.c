#include "guest/init/unshare.h"

#include <inttypes.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/text.h"
#include "guest/core/config.h"
#include "guest/init/overlay.h"
#include "guest/init/stdio_handoff.h"
#include "guest/net/public_ports.h"
#include "guest/net/sockets.h"
#include "guest/system/system.h"
#include "os/fd.h"
#include "wire/protocol.h"
#include "wire/reliable_text.h"

#define NAMESPACES (CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS)
#define SAME_IDS "0 0 65536"
/* Allows for a guest agent that has bound its socket but is not listening yet. */
#define HANDOFF_TIMEOUT_MS 250

static _Noreturn void die(const char *what)
{
    log_line("cannot %s: %m", what);
    _exit(1);
}

static int make_mounts_private(const json_t *config)
{
    return mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL);
}

static int mount_sandbox_directories(const json_t *config)
{
    const char *files = json_get_string(config, "files", ""), *name;
    json_t *target;
    if (make_directories(files, 0755) < 0 || mount(files, files, NULL, MS_BIND, NULL) < 0)
        return -1;
    json_object_foreach (json_object_get(config, "places"), name, target) {
        auto_free char *directory = xasprintf("%s/%s", files, name);
        if (make_directories(directory, 0755) < 0 ||
            make_directories(json_string_value(target), 0755) < 0 ||
            mount(directory, json_string_value(target), NULL, MS_BIND, NULL) < 0)
            return -1;
    }
    if (json_get_flag(config, "user_home") && make_directories(GUEST_USER_HOME, 0755) == 0)
        mount(GUEST_HOME, GUEST_USER_HOME, NULL, MS_BIND, NULL);
    mount("/tmp", "/var/tmp", NULL, MS_BIND, NULL); /* may fail: not every image has /var/tmp */
    return 0;
}

static int mount_tmpfs(const char *path, uint64_t size)
{
    auto_free char *options = xasprintf("mode=1777,size=%" PRIu64, size);
    mkdir(path, 0755);
    return mount("tmpfs", path, "tmpfs", MS_NOSUID | MS_NODEV, options);
}

static int mount_system(const json_t *config)
{
    uint64_t memory = json_get_count(config, "memory", 0);
    if (mount_tmpfs("/run", memory / 4) < 0 || mount_tmpfs("/dev/shm", memory / 2) < 0)
        return -1;
    return mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL);
}

static int make_network(const json_t *config)
{
    return sethostname(GUEST_HOSTNAME, strlen(GUEST_HOSTNAME)) < 0 ? -1
                                                                   : sockets_bring_up_loopback();
}

static const struct step {
    const char *name; /* completes "cannot" */
    int (*run)(const json_t *config);
} steps[] = {
    { "make its mounts private", make_mounts_private },
    { "mount its directories", mount_sandbox_directories },
    { "mount /run, /dev/shm and /proc", mount_system },
    { "set up loopback", make_network },
};

/* Like fork, but the child is in new namespaces. */
static pid_t start_container(int namespaces)
{
    return (pid_t)syscall(SYS_clone, namespaces | SIGCHLD, NULL, NULL, NULL, NULL);
}

int unshare_map_ids(pid_t pid)
{
    auto_free char *uids = xasprintf("/proc/%d/uid_map", pid);
    auto_free char *gids = xasprintf("/proc/%d/gid_map", pid);
    return write_setting(uids, SAME_IDS) < 0 ? -1 : write_setting(gids, SAME_IDS);
}

static int open_namespace(pid_t pid, const char *name)
{
    auto_free char *path = xasprintf("/proc/%d/ns/%s", pid, name);
    return open(path, O_RDONLY | O_CLOEXEC);
}

/* Returns in the child. The parent waits for it, because a provider may kill what a finished
 * command leaves behind, or count the machine as idle when no command runs. */
static void enter_container(const json_t *config)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        die("create a socket");
    prctl(PR_SET_DUMPABLE, 1UL); /* until the parent, which may lack CAP_SYS_PTRACE, has `target` */
    pid_t child = start_container(NAMESPACES);
    bool needs_map = child < 0; /* root in a container may need a user namespace for these */
    if (needs_map && (child = start_container(NAMESPACES | CLONE_NEWUSER)) < 0)
        die("create namespaces");
    if (child == 0) {
        close(ends[1]);
        if (read(ends[0], &(char){ 0 }, 1) != 1)
            _exit(1);
        prctl(PR_SET_DUMPABLE, 0UL);
        system_use_overlays(ends[0]);
        return;
    }
    if (needs_map && unshare_map_ids(child) < 0)
        die("map its user and group ids");
    struct overlay_target target = { child, open_namespace(child, "mnt"),
                                     needs_map ? open_namespace(child, "user") : -1 };
    prctl(PR_SET_DUMPABLE, 0UL);
    write_all(ends[1], "", 1);
    close(STDIN_FILENO); /* so that writes to this stream fail once the child switches to another */
    overlay_serve(ends[1], &target, config);
    int status;
    _exit(waitpid(child, &status, 0) < 0 || status != 0);
}

/* A remount in a user namespace must repeat the mount's existing flags. */
int unshare_seal_root(void)
{
    struct statvfs root;
    if (statvfs("/", &root) < 0)
        return -1;
    unsigned long kept = root.f_flag & (ST_NOSUID | ST_NODEV | ST_NOEXEC);
    return mount(NULL, "/", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | kept, NULL);
}

static int listen_or_hand_off(const json_t *config)
{
    closefrom(STDERR_FILENO + 1); /* the provider's daemon may leak descriptors */
    auto_free char *directory = path_parent(json_get_string(config, "files", ""));
    auto_free char *socket_path = xasprintf("%s/socket", directory);
    int listener = make_directories(directory, 0700) < 0 ? -1 : stdio_handoff_listen(socket_path);
    if (listener < 0 && errno == EADDRINUSE) {
        stdio_handoff_send(socket_path, HANDOFF_TIMEOUT_MS);
        _exit(dprintf(STDOUT_FILENO, RELIABLE_TEXT_END) < 0);
    }
    if (listener < 0)
        die("create its directory, which requires root");
    return listener;
}

int unshare_init(const json_t *config, bool has_reliable_text)
{
    int listener = has_reliable_text ? listen_or_hand_off(config) : -1;
    if (json_get_flag(config, "public") && public_ports_open() < 0)
        die("listen on the public ports");

    enter_container(config);
    guest.made_own_namespaces = true;
    for (const struct step *step = steps; step < steps + ARRAY_LEN(steps); step++)
        if (step->run(config) < 0)
            die(step->name);
    return listener;
}
