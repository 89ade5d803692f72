#include "guest/init/vm_init.h"

#include <glob.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <linux/vm_sockets.h> /* after sys/socket.h, which it needs */

#include "base/clock.h"
#include "base/text.h"
#include "guest/init/overlay.h"
#include "os/fd.h"
#include "wire/protocol.h"

#define ROOT "/image"
#define CGROUPS "/groups"
#define DEVICE_TIMEOUT_MS 10000
#define RETRY_MS 2

static _Noreturn void turn_off(void)
{
    sync();
    reboot(RB_AUTOBOOT); /* both QEMU and Firecracker exit on a reboot */
    _exit(1);
}

static int mount_new(const char *type, const char *path, const char *options)
{
    mkdir(path, 0755);
    return mount(type, path, type, MS_NOSUID, options);
}

/* The initrd has no device nodes, so the kernel may not have opened a console. */
static int open_console(json_t *plan)
{
    int console = mount_new("devtmpfs", "/dev", NULL) < 0 ? -1 : open("/dev/console", O_RDWR);
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (dup2(console, fd) < 0)
            return -1;
    closefrom(STDERR_FILENO + 1);
    return 0;
}

static int load_modules(json_t *plan)
{
    const json_t *names = json_object_get(plan, "modules");
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        auto_fd int module = open(name, O_RDONLY | O_CLOEXEC);
        if (strstr(name, GUEST_OVERLAY_MODULE))
            overlay_use_module(take_fd(&module));
        else if (syscall(SYS_finit_module, module, "", 0) < 0 && errno != EEXIST && errno != ENODEV)
            return -1;
    }
    return 0;
}

static bool await_devices(const char *pattern, size_t count, glob_t *found)
{
    for (uint64_t deadline_ms = monotonic_ms() + DEVICE_TIMEOUT_MS; monotonic_ms() < deadline_ms;
         usleep(RETRY_MS * 1000)) {
        globfree(found);
        if (glob(pattern, 0, NULL, found) == 0 && found->gl_pathc >= count)
            return true;
    }
    errno = ENODEV;
    return false;
}

/* The order of the disks depends on the monitor, so recognize the image's by its being
 * read-only. */
static int mount_disks(json_t *plan)
{
    __attribute__((cleanup(globfree))) glob_t disks = { 0 };
    if (!await_devices("/dev/vd?", 2, &disks))
        return -1;
    int first_is_root = 0;
    auto_fd int first = open(disks.gl_pathv[0], O_RDONLY | O_CLOEXEC);
    if (ioctl(first, BLKROGET, &first_is_root) < 0 || mkdir(ROOT, 0755) < 0 ||
        mount(disks.gl_pathv[!first_is_root], ROOT, "ext4", MS_RDONLY | MS_NOSUID | MS_NODEV,
              NULL) < 0)
        return -1;
    return mount(disks.gl_pathv[!!first_is_root], ROOT GUEST_VM_DIRECTORY, "ext4",
                 MS_NOSUID | MS_NODEV, "commit=1,discard,noinit_itable");
}

/* The server may connect several times, and sends a byte on the connection that it keeps. */
static int accept_vsock(unsigned port)
{
    struct sockaddr_vm address = { .svm_family = AF_VSOCK,
                                   .svm_port = port,
                                   .svm_cid = VMADDR_CID_ANY };
    auto_fd int listener = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) < 0 ||
        listen(listener, 1) < 0)
        return -1;
    for (;;) {
        auto_fd int stream = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        if (stream < 0 || read(stream, &(char){ 0 }, 1) == 1)
            return take_fd(&stream);
    }
}

/* The port reports a hang-up until the monitor has opened its end, so wait for that to clear. */
static int open_serial_port(void)
{
    __attribute__((cleanup(globfree))) glob_t ports = { 0 };
    int fd =
        await_devices("/dev/vport*", 1, &ports) ? open(ports.gl_pathv[0], O_RDWR | O_CLOEXEC) : -1;
    for (struct pollfd port = { .fd = fd }; poll(&port, 1, 0) > 0;)
        usleep(RETRY_MS * 1000);
    return fd;
}

static int open_stream(json_t *plan)
{
    unsigned port = (unsigned)json_get_count(plan, "vsock_port", 0);
    auto_fd int stream = port ? accept_vsock(port) : open_serial_port();
    return stream < 0 || dup2(stream, STDIN_FILENO) < 0 ? -1 : dup2(stream, STDOUT_FILENO);
}

static void pass_descriptor(json_t *plan, const char *option, const char *path, int flags)
{
    json_array_append_new(json_object_get(plan, "options"),
                          json_sprintf("%s=%d", option, open(path, flags)));
}

/* Failure is not fatal, because the guest agent's watchdog then enforces the limits. The cgroup
 * mount stays behind in the initrd, where user code cannot reach it. */
static int make_cgroups(json_t *plan)
{
    auto_free char *memory = xasprintf("%" PRIu64, json_get_count(plan, "memory", 0));
    auto_free char *pids = xasprintf("%" PRIu64, json_get_count(plan, "pids", 0));
    if (mount_new("cgroup2", CGROUPS, NULL) < 0 ||
        write_setting(CGROUPS "/cgroup.subtree_control", "+memory +pids") < 0 ||
        mkdir(CGROUPS "/code", 0755) < 0 || write_setting(CGROUPS "/code/memory.max", memory) < 0 ||
        write_setting(CGROUPS "/code/pids.max", pids) < 0 ||
        chown(CGROUPS "/cgroup.procs", GUEST_DEFAULT_ID, GUEST_DEFAULT_ID) <
            0) /* needed before Linux 5.16 */
        return 0;
    pass_descriptor(plan, "--join", CGROUPS "/code/cgroup.procs", O_WRONLY);
    pass_descriptor(plan, "--freezer", CGROUPS "/code/cgroup.freeze", O_WRONLY);
    pass_descriptor(plan, "--oom-count", CGROUPS "/code/memory.events", O_RDONLY);
    pass_descriptor(plan, "--pids-count", CGROUPS "/code/pids.events", O_RDONLY);
    pass_descriptor(plan, "--cpu-count", CGROUPS "/code/cpu.stat", O_RDONLY);
    return 0;
}

static int populate_dev(json_t *plan)
{
    static const char *const links[][2] = { { "/proc/self/fd", "/dev/fd" },
                                            { "fd/0", "/dev/stdin" },
                                            { "fd/1", "/dev/stdout" },
                                            { "fd/2", "/dev/stderr" } };
    for (size_t i = 0; i < ARRAY_LEN(links); i++)
        if (symlink(links[i][0], links[i][1]) < 0)
            return -1;
    return mount_new("devpts", "/dev/pts", "mode=620,max=128");
}

/* pivot_root does not work from an initrd. */
static int switch_root(json_t *plan)
{
    if (mount("/dev", ROOT "/dev", NULL, MS_MOVE, NULL) < 0 || chdir(ROOT) < 0 ||
        mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0)
        return -1;
    mount_new("sysfs", "/sys", NULL);
    return mount_new("proc", "/proc", NULL);
}

static const struct step {
    const char *name; /* completes "cannot" */
    int (*run)(json_t *plan);
} steps[] = {
    { "open the console", open_console },   { "load a module", load_modules },
    { "mount the disks", mount_disks },     { "open the stream", open_stream },
    { "create its cgroups", make_cgroups }, { "populate /dev", populate_dev },
    { "switch to the image", switch_root },
};

static char **to_argv(const json_t *strings, const char *first)
{
    char **argv = xzalloc((json_array_size(strings) + 2) * sizeof *argv), **next = argv;
    if (first)
        *next++ = xstrdup(first);
    for (size_t i = 0; i < json_array_size(strings); i++)
        *next++ = xstrdup(json_string_value(json_array_get(strings, i)));
    return argv;
}

char **vm_init(void)
{
    json_auto_t *plan = json_load_file(GUEST_BOOT_PLAN, 0, NULL);
    for (const struct step *step = steps; step < steps + ARRAY_LEN(steps); step++) {
        if (step->run(plan) < 0) {
            log_line("init cannot %s: %m", step->name);
            turn_off();
        }
    }
    pid_t agent = fork();
    if (agent == 0) {
        environ = to_argv(json_object_get(plan, "env"), NULL);
        return to_argv(json_object_get(plan, "options"), "sandpit-agent");
    }
    int status = 0;
    if (waitpid(agent, &status, 0) < 0 || status != 0)
        log_line("the guest agent has failed");
    turn_off();
}
