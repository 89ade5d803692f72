/* A back end starts the guest agent inside some isolation and hands back a stream to it.
 * Everything else travels over that stream, so nothing outside this folder knows one by name. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <uv.h>

#include "base/json.h"
#include "image/image_policy.h"
#include "image/reference.h"
#include "policy/prices.h"

struct backend;
struct protection;
struct instance; /* one launch of one sandbox; each back end defines its own */

/* The same for every launch, and good for as long as the server runs. */
struct backend_options {
    const char *state_dir;                      /* no sandbox may see it */
    const char *chromium;                       /* NULL to search PATH */
    const char *kube_namespace, *runtime_class; /* each may be NULL */
    uint64_t timeout_ms;                        /* for an engine that says nothing */
    uint64_t max_lifetime_ms;
    uint64_t hosted_timeout_ms; /* how long a provider keeps a sandbox whose server is silent */
    bool no_cgroups, public_urls;

    const char *image_dir; /* the shelf */
    struct image_rules image_rules;
    struct vm_settings {
        const char *kernel, *modules, *sha256, *arguments; /* each may be NULL */
        bool no_kvm;
    } vm;
};

struct mount {
    const char *host_path; /* it has no link in it, and none may be followed */
    const char *path;
    bool writable;
    size_t fixed_length; /* the rest of `host_path` lies where a sandbox may write */
};

struct limits {
    uint64_t memory_mb, disk_mb, pids, open_files;
    double cpus; /* 0 for all */
};

/* Rounded up, for where processors are given whole. 0 for all. */
static inline unsigned limits_whole_cpus(const struct limits *limits)
{
    return (unsigned)(limits->cpus + 0.999);
}

/* Limits on each process that sandpit has no flag for, as a result's `limits` names them. */
#define RLIMIT_NAMES 4
extern const char *const rlimit_names[RLIMIT_NAMES];

/* What a launch has found out. The strings are constants, but for `verified`. */
struct launch_report {
    /* What enforces each limit; NULL where that is left to the agent. */
    const char *memory, *pids, *cpus;
    const char *isolation;  /* NULL if it is as the capabilities say */
    unsigned cpu_count;     /* of its machine; 0 for this one */
    bool has_network;       /* only the engine's own policy keeps its code off a network */
    bool sockets_unguarded; /* code could connect to a host's Unix socket that it can see */
    bool engine_answered;   /* even if the launch then failed */
    bool is_out_of_quota;   /* it failed for that */
    const char *notice;     /* for the next result, or NULL */
    char *verified;         /* the image with its signed digest; set by image_inspector alone */
    unsigned slowness;      /* if not 0, what is quick elsewhere may take so many times as long */
    uint64_t lease_ms;      /* of the agent, which then needs heartbeats; 0 for none */

    /* Those of `rlimit_names` that the sandbox has inherited from the server or the engine. */
    struct inherited_limit {
        bool is_set;
        uint64_t value;
    } rlimits[RLIMIT_NAMES];

    /* The rest is for a hosted one. */
    uint64_t memory_mb; /* what its machine leaves for code, or 0 */
    struct billing {
        double cpus, memory_mb; /* 0 to go by the limits */
        double gpus;            /* as a multiple of the one that the price is for */
    } billing;
    _Atomic uint64_t suspended_ms; /* so far; that time is free */
    const json_t *public_urls;     /* one for each of GUEST_PUBLIC_PORTS, or NULL */
};

struct launch_spec {
    const struct backend *backend;
    const struct backend_options *host;
    const char *id;
    bool is_new;
    const char *image; /* NULL for none; with a digest if that was verified */
    bool has_callers_image, has_operators_image; /* with neither, it is the back end's own */
    const char *files; /* the host folder for what outlasts this launch; it may not exist yet */
    const struct mount *mounts;
    size_t mount_count;
    struct protection *protection; /* for the mounts, or NULL without any */
    struct limits limits;
    const char *gpu;                               /* the kind that was asked for, or NULL */
    struct launch_report *report;                  /* is filled in by the time the launch is done */
    void (*progress)(void *ctx, const char *line); /* for a long launch; it gets launch's `ctx` */
    /* After the launch: its machine is gone or, with `can_save`, soon will be. */
    void (*ending)(void *ctx, const struct error *why, bool can_save);
};

/* Takes what only the guest agent can know from its reply to "setup". */
void launch_spec_take_setup(struct launch_spec *spec, const json_t *reply);

/* What has become of the sandbox that a container, a volume or a machine was made for. */
enum sandbox_status {
    STATUS_RUNNING, /* on some server */
    STATUS_STOPPED,
    STATUS_GONE,
};

/* What a back end's `tidy` is given. */
struct gc_context {
    const struct backend *backend;
    const struct backend_options *host;
    const atomic_bool *cancelled;
    /* Ask after having seen the thing in question, as a sandbox may start at any time. */
    enum sandbox_status (*status_of)(const struct gc_context *gc_context, const char *id);
};

/* The stream is a connected socket, which the callee owns; it is -1 if `err` is set. */
typedef void launch_cb(void *ctx, int stream, const struct error *err);
typedef void destroy_cb(void *ctx);

struct backend {
    const char *name;
    const void *variant; /* its own, where several share their functions */

    struct capabilities {
        const char *isolation; /* namespaces, container, user_kernel or vm */
        bool hosted;           /* a provider charges for it */
        bool mounts, gpu;
        enum {
            FILES_IN_STATE_DIRECTORY,
            FILES_IN_ENGINE,   /* until `tidy` finds that the sandbox is gone */
            FILES_IN_INSTANCE, /* so the server must copy them out and in */
        } files;
        enum {
            IMAGES_BY_DIGEST, /* from a registry */
            IMAGES_ON_SHELF,
            IMAGES_WITHOUT_DIGEST,
        } images;
    } capabilities;
    const char *default_image; /* NULL if it can do without */
    const char *caveat;        /* for doctor: how its tests fall short of the real thing, or NULL */
    struct prices prices;      /* unless the operator gives others */

    /* Can it work on this host? If not, `err` holds the remedy. It is cheap, and a launch may
     * still fail. */
    int (*probe)(const struct backend *backend, struct error *err);

    /* Calls `done` once, later, unless the instance is destroyed first. The spec is good until the
     * instance has been destroyed. */
    struct instance *(*launch)(uv_loop_t *loop, const struct launch_spec *spec, launch_cb *done,
                               void *ctx);

    /* Every instance ends here, a failed one too. It needs no help from the agent, and calls
     * `done` later, once no process is left. */
    void (*destroy)(struct instance *instance, destroy_cb *done, void *ctx);

    /* Optional: for one whose isolation depends on the settings. A launch fails if it has less. */
    const char *(*isolation)(const struct backend_options *host);

    /* Optional: whether the host has changed since its launch, so that a new one would differ. */
    bool (*is_outdated)(const struct instance *instance);

    /* Optional: stops the whole machine of a frozen one, and keeps its memory, unless the stream is
     * in use. The next byte on the stream brings it back. */
    void (*suspend)(struct instance *instance);

    /* Optional: removes what servers that were killed have left outside the state folder, and
     * returns how many things that was. It blocks. */
    size_t (*gc)(const struct gc_context *gc_context);

    /* Optional: adds what it knows of this host to doctor's list. Call it while one of its
     * sandboxes runs, as it may look at that. */
    void (*doctor)(const struct backend_options *host, json_t *checks);
};

/* Ends with NULL. */
extern const struct backend *const backends[];

const struct backend *backend_find(const char *name);
const char *backend_isolation(const struct backend *backend, const struct backend_options *host);

/* Whether a level is at least the floor, which may be NULL. */
bool isolation_meets(const char *isolation, const char *floor);

enum verdict {
    VERDICT_OK,
    VERDICT_WARN,
    VERDICT_FAIL,
};

/* Adds a line to doctor's list. */
PRINTF_LIKE(4)
void backend_add_check(json_t *checks, const char *name, enum verdict verdict, const char *format,
                       ...);
