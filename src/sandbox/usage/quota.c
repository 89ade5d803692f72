#include "sandbox/usage/quota.h"

#include <inttypes.h>

#include "base/clock.h"
#include "sandbox/core/idle.h"
#include "sandbox/core/sandbox_private.h"
#include "sandbox/core/stop.h"

#define MINUTE_MS 60000
/* A server is nearly full when no more than 1/RESERVE_DIVISOR of --max-sandboxes is free. */
#define RESERVE_DIVISOR 4

struct quota_account {
    char *principal;
    struct buffer call_times; /* those of the last minute, oldest first */
    uint64_t day, cpu_ms;     /* on this server */
    double spent;
    LIST_ENTRY(quota_account) link;
};

static struct quota_account *account_of(struct manager *manager, const char *principal)
{
    struct quota_account *account;
    LIST_FOREACH (account, &manager->quota_accounts, link)
        if (streq(account->principal, principal))
            break;
    if (!account) {
        account = xzalloc(sizeof *account);
        account->principal = xstrdup(principal);
        LIST_INSERT_HEAD(&manager->quota_accounts, account, link);
    }
    if (account->day != today()) {
        account->day = today();
        account->cpu_ms = 0;
        account->spent = 0;
    }
    return account;
}

static struct quota_account *owner_of(const struct sandbox *box)
{
    return account_of(box->manager, box->metadata->principal);
}

bool quotas_are_daily(const struct manager *manager)
{
    return manager->options.quotas.cpu_ms_a_day > 0 || manager->options.quotas.spend_a_day > 0;
}

static int fail_for_today(const char *what, double amount, const char *flag, uint64_t *wait_ms,
                          struct error *err)
{
    *wait_ms = DAY_MS - clock_ms(CLOCK_REALTIME) % DAY_MS;
    uint64_t minutes = (*wait_ms + MINUTE_MS - 1) / MINUTE_MS;
    return fail(err, ERR_LIMIT,
                "Today's quota of %.15g %s is used up (%s). Try again at 00:00 UTC, in %" PRIu64
                " h %" PRIu64 " min. Files are kept.",
                amount, what, flag, minutes / 60, minutes % 60);
}

static int check_daily_quotas(const struct manager *manager, const struct quota_account *account,
                              uint64_t *wait_ms, struct error *err)
{
    const struct quotas *quotas = &manager->options.quotas;
    const struct audit *audit = &manager->audit;
    const json_t *elsewhere = audit->used_on_day == account->day
                                  ? json_object_get(audit->used_elsewhere, account->principal)
                                  : NULL;
    if (quotas->cpu_ms_a_day > 0 &&
        account->cpu_ms + json_get_count(elsewhere, "cpu_ms", 0) >= quotas->cpu_ms_a_day)
        return fail_for_today("CPU seconds", ms_to_seconds(quotas->cpu_ms_a_day), "--quota-cpu",
                              wait_ms, err);
    if (quotas->spend_a_day > 0 &&
        account->spent + json_get_number(elsewhere, "cost", 0) >= quotas->spend_a_day)
        return fail_for_today("to spend", quotas->spend_a_day, "--quota-spend", wait_ms, err);
    return 0;
}

static uint64_t oldest_time(const struct buffer *times)
{
    uint64_t time;
    memcpy(&time, times->data, sizeof time);
    return time;
}

static int count_call(const struct manager *manager, struct quota_account *account,
                      uint64_t *wait_ms, struct error *err)
{
    struct buffer *times = &account->call_times;
    size_t limit = manager->options.quotas.calls_a_minute;
    uint64_t now = uv_now(manager->loop);
    while (times->length > 0 && oldest_time(times) + MINUTE_MS <= now)
        buffer_drop(times, sizeof now);
    if (times->length / sizeof now < limit) {
        buffer_append(times, &now, sizeof now);
        return 0;
    }
    *wait_ms = oldest_time(times) + MINUTE_MS - now;
    return fail(err, ERR_LIMIT,
                "The server takes %zu calls a minute (--rate-limit). Try again in %" PRIu64 " s.",
                limit, (*wait_ms + 999) / 1000);
}

int quota_admit_call(struct manager *manager, const char *principal, uint64_t *wait_ms,
                     struct error *err)
{
    bool has_rate_limit = manager->options.quotas.calls_a_minute > 0;
    if (!has_rate_limit && !quotas_are_daily(manager))
        return 0;
    if (quotas_are_daily(manager) && manager->audit.collecting.code)
        return fail(err, ERR_UNAVAILABLE,
                    "The daily quotas cannot be checked while the audit log cannot be used. The "
                    "server's stderr tells the operator why.");
    struct quota_account *account = account_of(manager, principal);
    if (check_daily_quotas(manager, account, wait_ms, err) < 0)
        return -1;
    return has_rate_limit ? count_call(manager, account, wait_ms, err) : 0;
}

/* How many sandboxes a principal may run once the server is nearly full, so that others still find
 * room. Until then it returns 0, for no limit. */
static size_t fair_share(const struct manager *manager)
{
    size_t all = manager->options.max_sandboxes, live = manager_running_count(manager);
    bool is_nearly_full = manager->principal_count > 1 && live >= all - all / RESERVE_DIVISOR;
    return is_nearly_full ? MAX(all / manager->principal_count, 1) : 0;
}

int quota_admit_sandbox(const struct manager *manager, const char *principal, struct error *err)
{
    size_t quota = manager->options.quotas.sandboxes, live = 0;
    size_t limit = quota ?: fair_share(manager);
    uint64_t soonest_ms = UINT64_MAX;
    const struct sandbox *box;
    if (limit == 0)
        return 0;
    TAILQ_FOREACH (box, &manager->sandboxes, link) {
        if (!sandbox_is_live(box) || !metadata_is_owned_by(box->metadata, principal))
            continue;
        live++;
        soonest_ms = MIN(soonest_ms, sandbox_is_busy(box) ? sandbox_idle_timeout_ms(box)
                                                          : uv_timer_get_due_in(&box->timer));
    }
    if (live < limit)
        return 0;
    return fail(err, ERR_LIMIT,
                "You may have %zu running (%s). Kill one from list_sandboxes, or try "
                "again in %" PRIu64 " s, when one stops if it is left idle.",
                limit,
                quota ? "--quota-sandboxes"
                      : "your share of --max-sandboxes, which is nearly reached",
                (soonest_ms + 999) / 1000);
}

void quota_charge(const struct sandbox *box, uint64_t cpu_ms, double cost)
{
    if (!quotas_are_daily(box->manager) && !box->manager->options.may_reload)
        return;
    struct quota_account *account = owner_of(box);
    account->cpu_ms += cpu_ms;
    account->spent += cost;
}

void quota_enforce(struct sandbox *box)
{
    struct error err;
    uint64_t wait_ms;
    if (!quotas_are_daily(box->manager) || !sandbox_is_live(box) ||
        check_daily_quotas(box->manager, owner_of(box), &wait_ms, &err) == 0)
        return;
    box->notices.is_over_quota = true;
    sandbox_stop_with_error(box, &err);
}

void quotas_clear(struct manager *manager)
{
    for (struct quota_account *account = LIST_FIRST(&manager->quota_accounts), *next; account;
         account = next) {
        next = LIST_NEXT(account, link);
        buffer_clear(&account->call_times);
        free(account->principal);
        free(account);
    }
}
