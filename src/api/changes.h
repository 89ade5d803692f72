/* Reviewing what a sandbox has changed in its project, and merging in either direction. */
#pragma once

#include "api/core/operation.h"
#include "wire/project_reports.h"

enum changes_action {
    CHANGES_DIFF,
    CHANGES_APPLY,
    CHANGES_PULL,
    CHANGES_UNDO,
};

struct changes_request {
    enum changes_action action;
    json_t *paths;               /* an array of strings, or NULL for all */
    const char *branch, *digest; /* for an apply; each may be NULL */
    bool is_from_user;           /* a person on the host, who needs no permission from the flags */
    bool is_approved;            /* the client's user has said yes to the changes of `digest` */

    /* A file for the patch, or 0. A pull writes the user's side of its conflicts there. */
    int output;
    enum patch_format format;
    uint64_t output_limit; /* 0 for none */
};

struct changes_result {
    const char *host_path; /* NULL if the sandbox has no project */
    /* For the user to apply these changes, if the server may not. Otherwise NULL. */
    const char *command;
    bool may_ask; /* or the user could be asked instead */
    struct changes_report report;
    json_t *encoded; /* the report, for another process to decode; may be NULL */
};

/* There is a result even with an error, as one with ERR_CONFLICT lists the conflicts. */
typedef void api_changes_cb(void *ctx, const struct changes_result *result,
                            const struct error *err);
void api_changes(struct operation *op, const struct changes_request *request, api_changes_cb *done,
                 void *ctx);
