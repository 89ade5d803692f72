#include "guest/proc/standby.h"

#include <signal.h>
#include <unistd.h>

#include "base/memory.h"
#include "guest/proc/tag.h"
#include "os/fd.h"

static LIST_HEAD(, standby) standbys = LIST_HEAD_INITIALIZER(standbys);
static void (*exit_hook)(void);

void standby_set_exit_hook(void (*hook)(void))
{
    exit_hook = hook;
}

static void on_exited(struct child_process *process, int wait_status)
{
    struct standby *standby = container_of(process, struct standby, process);
    if (exit_hook)
        exit_hook();
    LIST_REMOVE(standby, link);
    standby->lost(standby);
}

bool standby_adopt(struct standby *standby, pid_t pid)
{
    if (pid == 0)
        standby_kill(standby);
    struct procfs_stat status;
    if (!procfs_stat(pid, &status) || status.parent != getpid() || status.state == 'Z' ||
        child_is_tracked(pid))
        return false;

    standby_kill(standby);
    tag_apply(pid, tag_idle());
    standby->is_oom_preferred = false;
    standby->process.exited = on_exited;
    child_track(&standby->process, pid);
    LIST_INSERT_HEAD(&standbys, standby, link);
    kill(pid, SIGUSR2); /* the copy exits unless it gets this acknowledgement */
    return true;
}

pid_t standby_release(struct standby *standby)
{
    pid_t pid = standby->process.pid;
    if (pid > 0) {
        child_untrack(&standby->process);
        LIST_REMOVE(standby, link);
    }
    return pid;
}

void standby_kill(struct standby *standby)
{
    pid_t pid = standby_release(standby);
    if (pid > 0)
        kill(pid, SIGKILL);
}

static struct standby *find(pid_t pid)
{
    struct standby *standby;
    LIST_FOREACH (standby, &standbys, link)
        if (standby->process.pid == pid)
            break;
    return standby;
}

bool standby_has_pid(pid_t pid)
{
    return find(pid);
}

bool standby_exists(void)
{
    return !LIST_EMPTY(&standbys);
}

void standby_prefer_for_oom(pid_t pid)
{
    auto_free char *path = xasprintf("/proc/%d/oom_score_adj", pid);
    find(pid)->is_oom_preferred = write_setting(path, "1000") == 0;
}

bool standby_claim_oom_kill(void)
{
    struct standby *standby;
    LIST_FOREACH (standby, &standbys, link)
        if (standby->is_oom_preferred)
            break;
    if (standby)
        standby->is_oom_preferred = false;
    return standby;
}
