/* What is stored about a sandbox. It is JSON only in sandbox.json, whose members
 * docs/architecture.md lists. */
#pragma once

#include "base/json.h"

#define METADATA_VERSION 1
#define KEEP_FOR_EVER UINT64_MAX

enum ending {
    ENDED_NOT, /* a call starts it again */
    ENDED_BY_KILL,
    ENDED_BY_LIFETIME,
};

struct usage_totals {
    uint64_t wall_ms, cpu_ms, calls, bytes_out, peak_kib;
    double cost;
};

struct project_record {
    char *host_path; /* NULL if the sandbox has no project */
    char *top;       /* see struct project_grant */
    /* As they were when it was copied. The two commits differ for a subdirectory. */
    char *branch, *commit, *sandbox_commit;
    uint64_t files;
};

/* Strings and JSON values are owned, and may be NULL. */
struct sandbox_metadata {
    char *principal; /* NULL while the sandbox is in the warm pool */
    char *name, *backend;
    uint64_t created_at; /* in seconds since 1970 */

    /* What create_sandbox asked for. A number is 0 for the server's default. */
    char *image, *gpu;
    uint64_t idle_timeout_ms, memory_mb, disk_mb;
    double cpus;
    json_t *env;         /* {NAME: VALUE} */
    json_t *mounts;      /* [{host_path, path, writable}] */
    json_t *allow_hosts; /* strings; NULL for all that the operator allows */

    json_t *labels; /* {NAME: VALUE} */

    /* With a deadline, it is never idle, and is then deleted or paused. */
    uint64_t deadline_ms; /* since 1970, or 0 */
    bool pauses_at_deadline;
    json_t *e2b; /* NULL unless the E2B API made it; see e2b/record.h */

    /* What a person has allowed on top of that: {RULE: whether its addresses must be public}. */
    json_t *granted_hosts;

    json_t *ports; /* {PORT: {host_port, token}}, so that each gets its URL again */

    struct project_record project;
    bool patch_is_kept; /* it is past its retention time, and its project's changes are saved */

    bool has_retention;
    uint64_t retention_ms; /* or KEEP_FOR_EVER */
    bool is_temporary;     /* deleted when it stops: it is half filled, or for one command */
    enum ending ended;
    bool left_empty; /* its workspace, which only the guest can see, had no files at the stop */
    char *snapshot;  /* the name of its latest */
    json_t *recent_snapshots; /* the ids of those that its next save can build on, newest first */
    json_t *shared_parts;     /* {PART: KEY}; see shared_parts.h */
    bool awaits_shared_parts; /* not stored: its first launch waits for shared_parts_provide */
    const char *makes_start_image_for; /* not stored, nor owned: a principal, or NULL */
    struct usage_totals usage;
    uint64_t disk_bytes;  /* as its guest agent last measured them */
    uint64_t last_server; /* that ran it; see control_socket.h */

    /* What results have reported to the client, or still must. */
    char *stopped_for;    /* why it stopped without being asked to */
    bool files_expired;   /* those of an earlier sandbox with this name */
    json_t *user_actions; /* sentences about what a person did to it */
    json_t *masks_shown;  /* the kinds, as a set */
    json_t *repositories; /* the git repositories that are known to be in its mounts */

    json_t *unknown; /* members that a later build added, which a save must keep */
    size_t references;
};

struct sandbox_metadata *metadata_new(void);
struct sandbox_metadata *metadata_ref(struct sandbox_metadata *metadata);
void metadata_unref(struct sandbox_metadata *metadata); /* takes NULL */

static inline void metadata_unrefp(struct sandbox_metadata **metadata)
{
    metadata_unref(*metadata);
}
#define auto_metadata __attribute__((cleanup(metadata_unrefp)))

/* Replaces a string member with a copy of `value`, which may be NULL. */
void metadata_set(char **member, const char *value);

/* Keeps only the latest few. */
void metadata_add_user_action(struct sandbox_metadata *metadata, const char *sentence);

void metadata_copy_project(struct sandbox_metadata *to, const struct sandbox_metadata *from);

/* A record with only the project, for a snapshot. */
json_t *metadata_project_to_json(const struct sandbox_metadata *metadata);

bool metadata_is_owned_by(const struct sandbox_metadata *metadata, const char *principal);

/* A string, number or flag of the wrong type is read as absent. The caller checks the version. */
struct sandbox_metadata *metadata_from_json(json_t *record);
json_t *metadata_to_json(const struct sandbox_metadata *metadata);

void usage_totals_add(struct usage_totals *totals, const struct usage_totals *more);
struct usage_totals usage_totals_from_json(const json_t *object);
json_t *usage_totals_to_json(const struct usage_totals *totals);
