/* The cluster is reached through kubectl, which knows every kind of kubeconfig and login. */
#pragma once

#include "backends/backend.h"
#include "os/subprocess.h"

struct kubectl {
    const struct backend_options *host;
    struct timeout timeout;
};

int kubectl_probe(struct error *err);

/* These take the reference of `words`, an array of strings. `doing` completes "could not". */
int kubectl_start(struct kubectl kubectl, json_t *argv, struct subprocess *program,
                  struct error *err);
int kubectl_fail(const struct subprocess *program, const char *doing, struct error *err);

/* Returns what it printed, which is JSON's null unless that is JSON; or NULL. `input` may be NULL.
 */
json_t *kubectl_run(struct kubectl kubectl, json_t *argv, const json_t *input, const char *doing,
                    struct error *err);
