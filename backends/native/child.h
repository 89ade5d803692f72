/* A sandbox's first process, from clone until it execs the guest agent. */
#pragma once

#include "backends/native/discover/host_probe.h"
#include "backends/native/process/inherit_fds.h"
#include "backends/native/rootfs/bind_mounts.h"
#include "backends/native/rootfs/image_rootfs.h"
#include "backends/native/rootfs/resources.h"

/* The only descriptors that the child keeps open, besides stdio. */
enum {
    STREAM_FD = 3,
    FILES_FD,
    REPORT_FD,
    AGENT_FD,
    SOCKET_DIAG_FD,
    FIRST_INHERITED_FD,
    FIRST_BIND_FD = FIRST_INHERITED_FD + MAX_INHERITED_FDS,
    FIRST_UNUSED_FD = FIRST_BIND_FD + MAX_BIND_MOUNTS,
};

struct child_plan {
    const struct host *host;
    const struct launch_spec *spec;
    const struct resources *resources;
    /* These two are copies, because the child renumbers their descriptors. */
    struct bind_mounts binds;
    struct inherit_fds inherited;
    const struct image_rootfs *image_rootfs; /* or NULL */
    const char *root_lower;                  /* the lower directory of a writable root, or NULL */
    bool has_subids;
    bool agent_guards_sockets; /* set if Landlock cannot block the host's Unix sockets */
    char **agent_argv;
    int stream; /* gets a byte when the ids are mapped, and another when the directories exist */
    int report;
    const struct embedded *filters[6]; /* NULL-terminated */
};

/* Runs in a clone of a threaded process, and may share its memory: no malloc, stdio or locks. */
_Noreturn void child_run(struct child_plan *plan);
