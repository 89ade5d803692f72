/* A template is a snapshot that also has defaults for its sandboxes (record.h). Processes are not
 * part of it, so its start command runs again in each. */
#pragma once

#include "e2b/call.h"

/* A snapshot's details hold the defaults, as JSON. */
#define MAX_TEMPLATE_BYTES (48 * KIB)

/* The name of the snapshot for NAME or NAME:TAG. The caller frees it. */
char *template_snapshot_name(const char *id);

/* Returns its defaults, and sets `snapshot` to what the caller frees, or NULL for the base. */
json_t *template_open(const struct principal *principal, const char *id, char **snapshot,
                      struct error *err);

int template_check_size(const json_t *template, struct error *err);

/* Runs the start command, and calls back once the ready command has succeeded. */
void template_boot(struct e2b *e2b, struct principal *principal, const char *sandbox,
                   json_t *template, json_t *env, uint64_t timeout_ms, api_done_cb *done,
                   void *ctx);
