/* The server's side of a native launch. child.c has the child's side.
 *
 * A launch runs on a pool thread, in this order:
 *
 * 1. Create the sandbox's directories, and plan. The child must not allocate, so its mount plan,
 *    views, bind mounts, guards, cgroups, argv and seccomp filters are all prepared first.
 * 2. Clone the child into new user, mount, pid, network, IPC, UTS and cgroup namespaces.
 * 3. Write its uid and gid maps, which only the parent may do, and send it one byte. If that
 *    fails, shut down the stream instead, and the child exits.
 * 4. Read the report pipe until it closes. The child writes a failed step there; a successful
 *    exec closes it empty.
 *
 * The child shares this thread's memory, errno included, until it execs or exits. So every path
 * after the clone must reach step 4 before it returns, or the child would lose its stack.
 *
 * If a launch with overlays fails, it is repeated with fewer, or none. No step that isolates
 * the sandbox is ever dropped to make a launch succeed. */
#include "backends/native/launch.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "backends/native/child.h"
#include "backends/native/discover/host_probe.h"
#include "backends/native/doctor/launch_errors.h"
#include "backends/native/process/spawn.h"
#include "backends/native/rootfs/cpu_view.h"
#include "backends/native/rootfs/idmap.h"
#include "backends/native/rootfs/late_layers.h"
#include "backends/native/rootfs/layers.h"
#include "backends/native/rootfs/mkdirs.h"
#include "backends/native/rootfs/overlay.h"
#include "backends/native/rootfs/root_view.h"
#include "backends/native/seccomp/large_ids.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/confine.h"
#include "os/embedded.h"
#include "os/fd.h"
#include "wire/protocol.h"

#define NAMESPACES                                                                             \
    (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | \
     CLONE_NEWCGROUP)

/* Copying the server's address space, only to drop it at exec, would take a tenth of a launch.
 * AddressSanitizer cannot cope with sharing it. */
#ifdef __SANITIZE_ADDRESS__
#define SHARED_MEMORY 0
#else
#define SHARED_MEMORY CLONE_VM
#endif

/* The ways to build a sandbox's system, in the order in which a launch tries them. rootfs/layers.h
 * explains the first two. */
enum system_kind {
    SYSTEM_EAGER_LAYERS,
    SYSTEM_WRITABLE_ROOT,
    SYSTEM_READ_ONLY,
};

/* The kinds before this one have failed on this host: without an image, and with one. */
static _Atomic enum system_kind first_usable[2];

bool launch_overlays_failed(void)
{
    return first_usable[false] == SYSTEM_READ_ONLY || first_usable[true] == SYSTEM_READ_ONLY;
}

static int fail_for_directories(const char *state_dir, int error, struct error *err)
{
    return fail(err, error_code_for_errno(error),
                "Cannot create the sandbox's directories in %s: %s. Free some space there, or "
                "choose another "
                "--state-dir.",
                state_dir, strerrordesc_np(error));
}

static int map_ids(const struct host *host, pid_t pid)
{
    if (!host->shifted && spawn_write_proc_file(pid, "setgroups", "deny") < 0)
        return -1;
    if (spawn_write_proc_file(pid, "uid_map", host->uid_map) < 0)
        return -1;
    return spawn_write_proc_file(pid, "gid_map", host->gid_map);
}

static int child_main(void *plan)
{
    child_run(plan);
}

/* Tells the child to continue or exit, and returns once it has stopped using our memory. Signals
 * are blocked meanwhile, because the child shares errno. An empty report means success. */
static struct child_failure release_child(bool is_mapped, int stream, int report)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (is_mapped)
        send(stream, "", 1, MSG_NOSIGNAL);
    else
        shutdown(stream, SHUT_RDWR);

    struct child_failure failure = { 0 };
    while (read(report, &failure, sizeof failure) > 0)
        ;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return failure;
}

static int fail_at(struct launched *launched, const char *step, int error, struct error *err)
{
    launched->cause = error;
    return diagnose_failure(&(struct child_failure){ .step = step, .error = error }, err);
}

static int supervise_child(const struct child_plan *plan, struct launched *launched, int stream,
                           int report, struct error *err)
{
    int map_error = !plan->has_subids && map_ids(plan->host, launched->pid) < 0 ? errno : 0;
    struct child_failure failure = release_child(!map_error, stream, report);
    launched->cause = failure.error;
    if (map_error && (!failure.step || failure.error == EPIPE))
        return fail_at(launched, STEP_MAP_IDS, map_error, err);
    return failure.step ? diagnose_failure(&failure, err) : 0;
}

/* The guest agent's argv: its name, two options, and then an option for each descriptor. */
#define FIXED_ARGUMENTS 3
#define MAX_PASSED (4 + MAX_INHERITED_FDS)

struct command {
    char *argv[FIXED_ARGUMENTS + MAX_PASSED + 1];
    char options[MAX_PASSED][32];
    size_t count; /* of `options` */
};

static void pass_descriptor(struct command *command, const char *option, size_t fd)
{
    char *text = command->options[command->count];
    snprintf(text, sizeof command->options[0], "%s=%zu", option, fd);
    command->argv[FIXED_ARGUMENTS + command->count++] = text;
}

static void make_command(struct command *command, const struct child_plan *plan)
{
    *command = (struct command){ .argv = { "sandpit-agent", "--network",
                                           plan->image_rootfs ? "--image"
                                                              : plan->host->chromium_option } };
    pass_descriptor(command, "--fd", STREAM_FD);
    pass_descriptor(command, "--files", FILES_FD);
    if (plan->agent_guards_sockets)
        pass_descriptor(command, "--guard-sockets", SOCKET_DIAG_FD);
    for (size_t i = 0; i < plan->inherited.count; i++)
        if (plan->inherited.options[i])
            pass_descriptor(command, plan->inherited.options[i], FIRST_INHERITED_FD + i);
    if (plan->has_subids)
        command->argv[FIXED_ARGUMENTS + command->count] = "--real-root";
}

static void choose_filters(struct child_plan *plan)
{
    const struct embedded **next = plan->filters;
    *next++ = embedded_get("allow.bpf");
    *next++ = embedded_get("deny.bpf");
    if (plan->host->shifted || plan->has_subids)
        *next++ = &large_ids_filter;
    if (plan->binds.any_writable)
        *next++ = embedded_get("setid.bpf");
    if (plan->resources->is_pinned && !plan->host->cgroup_roots.of[CONTROLLER_CPU].parent)
        *next = embedded_get("pinned.bpf");
}

static int start_child(struct child_plan plan, struct launched *launched, struct error *err)
{
    int sockets[2] = { -1, -1 }, pipe_ends[2] = { -1, -1 };
    bool opened = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) == 0 &&
                  pipe2(pipe_ends, O_CLOEXEC) == 0;
    auto_fd int stream = sockets[0], child_stream = sockets[1];
    auto_fd int report = pipe_ends[0], child_report = pipe_ends[1];
    if (!opened)
        return fail_at(launched, "open a stream to the guest agent", errno, err);

    struct command command;
    plan.agent_guards_sockets = !landlock_guards_sockets(plan.host->landlock) &&
                                (!plan.image_rootfs || plan.binds.count > 0);
    make_command(&command, &plan);
    choose_filters(&plan);
    plan.agent_argv = command.argv;
    plan.stream = child_stream;
    plan.report = child_report;
    struct spawn_stack stack;
    launched->pid = (plan.has_subids ? spawn_clone_with_subids : spawn_clone)(
        child_main, &plan, NAMESPACES | SHARED_MEMORY, &stack, &launched->pidfd);
    if (launched->pid < 0) {
        launched->pidfd = -1;
        return fail_at(launched, STEP_CLONE, errno, err);
    }
    closep(&child_stream);
    closep(&child_report);

    if (supervise_child(&plan, launched, stream, report, err) < 0)
        return -1;
    launched->stream = take_fd(&stream);
    return 0;
}

/* A sandbox starts without a view that cannot be built, so that its owner can still free space on a
 * full disk. It then sees less of the host, never more. Returns -1 if the launch needs the view. */
static int open_views(const struct mkdirs_spec *directories, const struct launch_spec *spec,
                      struct launched *launched)
{
    const struct host *host = host_probe(spec->host);
    struct views *views = &launched->views;
    views->root_state = !directories->has_overlays ? ROOT_READ_ONLY
                        : directories->is_new      ? ROOT_FRESH
                                                   : ROOT_USED;
    bool failed = cpu_view_open(&views->cpu, spec->host->state_dir, host->shifted) < 0;
    if (!launched->image_rootfs &&
        root_view_open(&views->root, spec->host->state_dir, &host->mount_plan, host->shifted) < 0) {
        if (directories->has_overlays)
            return -1;
        failed = true;
    }
    if (failed && !spec->report->notice)
        spec->report->notice =
            "Parts of /etc and /sys are missing, so some programs will fail: the server could not "
            "write to its state directory. Free some space there, and restart the sandbox.";
    return 0;
}

static int open_lower_layers(const struct host *host, const struct launched *launched,
                             struct inherit_fds *inherited)
{
    if (!launched->image_rootfs || !launched->has_overlays || !host->shifted)
        return overlay_open_lower_layers(launched->plan, inherited);
    const char *root = launched->image_rootfs->root;
    return inherit_fds_add(inherited, NULL,
                           idmap_clone_as_owner(root, NOSUID_NODEV | MOUNT_ATTR_RDONLY));
}

static int launch_with(struct mkdirs_spec directories, const struct launch_spec *spec,
                       struct launched *launched, struct error *err)
{
    const struct host *host = host_probe(spec->host);
    __attribute__((cleanup(inherit_fds_clear))) struct inherit_fds inherited = { 0 };
    __attribute__((cleanup(bind_mounts_clear))) struct bind_mounts binds = { 0 };
    __attribute__((cleanup(resources_clear))) struct resources resources = { 0 };
    launched->plan = directories.mount_plan;
    launched->has_overlays = directories.has_overlays;
    launched->cause = 0;
    if (mkdirs_create(&directories) < 0) {
        launched->cause = errno;
        return fail_for_directories(spec->host->state_dir, errno, err);
    }
    if (open_views(&directories, spec, launched) < 0)
        return fail_at(launched, "copy the host's /etc", errno, err);
    if (resources_plan(&resources, launched->plan, &launched->views, spec, err) < 0 ||
        bind_mounts_prepare(&binds, spec, host->shifted, err) < 0 ||
        cgroups_create(&launched->cgroups, &host->cgroup_roots, &spec->limits, &inherited, err) < 0)
        return -1;
    if (open_lower_layers(host, launched, &inherited) < 0)
        return fail_at(launched, "copy the host's system", errno, err);

    if (resources.is_pinned)
        spec->report->cpus = "affinity";
    struct child_plan plan = { host,        spec,      &resources,
                               binds,       inherited, launched->image_rootfs,
                               .stream = -1 };
    if (launched->has_overlays)
        plan.root_lower = plan.image_rootfs ? plan.image_rootfs->root : launched->views.root.path;
    /* In a writable mount, root could leave files that the user can neither read nor delete. */
    plan.has_subids = host->has_subids && !binds.any_writable;
    return start_child(plan, launched, err);
}

static void undo_launch(struct launched *launched)
{
    if (launched->pidfd >= 0) {
        pidfd_send_signal(launched->pidfd, SIGKILL, NULL, 0);
        waitid(P_PIDFD, (id_t)launched->pidfd, &(siginfo_t){ 0 }, WEXITED);
    }
    closep(&launched->pidfd);
    cgroups_remove(&launched->cgroups);
}

/* A shortage of descriptors, memory or disk space is transient. */
static bool would_fail_again(const struct launched *launched)
{
    return launched->cause && error_code_for_errno(launched->cause) != ERR_LIMIT;
}

static const struct mount_plan *plan_for(enum system_kind kind, const struct host *host,
                                         const struct image_rootfs *image)
{
    if (image)
        return kind == SYSTEM_READ_ONLY ? &image->mount_plan : &image->overlay_plan;
    return kind == SYSTEM_EAGER_LAYERS ? &host->overlay_plan : &host->mount_plan;
}

/* Each kind is just as safe, so a sandbox whose overlays fail starts with fewer. */
static int launch_with_fallback(const struct launch_spec *spec, int files, bool is_new,
                                struct launched *launched, struct error *err)
{
    const struct host *host = host_probe(spec->host);
    const struct image_rootfs *image = launched->image_rootfs;
    _Atomic enum system_kind *first = &first_usable[image != NULL];
    enum system_kind kind = *first;
    if (kind == SYSTEM_EAGER_LAYERS && (image || host->overlay_plan.count == 0))
        kind = SYSTEM_WRITABLE_ROOT;

    bool is_permanent = is_new;
    for (;; kind++) {
        struct mkdirs_spec directories = {
            plan_for(kind, host, image), files,  host->shifted,
            kind != SYSTEM_READ_ONLY,    is_new, spec->shared[SHARED_PACKAGES]
        };
        if (launch_with(directories, spec, launched, err) == 0)
            break;
        /* ESTALE means that a mounted directory has changed; overlays are not the cause. */
        if (kind == SYSTEM_READ_ONLY || launched->cause == ESTALE)
            return -1;
        is_permanent &= would_fail_again(launched) && spec->mount_count == 0;
        undo_launch(launched);
    }
    if (is_permanent)
        *first = MAX(kind, *first);
    else if (kind == SYSTEM_READ_ONLY && layer_exists(files, ROOT_LAYER) && !spec->report->notice &&
             (*first != kind || !is_new))
        spec->report->notice = "Its own /usr, /etc and /var could not be set up, so the system is "
                               "read-only, and what was installed there is missing.";
    return 0;
}

#define SET_ASIDE                                                                           \
    "installed packages are gone. What was added to /usr, except in local and src, is now " \
    "in " GUEST_LOGS "/old-system*."

static const char *describe_stale(enum stale_outcome outcome, bool has_image)
{
    if (outcome == STALE_FAILED)
        return "Its installed packages are for an older system, and could not be set aside, so "
               "they may fail. Free some disk space, and restart it.";
    return has_image ? "The image has changed, so " SET_ASIDE
                     : "The host's packages have changed, so " SET_ASIDE;
}

static bool has_shared_system(const struct launch_spec *spec)
{
    const char *packages = spec->shared[SHARED_PACKAGES];
    auto_free char *system = packages ? xasprintf("%s/" PACKAGES_SYSTEM, packages) : NULL;
    return system && access(system, F_OK) == 0;
}

/* Gives the sandbox back the system that it had, if that still fits the host's or the image's. */
static int launch_with_system(const struct launch_spec *spec, int files, bool is_new,
                              struct launched *launched, struct error *err)
{
    const struct host *host = host_probe(spec->host);
    const struct image_rootfs *image = launched->image_rootfs;
    auto_free char *stamp =
        image ? xstrdup(json_get_string(image->image.name, "id", "")) : layers_host_stamp();
    if (!is_new && layers_migrate(files) < 0)
        return fail_for_directories(spec->host->state_dir, errno, err);
    snprintf(spec->report->base_system, sizeof spec->report->base_system, "%s%s",
             image ? "" : HOST_BASE_PREFIX, stamp);
    if (!is_new && layers_are_stale(files, stamp) && has_shared_system(spec))
        spec->report->notice =
            "Its base system has changed, so the packages that it got from its "
            "snapshot are gone. Their files are in " GUEST_SHARED "/packages/system.";
    enum stale_outcome stale =
        is_new ? STALE_NOTHING : layers_set_aside_if_stale(files, stamp, host->shifted);
    if (stale != STALE_NOTHING)
        spec->report->notice = describe_stale(stale, image);
    if (launch_with_fallback(spec, files, is_new, launched, err) < 0)
        return -1;
    if (image || launched->plan == &host->overlay_plan)
        layers_set_stamp(files, stamp);
    if (!is_new && launched->has_overlays && late_layers_exist(files, launched->plan) &&
        launch_make_writable(spec, launched, &(struct error){ 0 }) < 0)
        spec->report->notice = "Its own /usr could not be set up, so what was installed there is "
                               "missing. `sudo true` tries again, and prints the cause.";
    return 0;
}

static int check_image_owner(const struct image_rootfs *image, bool shifted, struct error *err)
{
    struct stat status;
    if (shifted || (stat(image->root, &status) == 0 && status.st_uid == geteuid()))
        return 0;
    return fail(err, ERR_UNAVAILABLE,
                "The system is read-only, because another user of the host owns the image. Import "
                "it into a store of your own.");
}

int launch_make_writable(const struct launch_spec *spec, struct launched *launched,
                         struct error *err)
{
    bool shifted = host_probe(spec->host)->shifted;
    if (!launched->has_overlays)
        return fail(err, ERR_UNAVAILABLE,
                    "The system is read-only, because the server could not mount an overlay. "
                    "`sandpit doctor` says what that needs.");
    const struct image_rootfs *image = launched->image_rootfs;
    struct late_layers late = { spec,
                                launched->plan,
                                shifted,
                                launched->pidfd,
                                image ? image->root : launched->views.root.path,
                                image };
    if ((image && check_image_owner(image, shifted, err) < 0) ||
        (!launched->has_service_data && late_layers_mount_service_data(&late, err) < 0))
        return -1;
    launched->has_service_data = true;
    if (image)
        return 0;
    if (!launched->has_late_layers && late_layers_mount(&late, &launched->skeleton, err) < 0)
        return -1;
    launched->has_late_layers = true;
    return 0;
}

/* EINVAL means that the shifted ids are not mapped here. Writing the id map reports that better. */
static int open_files(const struct host *host, const char *path)
{
    if (idmap_make_directory(AT_FDCWD, path, 0755, host->shifted) < 0 && errno != EINVAL)
        return -1;
    return open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

/* The guest agent of a server that was killed may still be saving Python's variables, and holds
 * this lock until it has exited. */
static void await_earlier_guest(int files)
{
    auto_fd int logs = openat(files, "logs", O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    uint64_t deadline = monotonic_ms() + SAVE_VARIABLES_MS + STOP_QUEUED_MS + STOP_GRACE_MS;
    while (flock(logs, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK && monotonic_ms() < deadline)
        usleep(5000);
    flock(logs, LOCK_UN); /* a sandbox that is being launched may have a copy of the descriptor */
}

int launch_sandbox(const struct launch_spec *spec, struct launched *launched, struct error *err)
{
    const struct host *host = host_probe(spec->host);
    if (host->agent < 0)
        return fail_at(launched, "load the guest agent into a memfd", host->agent_errno, err);
    bool is_new = access(spec->files, F_OK) < 0;
    auto_fd int files = open_files(host, spec->files);
    if (files < 0)
        return fail_for_directories(spec->host->state_dir, errno, err);
    if (!is_new)
        await_earlier_guest(files);
    if (spec->image &&
        !(launched->image_rootfs = image_rootfs_new(host->base_environment, spec, err)))
        return -1;
    if (launch_with_system(spec, files, is_new, launched, err) < 0)
        return -1;

    char *const *cgroups = launched->cgroups.paths;
    spec->report->memory = cgroups[CONTROLLER_MEMORY] ? "cgroup" : NULL;
    spec->report->pids = cgroups[CONTROLLER_PIDS] ? "cgroup" : NULL;
    spec->report->cpus = cgroups[CONTROLLER_CPU] ? "cgroup" : spec->report->cpus;
    return 0;
}
