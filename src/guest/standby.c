#include "guest/standby.h"

#include <signal.h>
#include <unistd.h>

#include "base/memory.h"
#include "guest/tag.h"

static LIST_HEAD(, standby) standbys = LIST_HEAD_INITIALIZER(standbys);

static void on_exited(struct process *process, int wait_status)
{
    struct standby *standby = container_of(process, struct standby, process);
    LIST_REMOVE(standby, link);
    standby->lost(standby);
}

bool standby_adopt(struct standby *standby, pid_t pid)
{
    char state;
    pid_t parent;
    if (!process_inspect(pid, &state, &parent) || parent != getpid() || state == 'Z' ||
        process_is_tracked(pid))
        return false;

    standby_kill(standby);
    tag_apply(pid, tag_idle());
    standby->process.exited = on_exited;
    process_track(&standby->process, pid);
    LIST_INSERT_HEAD(&standbys, standby, link);
    return true;
}

pid_t standby_release(struct standby *standby)
{
    pid_t pid = standby->process.pid;
    if (pid > 0) {
        process_untrack(&standby->process);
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

bool standby_has_pid(pid_t pid)
{
    const struct standby *standby;
    LIST_FOREACH (standby, &standbys, link)
        if (standby->process.pid == pid)
            break;
    return standby;
}
