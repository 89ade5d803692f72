/* The outbox holds what sandboxes hand to the user, through a copy out without a host path.
 *
 *   outbox/PRINCIPAL/SANDBOX/COPY/manifest.json
 *   outbox/PRINCIPAL/SANDBOX/COPY/files/NAME
 *
 * Each copy has a new directory, so none changes a file that the user was given earlier. It is
 * outside the sandbox's own directory, because agents delete a sandbox as soon as they are done.
 *
 * A copy's directory is locked while it is filled, and gets its manifest last. The manifest's
 * modification time starts the retention. A copy that can be downloaded is named by the hash of its
 * token, so the token is stored nowhere and any server of this state directory can check it.
 *
 * A sandbox's copies have a size limit, and so have a principal's. A copy is admitted with the room
 * that is left, and checked again after its manifest is written, so that two concurrent copies
 * cannot both take the last of it. Every function that takes an outbox or a copy blocks. */
#pragma once

#include <stdatomic.h>

#include "store/retention.h"
#include "store/store.h"

#define OUTBOX_VERSION 1

struct outbox {
    const struct store *store;
    struct retention retention;
};

struct outbox_copy {
    /* Set by the caller */
    struct outbox outbox;
    const char *principal, *sandbox;
    const char *source;                      /* the path in the sandbox */
    const char *token;                       /* NULL unless it can be downloaded */
    uint64_t sandbox_limit, principal_limit; /* in bytes */
    bool may_replace; /* to make room, remove this sandbox's earlier copies of `source` */

    char *path, *files; /* the copy's directory, and the one in it to fill */
    int dir;
    uint64_t room;           /* in bytes */
    bool is_principal_bound; /* `room` comes from the principal's limit, not the sandbox's */
    uint64_t next_expiry_ms; /* until an earlier copy frees room, or 0 if there is none */
    size_t replaced;         /* how many earlier copies were removed */
};

/* Makes the directories and sets `room`. Call outbox_clear afterwards, even if this fails. */
int outbox_begin(struct outbox_copy *copy, struct error *err);

/* Starts the retention time. Fails with ERR_LIMIT if the copy does not fit. */
int outbox_commit(struct outbox_copy *copy, struct error *err);

/* Removes a copy that has failed. */
void outbox_abandon(struct outbox_copy *copy);

/* These three do not block. */
uint64_t outbox_retention_ms(const struct outbox *outbox); /* of a new copy */
int outbox_fail_as_full(const struct outbox_copy *copy, struct error *err);
void outbox_clear(struct outbox_copy *copy);

/* Removes the copies that have expired, or were left unfinished by a killed server. */
void outbox_expire(const struct outbox *outbox, const atomic_bool *cancelled);

/* Downloads */

#define OUTBOX_URL_PREFIX "/downloads/"

/* The parts of a download URL's path, in order. */
struct outbox_link {
    const char *principal, *sandbox, *token, *name;
};

/* Appends the percent-encoded path. */
void outbox_link_format(const struct outbox_link *link, struct buffer *into);

/* Splits a decoded path in place. */
bool outbox_link_parse(char *path, struct outbox_link *out);

/* Opens a regular file without following a symlink. errno is ENOENT for a wrong or expired link. */
int outbox_open(const struct outbox *outbox, const struct outbox_link *link, uint64_t *size);

void outbox_remove(const struct outbox *outbox, const struct outbox_link *link);
