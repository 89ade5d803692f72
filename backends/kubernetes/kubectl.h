/* Runs kubectl. Using it instead of the API supports every kind of kubeconfig and credential. */
#pragma once

#include "backends/backend.h"
#include "os/subprocess.h"

struct kubectl {
    const struct backend_options *host;
    struct timeout timeout;
};

int kubectl_probe(struct error *err);

/* kubectl_start and kubectl_run take the reference to `argv`, an array of strings. `doing`
 * completes "could not ...". */
int kubectl_start(struct kubectl kubectl, json_t *argv, struct subprocess *program,
                  struct error *err);
int kubectl_fail(const struct subprocess *program, const char *doing, struct error *err);

/* Returns kubectl's output (JSON null if it is not JSON), or NULL on failure. `input` may be
 * NULL. */
json_t *kubectl_run(struct kubectl kubectl, json_t *argv, const json_t *input, const char *doing,
                    struct error *err);
