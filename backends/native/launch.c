#include "backends/native/launch.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "backends/native/child.h"
#include "backends/native/diagnose.h"
#include "base/embedded.h"
#include "base/fd.h"
#include "base/memory.h"
#include "base/text.h"

#define NAMESPACES                                                                             \
    (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | \
     CLONE_NEWCGROUP)
#define CHILD_STACK_SIZE (64 * KIB)

static int make_kept_folder(int files, const struct entry *entry, bool shifted)
{
    if (mkdirat(files, entry->source, 0700) < 0 && errno != EEXIST)
        return -1;
    /* Each time, because code can take its own access to these away. */
    if (fchmodat(files, entry->source, streq(entry->path, "/tmp") ? 01777 : 0755, 0) < 0)
        return -1;
    return shifted ? fchownat(files, entry->source, SHIFTED_ID_BASE, SHIFTED_ID_BASE, 0) : 0;
}

static int make_kept_folders(const struct host *host, const char *path)
{
    if (mkdir(path, 0700) < 0 && errno != EEXIST)
        return -1;
    auto_fd int files = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    for (size_t i = 0; i < host->layout.count; i++)
        if (host->layout.entries[i].kind == ENTRY_KEPT &&
            make_kept_folder(files, &host->layout.entries[i], host->shifted) < 0)
            return -1;
    return 0;
}

int launch_write_proc_file(pid_t pid, const char *name, const char *content)
{
    char path[48];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    auto_fd int fd = open(path, O_WRONLY | O_CLOEXEC);
    return fd < 0 ? -1 : write_all(fd, content, strlen(content));
}

static int map_ids(const struct host *host, pid_t pid)
{
    if (!host->shifted && launch_write_proc_file(pid, "setgroups", "deny") < 0)
        return -1;
    if (launch_write_proc_file(pid, "uid_map", host->uid_map) < 0)
        return -1;
    return launch_write_proc_file(pid, "gid_map", host->gid_map);
}

static int child_main(void *plan)
{
    child_run(plan);
}

pid_t launch_clone(int (*run)(void *), void *argument, int namespaces, int *pidfd)
{
    _Alignas(16) char stack[CHILD_STACK_SIZE];
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t pid =
        clone(run, stack + sizeof stack, namespaces | CLONE_PIDFD | SIGCHLD, argument, pidfd);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return pid;
}

/* Exec closes the child's end of the report, so silence is success. */
static int see_child_through(const struct host *host, pid_t pid, int stream, int report,
                             struct error *err)
{
    struct child_failure failure = { .step = STEP_MAP_IDS };
    if (map_ids(host, pid) < 0 || send(stream, "", 1, MSG_NOSIGNAL) < 0) {
        failure.error = errno;
        shutdown(stream, SHUT_RDWR);
    }

    struct child_failure reported;
    bool child_failed =
        TEMP_FAILURE_RETRY(read(report, &reported, sizeof reported)) == sizeof reported;
    if (child_failed && (reported.error != EPIPE || !failure.error))
        failure = reported;
    return failure.error ? diagnose_failure(&failure, err) : 0;
}

static int fail_at(const char *step, int error, struct error *err)
{
    return diagnose_failure(&(struct child_failure){ .step = step, .error = error }, err);
}

int launch_sandbox(const struct launch_spec *spec, struct launched *launched, struct error *err)
{
    const struct host *host = host_survey(spec->host);
    if (host->agent < 0)
        return fail_at("load the agent into a memfd", host->agent_errno, err);
    /* EINVAL: the shifted ids do not exist here, which a later step explains better. */
    if (make_kept_folders(host, spec->files) < 0 && errno != EINVAL)
        return fail(err, error_code_for_errno(errno),
                    "Cannot make the sandbox's folders in %s: %m. Make room there, or choose "
                    "another --state-dir.",
                    spec->host->state_dir);

    __attribute__((cleanup(shared_clear))) struct shared shared = { 0 };
    if (shared_prepare(&shared, host, spec, err) < 0)
        return -1;

    int sockets[2] = { -1, -1 }, pipe_ends[2] = { -1, -1 };
    bool opened = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) == 0 &&
                  pipe2(pipe_ends, O_CLOEXEC) == 0;
    auto_fd int stream = sockets[0], child_stream = sockets[1];
    auto_fd int report = pipe_ends[0], child_report = pipe_ends[1];
    if (!opened)
        return fail_at("open a stream to the agent", errno, err);

    struct child_plan plan = { .host = host,
                               .files = spec->files,
                               .shared = &shared,
                               .stream = child_stream,
                               .report = child_report,
                               .allow_filter = embedded_get("allow.bpf"),
                               .deny_filter = embedded_get("deny.bpf"),
                               .setid_filter = embedded_get("setid.bpf") };
    pid_t pid = launch_clone(child_main, &plan, NAMESPACES, &launched->pidfd);
    if (pid < 0) {
        launched->pidfd = -1;
        return fail_at(STEP_CLONE, errno, err);
    }
    closep(&child_stream);
    closep(&child_report);

    if (see_child_through(host, pid, stream, report, err) < 0)
        return -1;
    launched->stream = take_fd(&stream);
    return 0;
}
