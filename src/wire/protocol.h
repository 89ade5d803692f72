/* Constants and formats that the server and the guest agent share, above the framing. docs/wire.md
 * lists the requests. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "base/json.h"
#include "base/memory.h"
#include "wire/mux.h"

#define PROTOCOL_VERSION 1
#define PROTOCOL_MAX_BODY (64 * MIB)

/* On a transport that can die without closing, the guest agent stops its sandbox after this long
 * without a message from the server. */
#define LEASE_MS 30000
/* How long the guest agent gets, at a stop, to end its processes and answer for them. */
#define STOP_GRACE_MS 1200
/* How long a stop may take on top of that, to save Python's variables. */
#define SAVE_VARIABLES_MS 10000
/* The most that a stop is extended by for time spent waiting for a CPU. */
#define STOP_QUEUED_MS 50000

#define JOB_ID_PREFIX "p-"

/* The maximum size of a job's log file. */
#define JOB_LOG_LIMIT (64 * MIB)

/* Where text is truncated, the guest sends this much extra context, so that the server can
 * recognize and mask a secret that spans the cut. */
#define PROTOCOL_CONTEXT_BYTES (16 * KIB)

/* Limits on the notes and images that a driver can attach to a reply. */
#define MAX_NOTES 1500
#define MAX_PICTURES 20
#define MAX_PICTURE_PATH 64
#define MAX_PICTURE_FILE (64 * MIB)

/* The resource limits that a reply can report as hit. */
enum limit_kind {
    LIMIT_MEMORY,
    LIMIT_MEMORY_DIRECTORIES,
    LIMIT_PIDS,
    LIMIT_LEFTOVERS, /* the pid limit, hit by a finished job's processes (then killed) */
    LIMIT_DISK,
    LIMIT_OPEN_FILES,
    LIMIT_KINDS,
};
extern const char *const limit_names[LIMIT_KINDS];

/* Names of the Chromium executable, from the lightest build to the heaviest. */
#define CHROMIUM_NAMES                                                                  \
    "chromium-headless-shell", "chrome-headless-shell", "chromium", "chromium-browser", \
        "google-chrome", "google-chrome-stable"

/* Relative to Chromium's configuration directory. Only a policy file can give Chromium extra CA
 * certificates. */
#define CHROMIUM_POLICY "/policies/managed/sandpit.json"

/* The sandbox's own directories, as seen from inside. */
#define GUEST_WORKSPACE "/workspace"
#define GUEST_HOME "/home/sandpit"
/* For sandboxes of the E2B API: the name of their user, and a second mount of the home. */
#define GUEST_USER "user"
#define GUEST_USER_HOME "/home/user"
#define GUEST_DOWNLOADS GUEST_HOME "/Downloads" /* the browser's */
#define GUEST_LOGS "/var/log/sandpit"
/* Among the logs: the files of a snapshot that do not fit this base system. sudo's wrapper prunes
 * it, as it does what a restart has set aside. */
#define GUEST_SET_ASIDE_SYSTEM "old-system-snapshot"
#define GUEST_RUNTIME "/run/sandpit"
#define GUEST_SHARED GUEST_RUNTIME "/shared" /* has the parts in archive/system_layers.h */
#define GUEST_START_IMAGES GUEST_RUNTIME "/start-images" /* see guest/exec/start_image.h */
#define NEW_START_IMAGE "python-1.image"       /* in the logs of the sandbox that has made one */
#define GUEST_MEMINFO GUEST_RUNTIME "/meminfo" /* the native backend mounts it on /proc/meminfo */

/* Starts the name of a base system that is the host's own. */
#define HOST_BASE_PREFIX "host-"

/* In images that sandpit unpacks: the mount point of a microVM's disk, and the uid and gid that run
 * code. */
#define GUEST_VM_DIRECTORY "/.sandpit"
#define GUEST_DEFAULT_ID 1000

/* The boot configuration in a microVM's initrd. */
#define GUEST_OVERLAY_MODULE "overlay.ko" /* is loaded only when code first uses sudo */
#define GUEST_BOOT_PLAN "plan.json"

#define GUEST_HOSTNAME "sandbox"
#define GUEST_HOSTS "127.0.0.1 localhost " GUEST_HOSTNAME "\n::1 localhost ip6-localhost\n"
#define GUEST_RESOLV_CONF "nameserver 127.0.0.1\n"
#define GUEST_GITCONFIG "[user]\n\tname = sandpit\n\temail = sandpit@localhost\n"

/* Network configuration files, written each time the sandbox starts. */
#define GUEST_NETWORK GUEST_RUNTIME "/network"
#define GUEST_CA_BUNDLE GUEST_NETWORK "/authorities.pem"
#define GUEST_EXTRA_CA_BUNDLE GUEST_NETWORK "/extra-authorities.pem"
#define GUEST_CHROMIUM_POLICY GUEST_NETWORK "/chromium.json"

/* Ports on which the guest agent listens. They are below 1024 so that they do not clash with user
 * code. */
#define GUEST_PROXY_PORT 1023
#define GUEST_SILENT_PORT 1022

/* On a hosted machine, the provider's public URLs forward to these ports. */
#define GUEST_FIRST_PUBLIC_PORT 61001
#define GUEST_PUBLIC_PORTS 8

/* A job's output is sent as a sequence of chunks, in the order in which it was written. A gap chunk
 * has the bit of every stream that it replaces. */
enum chunk_kind {
    CHUNK_STDOUT = 1 << 0,
    CHUNK_STDERR = 1 << 1,
    CHUNK_RESULT = 1 << 2,
    CHUNK_TRACEBACK = 1 << 3,
    CHUNK_EARLIER = 1 << 4, /* printed while no call was running */

    /* Flags that are combined with a stream above. The first two mark context for masking, which
     * must not be shown. */
    CHUNK_SEEN = 1 << 5,    /* already returned by an earlier call */
    CHUNK_OMITTED = 1 << 6, /* omitted output next to a gap */
    CHUNK_GAP = 1 << 7,     /* a placeholder for omitted output */
};

#define CHUNK_STREAMS 5

/* The kinds of chunk in an upload through the `files` tunnel. */
enum {
    UPLOAD_PATH = 1,
    UPLOAD_DATA,
    UPLOAD_END,
};
#define FILES_MAX_ENTRIES 100000

#define CHUNK_HEADER_SIZE 5

struct chunk {
    unsigned kind;
    const char *bytes;
    size_t length;
};

void chunk_append(struct buffer *into, unsigned kind, const char *bytes, size_t length);

/* Reads the chunk at `*offset` and advances past it. Returns false if no complete chunk is
 * there. */
bool chunk_next(const struct buffer *chunks, size_t *offset, struct chunk *chunk);

/* Sends an event as an out-of-band message on channel 0. Takes the reference. */
void protocol_send_event(struct mux *mux, json_t *event);
