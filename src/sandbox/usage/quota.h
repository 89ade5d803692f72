/* What each principal may use. A day is one of UTC. */
#pragma once

#include "sandbox/core/sandbox.h"

bool quotas_are_daily(const struct manager *manager);

/* Counts the call. With a `limit`, `wait_ms` says when to try again. */
int quota_admit_call(struct manager *manager, const char *principal, uint64_t *wait_ms,
                     struct error *err);
int quota_admit_sandbox(const struct manager *manager, const char *principal, struct error *err);

void quota_charge(const struct sandbox *box, uint64_t cpu_ms, double cost);

/* Stops the sandbox if its principal is past a daily quota. */
void quota_enforce(struct sandbox *box);

void quotas_clear(struct manager *manager);
