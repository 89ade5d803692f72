/* The first process of a sandbox, from clone until it becomes the agent. */
#pragma once

#include "backends/native/discover/host_probe.h"
#include "backends/native/process/inherit_fds.h"
#include "backends/native/rootfs/bind_mounts.h"
#include "backends/native/rootfs/image_rootfs.h"
#include "backends/native/rootfs/resources.h"

/* All that the child keeps open. */
enum {
    STREAM_FD = 3,
    FILES_FD,
    REPORT_FD,
    AGENT_FD,
    SOCKET_DIAG_FD,
    FIRST_HANDED_FD,
    FIRST_SHARED_FD = FIRST_HANDED_FD + MAX_HANDED,
    FIRST_STRAY_FD = FIRST_SHARED_FD + MAX_SHARED,
};

struct child_plan {
    const struct host *host;
    const struct launch_spec *spec;
    const struct machine *machine;
    struct shared shared; /* these two are copies, as the child renumbers their descriptors */
    struct handover handover;
    const struct imaged *imaged; /* or NULL */
    bool agent_guards_sockets;   /* as Landlock cannot */
    char **agent_argv;
    int stream; /* one byte arrives on it once the ids are mapped, and one once the folders are made
                 */
    int report;
    const struct embedded *filters[5]; /* they end with NULL */
};

/* This is a clone of a threaded process, and may share its memory: no malloc, stdio or locks. */
_Noreturn void child_run(struct child_plan *plan);
