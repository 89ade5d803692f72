/* What the server and the agent agree on above the framing. docs/wire.md lists the requests. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "base/json.h"
#include "base/memory.h"
#include "wire/mux.h"

#define PROTOCOL_VERSION 1
#define PROTOCOL_MAX_BODY (64 * MIB)

/* Over a stream that may die without closing, the agent ends its sandbox after this silence. */
#define LEASE_MS 30000

#define JOB_ID_PREFIX "p-"

/* The most of a job's output that its log file keeps. */
#define JOB_LOG_LIMIT (64 * MIB)

/* Where text is cut, the server gets this much of what lies beyond, which holds any secret. */
#define PROTOCOL_MARGIN (16 * KIB)

/* How the failure of an edit begins, if the file lacks the old text. */
#define EDIT_ABSENT "old_text was not found"

/* What a reply may carry of a driver's remarks. */
#define MAX_NOTES 1500
#define MAX_PICTURES 20
#define MAX_PICTURE_PATH 64
#define MAX_PICTURE_FILE (64 * MIB)

/* The limits that a reply can say were met. */
enum limit_kind {
    LIMIT_MEMORY,
    LIMIT_MEMORY_DIRECTORIES,
    LIMIT_PIDS,
    LIMIT_LEFTOVERS, /* the same, by a finished job's processes, which were then killed */
    LIMIT_DISK,
    LIMIT_OPEN_FILES,
    LIMIT_KINDS,
};
extern const char *const limit_names[LIMIT_KINDS];

/* What Chromium is called on a PATH, the lightest first. */
#define CHROMIUM_NAMES                                                                  \
    "chromium-headless-shell", "chrome-headless-shell", "chromium", "chromium-browser", \
        "google-chrome", "google-chrome-stable"

/* Below its folder of settings. It can be told of further authorities only by a policy. */
#define CHROMIUM_POLICY "/policies/managed/sandpit.json"

/* The sandbox's own folders, as its code sees them. */
#define GUEST_WORKSPACE "/workspace"
#define GUEST_HOME "/home/sandpit"
#define GUEST_LOGS "/var/log/sandpit"
#define GUEST_RUNTIME "/run/sandpit"

/* In an image of sandpit's own: where a microVM mounts its disk, and who runs code. */
#define GUEST_VM_DIRECTORY "/.sandpit"
#define GUEST_USUAL_ID 1000

/* In a microVM's initrd. */
#define GUEST_BOOT_PLAN "plan.json"

#define GUEST_HOSTNAME "sandbox"
#define GUEST_HOSTS "127.0.0.1 localhost " GUEST_HOSTNAME "\n::1 localhost ip6-localhost\n"
#define GUEST_RESOLV_CONF "nameserver 127.0.0.1\n"
#define GUEST_GITCONFIG "[user]\n\tname = sandpit\n\temail = sandpit@localhost\n"

/* Files about the network, written at each start. */
#define GUEST_NETWORK GUEST_RUNTIME "/network"
#define GUEST_AUTHORITIES GUEST_NETWORK "/authorities.pem"
#define GUEST_EXTRA_AUTHORITIES GUEST_NETWORK "/extra-authorities.pem"
#define GUEST_CHROMIUM_POLICY GUEST_NETWORK "/chromium.json"

/* The agent's ports. They are below 1024, so code never wants them. */
#define GUEST_PROXY_PORT 1023
#define GUEST_SILENT_PORT 1022

/* On a hosted machine, the ports that the provider's public URLs lead to. */
#define GUEST_FIRST_PUBLIC_PORT 61001
#define GUEST_PUBLIC_PORTS 8

/* A job's output travels as pieces, in the order it arrived. A gap has the bit of every kind
 * that it stands for. */
enum chunk_kind {
    CHUNK_STDOUT = 1 << 0,
    CHUNK_STDERR = 1 << 1,
    CHUNK_RESULT = 1 << 2,
    CHUNK_TRACEBACK = 1 << 3,
    CHUNK_EARLIER = 1 << 4, /* printed while no call was running */

    /* Each of these goes with one of the above. The first two are context, not to be shown. */
    CHUNK_SEEN = 1 << 5,    /* an earlier look has had it */
    CHUNK_OMITTED = 1 << 6, /* it lies beside a gap */
    CHUNK_GAP = 1 << 7,     /* it stands for omitted output */
};

#define CHUNK_STREAMS 5

#define CHUNK_HEADER_SIZE 5

struct chunk {
    unsigned kind;
    const char *bytes;
    size_t length;
};

void chunk_append(struct buffer *into, unsigned kind, const char *bytes, size_t length);

/* Reads the piece at `*offset` and steps over it. False if no whole one is there. */
bool chunk_next(const struct buffer *chunks, size_t *offset, struct chunk *chunk);

/* Sends a note of the link's own, and takes the reference. */
void protocol_send_event(struct mux *link, json_t *event);
