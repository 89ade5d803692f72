#include "os/subids.h"

#include <poll.h>
#include <pthread.h>
#include <pwd.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"
#include "os/subprocess.h"

#define OWN_ID 1000U
#define NEEDED 65535U
#define MAP_TIMEOUT_MS 5000
#define FAILED 255

/* Returns the first id of the user's first range that is large enough, or 0. */
static unsigned long find_range(const char *path)
{
    char strings[4 * KIB];
    struct passwd storage, *account = NULL;
    auto_buffer struct buffer text = { 0 };
    if (read_file_at(AT_FDCWD, path, 16 * MIB, &text) < 0 || text.length == 0 ||
        getpwuid_r(geteuid(), &storage, strings, sizeof strings, &account) != 0 || !account)
        return 0;
    auto_free char *uid = xasprintf("%u", account->pw_uid);
    for (char *rest = text.data, *line; (line = strsep(&rest, "\n"));) {
        const char *owner = strsep(&line, ":"), *first = strsep(&line, ":");
        if (line && (streq(owner, account->pw_name) || streq(owner, uid)) &&
            strtoul(line, NULL, 10) >= NEEDED)
            return strtoul(first, NULL, 10);
    }
    return 0;
}

static int map_ids(const char *program, pid_t pid, unsigned own, unsigned long first)
{
    const unsigned long numbers[] = {
        (unsigned long)pid, 0, first, OWN_ID, OWN_ID, own, 1, OWN_ID + 1, first + OWN_ID,
        NEEDED - OWN_ID,
    };
    json_t *args = json_pack("[s]", program);
    for (size_t i = 0; i < ARRAY_LEN(numbers); i++)
        json_array_append_new(args, json_sprintf("%lu", numbers[i]));
    auto_buffer struct buffer output = { 0 };
    struct error err;
    return subprocess_run(args, (struct timeout){ MAP_TIMEOUT_MS, NULL }, &output, &err);
}

/* Like fork, but the child takes no signal, so none of the server's handlers runs there. */
static pid_t fork_quietly(void)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t pid = fork();
    if (pid == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    else
        pthread_sigmask(SIG_SETMASK, &before, NULL);
    return pid;
}

/* Returns a stopped child that exists only because a user namespace needs a member, or -1. */
static pid_t start_member(void)
{
    pid_t pid = fork_quietly();
    if (pid == 0) {
        close_range(0, ~0U, 0);
        _exit(unshare(CLONE_NEWUSER) < 0 || prctl(PR_SET_DUMPABLE, 1) < 0 || raise(SIGSTOP) != 0);
    }
    int status = 0;
    return pid > 0 && TEMP_FAILURE_RETRY(waitpid(pid, &status, WUNTRACED)) == pid &&
                   WIFSTOPPED(status)
               ? pid
               : -1;
}

static int kept_namespace = -1;

static void make_namespace(void)
{
    if (geteuid() == 0 || !subprocess_exists("newuidmap"))
        return;
    unsigned long first_uid = find_range("/etc/subuid"), first_gid = find_range("/etc/subgid");
    pid_t pid = first_uid && first_gid ? start_member() : -1;
    if (pid < 0)
        return;
    auto_free char *path = xasprintf("/proc/%d/ns/user", pid);
    if (map_ids("newuidmap", pid, geteuid(), first_uid) == 0 &&
        map_ids("newgidmap", pid, getegid(), first_gid) == 0)
        kept_namespace = open(path, O_RDONLY | O_CLOEXEC);
    kill(pid, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
}

int subids_namespace(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_namespace);
    return kept_namespace;
}

int subids_run(int (*run)(int dir, const char *name), int dir, const char *name,
               const atomic_bool *cancelled)
{
    pid_t pid = subids_namespace() < 0 ? -1 : fork_quietly();
    if (pid < 0)
        return -1;
    if (pid == 0) {
        /* The server's other descriptors hold locks and streams, which must be able to close. */
        if (setns(kept_namespace, CLONE_NEWUSER) < 0 || dup2(dir, 0) < 0 ||
            close_range(1, ~0U, 0) < 0)
            _exit(FAILED);
        _exit(run(0, name));
    }

    auto_fd int child = pidfd_open(pid, 0);
    while (child >= 0 && poll(&(struct pollfd){ child, POLLIN, 0 }, 1, TIMEOUT_TICK_MS) <= 0)
        if (cancelled && *cancelled)
            kill(pid, SIGKILL);
    int status = 0;
    TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
    return WIFEXITED(status) && WEXITSTATUS(status) != FAILED ? WEXITSTATUS(status) : -1;
}
