#include "os/subids.h"

#include <poll.h>
#include <pthread.h>
#include <pwd.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <sys/wait.h>

#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"
#include "os/subprocess.h"
#include "os/user_namespace.h"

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

struct ranges {
    unsigned long first_uid, first_gid;
};

static int map_ranges(pid_t member, const void *ctx)
{
    const struct ranges *ranges = ctx;
    return map_ids("newuidmap", member, geteuid(), ranges->first_uid) == 0 &&
                   map_ids("newgidmap", member, getegid(), ranges->first_gid) == 0
               ? 0
               : -1;
}

static int kept_namespace = -1;

static void make_namespace(void)
{
    if (geteuid() == 0 || !subprocess_exists("newuidmap"))
        return;
    struct ranges ranges = { find_range("/etc/subuid"), find_range("/etc/subgid") };
    if (ranges.first_uid && ranges.first_gid)
        kept_namespace = user_namespace_create(map_ranges, &ranges);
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
    pid_t pid = subids_namespace() < 0 ? -1 : user_namespace_fork();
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
