/* Decodes what the guest agent sends outside any call: its events, and its reply to "setup". The
 * guest is hostile, so every string is cut to a limit and every number is capped. docs/wire.md
 * lists the messages. */
#pragma once

#include "base/json.h"

#define GUEST_MAX_LANGUAGES 16
#define GUEST_MAX_LANGUAGE_NAME 32
#define GUEST_MAX_LOST_PACKAGES 2048

enum guest_event_kind {
    GUEST_JOB_BEGAN, /* a job has left its queue */
    GUEST_JOB_ENDED,
    GUEST_DENIED, /* the guest has refused a connection or a DNS query itself */
    GUEST_USAGE,
    GUEST_ACTIVITY,         /* the answer to "idle_check" */
    GUEST_VISITED,          /* somebody has opened a public URL */
    GUEST_LEFT_EMPTY,       /* the workspace has no files at the stop */
    GUEST_SYSTEM_WANTED,    /* code has used sudo or apt for the first time */
    GUEST_SYSTEM_WRITABLE,  /* the guest agent will need time to save it at the stop */
    GUEST_SAVING_VARIABLES, /* as it stops */
    GUEST_START_IMAGE_WANTED,
    GUEST_LEASE_EXPIRED, /* the guest is ending, as heartbeats have stopped */
};

/* Its strings point into the JSON. */
struct guest_event {
    enum guest_event_kind kind;
    union {
        const char *job;
        struct {
            const char *host;
            uint16_t port;    /* 0 for a DNS query */
            uint64_t omitted; /* refusals since the last event that got none of their own */
        } denied;
        struct {
            uint64_t cpu_ms, peak_kib;
        } usage;
        uint64_t quiet_ms;
    };
};

/* False if there is no such event. */
bool guest_event_decode(const json_t *message, struct guest_event *event);

struct guest_languages {
    char names[GUEST_MAX_LANGUAGES][GUEST_MAX_LANGUAGE_NAME];
    size_t count;
};

struct guest_setup {
    struct guest_languages languages;
    bool is_transparent;      /* programs that ignore the proxy variables can connect out too */
    bool has_saved_variables; /* Python's, from the last stop */
    /* Names of packages that were installed and are gone, each after a space, and then " ..." if
     * more would not fit. */
    char lost_packages[GUEST_MAX_LOST_PACKAGES];
};

/* False if the reply has no list of languages. */
bool guest_setup_decode(const json_t *reply, struct guest_setup *setup);

void guest_decode_lost_packages(const json_t *list, char text[static GUEST_MAX_LOST_PACKAGES]);

/* The reply to "measure". */
struct guest_measurement {
    uint64_t cpu_percent, memory_bytes, disk_bytes;
    bool is_final; /* otherwise the disk is still being scanned */
};
struct guest_measurement guest_measurement_decode(const json_t *reply);
