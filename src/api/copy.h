/* Copying files and directories between a shared host directory and a sandbox, and from a sandbox
 * to the outbox (store/outbox.h). */
#pragma once

#include "api/core/operation.h"

struct copy_request {
    bool outward;          /* from the sandbox to the host */
    const char *host_path; /* going out, NULL means the outbox */
    const char *path;
    enum {
        OVERWRITE_DEFAULT, /* inward, files that the sandbox has not changed; outward, none */
        OVERWRITE_NONE,
        OVERWRITE_ALL,
    } overwrite;
    /* A person on the host, who needs no share. As with cp, a destination that is a directory then
     * gets the copy inside it, under `name`, unless that is NULL. */
    bool is_from_user;
    const char *name;
};

struct copy_result {
    const char *host_path; /* resolved; NULL if there is a `url` */
    struct copy_report report;
    json_t *encoded;         /* the report, for another process to decode; may be NULL */
    const char *backup_path; /* where the host's replaced files are kept, or NULL */
    uint64_t retention_ms;   /* of the backup, or of a copy in the outbox */

    /* For a copy to the outbox */
    const char *url;       /* NULL unless the client is on HTTP */
    bool is_zip;           /* the URL gives a zip of the directory */
    size_t dropped_copies; /* earlier ones that OVERWRITE_ALL removed to make room */
};

/* There is a result even with an error, as a copy that fails may have replaced files, and one that
 * fails with ERR_CONFLICT lists the conflicts. */
typedef void api_copy_cb(void *ctx, const struct copy_result *result, const struct error *err);
void api_copy(struct operation *op, const struct copy_request *request, api_copy_cb *done,
              void *ctx);

/* For `sandpit doctor`: copies in a host file that the operator need not have shared. */
void api_copy_in_unchecked(struct operation *op, const char *host_path, const char *path,
                           api_copy_cb *done, void *ctx);

/* For this directory: the arguments of the guest's side of a copy. */
json_t *copy_guest_args(const struct operation *op, const struct copy_request *request,
                        const char *host_path);
