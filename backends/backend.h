/* The interface of every backend. A backend starts the guest agent inside some kind of isolation
 * and returns a stream to it. Everything else travels over that stream, so no code outside
 * backends/ refers to a backend by name. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <uv.h>

#include "archive/system_layers.h"
#include "base/json.h"
#include "image/image_policy.h"
#include "image/reference.h"
#include "policy/prices.h"

struct backend;
struct protection;
struct instance; /* one launch of one sandbox; each backend defines its own */

/* The operator's settings. They apply to every launch and outlive all of them. */
struct backend_options {
    const char *state_dir;                      /* must be hidden from every sandbox */
    const char *chromium;                       /* NULL to search PATH */
    const char *kube_namespace, *runtime_class; /* each may be NULL */
    uint64_t timeout_ms;                        /* inactivity timeout for engines and providers */
    uint64_t max_lifetime_ms;
    uint64_t hosted_timeout_ms; /* how long a provider keeps a sandbox without a renewal */
    bool no_cgroups, no_subids, public_urls;

    const char *image_dir; /* the image store */
    struct image_rules image_rules;
    struct vm_settings {
        const char *kernel, *modules, *sha256, *arguments; /* each may be NULL */
        bool no_kvm;
    } vm;
};

struct mount {
    const char *host_path; /* contains no symlink, and none may be followed */
    const char *path;
    bool writable;
    size_t fixed_length;     /* a sandbox may be able to write to `host_path` past this prefix */
    const char *git_warning; /* why git will fail in it, or NULL */
};

struct limits {
    uint64_t memory_mb, disk_mb, pids, open_files;
    double cpus; /* 0 for all */
};

/* The CPU limit rounded up, for backends that allocate whole CPUs. 0 means all. */
static inline unsigned limits_whole_cpus(const struct limits *limits)
{
    return (unsigned)(limits->cpus + 0.999);
}

/* Per-process limits that sandpit has no flag for, under their names in a result's `limits`. */
#define RLIMIT_NAMES 4
extern const char *const rlimit_names[RLIMIT_NAMES];

/* What a backend learned during a launch. All strings but `verified` are constants. */
struct launch_report {
    /* The mechanism that enforces each limit, or NULL if the guest agent has to. */
    const char *memory, *pids, *cpus;
    const char *isolation;  /* NULL if it matches the backend's capabilities */
    unsigned cpu_count;     /* of the sandbox's machine; 0 if that is this host */
    bool has_network;       /* only the engine's network policy blocks egress */
    bool sockets_unguarded; /* code could connect to any host Unix socket that it sees */
    bool engine_answered;   /* the engine is reachable, even if the launch failed */
    bool is_out_of_quota;   /* the launch failed on the provider's quota */
    const char *notice;     /* a note for the next result, or NULL */
    /* The image name pinned to its signed digest. Only image_inspector sets this. */
    char *verified;
    char base_system[80]; /* names the system below the overlays; empty if the guest can tell */
    unsigned slowness;    /* a multiplier for short timeouts; 0 for none */
    uint64_t lease_ms;    /* the guest agent exits without heartbeats; 0 for no lease */

    /* The limits in `rlimit_names` that the sandbox inherited from the server or the engine. */
    struct inherited_limit {
        bool is_set;
        uint64_t value;
    } rlimits[RLIMIT_NAMES];

    /* The remaining members are for hosted backends. */
    uint64_t memory_mb; /* the machine's memory that is left for code, or 0 */
    struct billing {
        double cpus, memory_mb; /* 0 to bill by the limits */
        double gpus;            /* in multiples of the GPU that the price refers to */
    } billing;
    _Atomic uint64_t suspended_ms; /* total so far; suspended time is not billed */
    const json_t *public_urls;     /* one for each of GUEST_PUBLIC_PORTS, or NULL */
};

struct launch_spec {
    const struct backend *backend;
    const struct backend_options *host;
    const char *id;
    bool is_new;
    const char *image;                           /* NULL for none; pinned to a digest if verified */
    bool has_callers_image, has_operators_image; /* neither: the backend's default */
    const char *files;                /* host directory for persistent files; may not exist yet */
    const char *shared[SHARED_PARTS]; /* host directories, for `shares_parts`; each may be NULL */
    const char *start_images;         /* the same, for GUEST_START_IMAGES; the backend creates it */
    const struct mount *mounts;
    size_t mount_count;
    struct protection *protection; /* guards the mounts; NULL if there are none */
    struct limits limits;
    bool has_user_home;           /* the home is mounted at GUEST_USER_HOME too */
    const char *gpu;              /* the kind requested, or NULL */
    struct launch_report *report; /* the backend fills it in before the launch is done */
    /* Reports the progress of a slow launch. Both callbacks get the `ctx` given to `launch`. */
    void (*progress)(void *ctx, const char *line);
    /* Called after the launch if the machine has gone. With `can_save`, the machine is about to go
     * and its files can still be saved. */
    void (*ending)(void *ctx, const struct error *why, bool can_save);
};

/* Updates the limits and the report from the guest agent's reply to "setup". */
void launch_spec_take_setup(struct launch_spec *spec, const json_t *reply);

/* The status of the sandbox that a container, volume, pod or machine belongs to. */
enum sandbox_status {
    STATUS_RUNNING, /* on any server */
    STATUS_STOPPED,
    STATUS_GONE,
};

/* The argument of a backend's `gc`. */
struct gc_context {
    const struct backend *backend;
    const struct backend_options *host;
    const atomic_bool *cancelled;
    /* A sandbox may start at any time, so list the resources first and ask about them
     * afterwards. */
    enum sandbox_status (*status_of)(const struct gc_context *gc_context, const char *id);
};

/* `stream` is a connected socket that the callee owns, or -1 if `err` is set. */
typedef void launch_cb(void *ctx, int stream, const struct error *err);
typedef void destroy_cb(void *ctx);
typedef void writable_cb(void *ctx, const struct error *err);

struct backend {
    const char *name;
    const void *variant; /* private data, for backends that share their functions */

    struct capabilities {
        const char *isolation; /* namespaces, container, user_kernel or vm */
        bool hosted;           /* a provider charges for it */
        bool mounts, gpu;
        bool shares_parts; /* it can mount what the children of a snapshot share */
        enum {
            FILES_IN_STATE_DIRECTORY,
            FILES_IN_ENGINE,   /* until `gc` finds that the sandbox is gone */
            FILES_IN_INSTANCE, /* so the server must copy them out and back in */
        } files;
        enum {
            IMAGES_BY_DIGEST, /* pulled from a registry */
            IMAGES_IN_STORE,
            IMAGES_WITHOUT_DIGEST,
        } images;
    } capabilities;
    const char *default_image; /* NULL if the backend needs no image */
    const char *caveat;        /* for doctor: what the tests do not cover, or NULL */
    struct prices prices;      /* defaults, which --price overrides */

    /* A cheap check that the backend can work on this host; a launch may still fail. On failure,
     * `err` holds the remedy. */
    int (*probe)(const struct backend *backend, struct error *err);

    /* Calls `done` once, from the loop, unless the instance is destroyed first. The spec stays
     * valid until the instance has been destroyed. */
    struct instance *(*launch)(uv_loop_t *loop, const struct launch_spec *spec, launch_cb *done,
                               void *ctx);

    /* Must be called for every instance, even if its launch failed. Needs no help from the guest
     * agent. Calls `done` from the loop once no process is left. */
    void (*destroy)(struct instance *instance, destroy_cb *done, void *ctx);

    /* Optional: the isolation level, if it depends on the options. A launch that gets less
     * fails. */
    const char *(*isolation)(const struct backend_options *host);

    /* Optional: true if a new launch would differ from this one, because the host has changed. */
    bool (*is_outdated)(const struct instance *instance);

    /* Optional: lets code change the system's directories from now on. Calls `done` once, from the
     * loop, unless the instance is destroyed first. Only one call may be pending. */
    void (*make_writable)(struct instance *instance, writable_cb *done, void *ctx);

    /* Optional: suspends a frozen sandbox's whole machine and keeps its memory. Does nothing if the
     * stream is in use. The next byte on the stream resumes the machine. */
    void (*suspend)(struct instance *instance);

    /* Optional: removes the resources that killed servers left outside the state directory, and
     * returns their number. Blocks. */
    size_t (*gc)(const struct gc_context *gc_context);

    /* Optional: adds checks of this host to doctor's list. Call it while one of the backend's
     * sandboxes is running, because the checks may inspect that sandbox. */
    void (*doctor)(const struct backend_options *host, json_t *checks);
};

/* Every backend, followed by NULL. */
extern const struct backend *const backends[];

const struct backend *backend_find(const char *name);
const char *backend_isolation(const struct backend *backend, const struct backend_options *host);

/* True if `isolation` is at least as strong as `floor`, or if `floor` is NULL. */
bool isolation_meets(const char *isolation, const char *floor);

enum verdict {
    VERDICT_OK,
    VERDICT_WARN,
    VERDICT_FAIL,
};

/* Adds one check to doctor's list. */
PRINTF_LIKE(4)
void backend_add_check(json_t *checks, const char *name, enum verdict verdict, const char *format,
                       ...);
