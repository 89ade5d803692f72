/* What each principal may use. A day is one of UTC. */
#pragma once

#include <sys/queue.h>

#include "base/json.h"

struct client;
struct manager;
struct sandbox;

/* Each is 0 for no limit. */
struct quotas {
    size_t calls_a_minute, sandboxes;
    uint64_t cpu_ms_a_day;
    double spend_a_day;
};

LIST_HEAD(accounts, account);

bool quotas_are_daily(const struct manager *manager);

/* Counts the call. With a `limit`, `wait_ms` says when to try again. */
int quota_admit_call(const struct client *client, uint64_t *wait_ms, struct error *err);
int quota_admit_sandbox(const struct client *client, struct error *err);

void quota_charge(const struct sandbox *box, uint64_t cpu_ms, double cost);

/* Stops the sandbox if its principal is past a daily quota. */
void quota_enforce(struct sandbox *box);

void quotas_clear(struct manager *manager);
