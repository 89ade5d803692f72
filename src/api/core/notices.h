/* What a client should learn about a sandbox besides the result that it asked for. Most notices are
 * delivered once, so they are taken only for an answer that will be read. */
#pragma once

#include "api/core/api.h"
#include "store/metadata.h"
#include "wire/project_reports.h"

#define MAX_SKIPPED_BACKENDS 16

struct sandbox;

/* Known as soon as an operation has its sandbox. */
struct attach_notices {
    const char *sandbox_id;
    const char *label;   /* its name, or else its id */
    bool has_others;     /* the client could mistake it for another of its sandboxes */
    bool is_new_default; /* it was just made, because the operation named no sandbox */
    bool restarted;      /* it had stopped, so its processes are gone */
    size_t dropped_mount_count;
    const char *const *dropped_mounts; /* host paths that the restart could not mount again */
    const char *earlier_default;       /* a sandbox that the client may have meant, or NULL */
};

/* What a sandbox runs on, and where that falls short of the usual. */
struct launch_info {
    const char *backend; /* NULL if it was never launched */
    size_t skipped_count;
    struct skipped_backend {
        const char *backend, *reason;
    } skipped[MAX_SKIPPED_BACKENDS];
    bool has_network_device;     /* only the cluster's own policy keeps its code off the network */
    bool host_sockets_reachable; /* code could connect to a Unix socket of the host's */
    const char *notice;          /* a backend's remark that has not been delivered, or NULL */
};

/* Something that git on the host could be tricked by, found in a writable mount. */
struct mount_notice {
    enum mount_notice_kind {
        MOUNT_NEW_REPOSITORY,
        MOUNT_UNSEARCHABLE,
        MOUNT_REPLACED_GIT_FILE,
        MOUNT_NOTICE_KINDS,
    } kind;
    const char *path, *host_path;
};

/* Known when an operation is over. Each pointer may be NULL. */
struct notices {
    bool has_retry_after; /* a quota refused the operation */
    uint64_t retry_after_ms;
    bool never_existed;       /* the sandbox was new and failed to start, so its id is of no use */
    const char *over_quota;   /* why the sandbox has been stopped */
    bool has_saved_variables; /* after a restart: Python's outlasted the stop */
    bool has_guarded_mounts;  /* git files in its writable mounts are kept read-only */

    /* The rest is delivered once. */
    size_t mount_count;
    struct mount_notice *mounts;
    const char *stopped_for;    /* why the sandbox stopped without being asked to */
    bool is_running_again;      /* after that stop */
    const json_t *user_actions; /* sentences about what a person did to the sandbox */
    bool files_expired;         /* those of an earlier sandbox of this name */

    const char *restored_snapshot; /* by an operation that was cancelled too late */
    enum rollback_outcome restored_variables;
    enum variables_state python_variables; /* what such a restore did before this Python cell */

    const struct project_record *project; /* that was copied into a new sandbox */
    struct attach_report attached;
    const char *no_project; /* why a new sandbox did not get the server's */

    const char *backend_notice;
    const struct launch_info *unusual_launch;
};

/* The rest is for this directory. */

void notices_describe_launch(struct sandbox *box, struct launch_info *out);

/* Storage for the notices that notices_take has removed from a sandbox. */
struct taken_notices {
    struct notices notices;
    struct launch_info launch;
    char *stopped_for, *restored_snapshot, *no_project;
    json_t *mounts, *attached, *user_actions;
};

/* Adds the once-only notices. An error has no room for why the sandbox stopped earlier, and only
 * the result of a Python cell has room for its variables. */
void notices_take(struct sandbox *box, bool has_failed, bool ran_python, struct taken_notices *out);
void notices_clear(struct taken_notices *taken);

/* Leaves the news of a restore for a later operation. */
void notices_keep_restore(struct sandbox *box, const char *snapshot, enum rollback_outcome outcome,
                          enum variables_state state);
