/* What the E2B API keeps with a sandbox, in its metadata's `e2b`:
 *
 *   secret        from which its tokens are derived, with its id, so that a fork has others
 *   template_id, started_ms, timeout_s, auto_resume, idempotency_key
 *   network       the rules as they were given
 *   contexts      {ID: {id, language, cwd}}
 *   template      what its snapshots pass on: env, cwd, user, start, ready, cpus and memory_mb
 *   is_build      it is building a template, and is not listed
 *
 * A sandbox with no deadline is paused. */
#pragma once

#include "e2b/call.h"
#include "e2b/parse.h"

#define E2B_ENVD_PORT 49983
#define E2B_INTERPRETER_PORT 49999

enum token_kind {
    TOKEN_ENVD,
    TOKEN_TRAFFIC,
    TOKEN_HOST, /* in the host names of its ports */
};

json_t *record_new(const char *template_id, json_t *template);

/* Returns NULL unless the API made that sandbox and it is still there. The caller releases it. */
struct sandbox_metadata *record_find(const struct e2b *e2b, const char *id);
bool record_is_current(const struct sandbox_metadata *metadata);
bool record_is_paused(const struct sandbox_metadata *metadata);
uint64_t record_started_ms(const struct sandbox_metadata *metadata);

/* A member of its template, or NULL. */
const char *record_default(const struct sandbox_metadata *metadata, const char *name);

void record_token(const char *id, const struct sandbox_metadata *metadata, enum token_kind kind,
                  char token[static E2B_TOKEN_SIZE]);
bool record_has_token(const char *id, const struct sandbox_metadata *metadata, enum token_kind kind,
                      const char *given);

/* The sandbox as the API shows it. The second adds what a client needs to reach it. */
json_t *record_describe(const struct e2b_call *call, const char *id,
                        const struct sandbox_metadata *metadata);
json_t *record_describe_access(const struct e2b_call *call, const char *id,
                               const struct sandbox_metadata *metadata);

/* Resolves a path as envd does, from the template's directory or the home. The caller frees it. */
char *record_resolve(const struct sandbox_metadata *metadata, const char *path);
