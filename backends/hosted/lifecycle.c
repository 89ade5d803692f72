#include "backends/hosted/lifecycle.h"

#include "backends/common/labels.h"
#include "backends/common/worker.h"
#include "backends/hosted/exec_transport.h"
#include "backends/hosted/gc.h"
#include "base/memory.h"
#include "os/fd.h"

#define RENEWALS_IN_A_TIMEOUT 3
#define LOOK_EVERY_MS 500
/* The stream waits meanwhile. */
#define RENEWAL_TIMEOUT_MS 5000
#define AFTER_FAILED_PAUSE_MS 30000

/* All that the errand keeps for as long as it rents the machine. */
struct stay {
    struct worker *worker;
    const struct provider *provider;
    struct caller caller;
    struct rental rental;
    struct ferry *ferry;
    int stream;

    bool may_have_twin; /* a create has failed, and may have been done all the same */
    bool is_suspended, must_resume, has_warned;
    unsigned failed_renewals, failed_resumes;
    uint64_t renew_ms, suspend_ms; /* the earliest times, by rental_clock */
    uint64_t counted_ms;           /* up to then, its suspension is in the report */
};

/* Launching */

static uint64_t timeout_ms(const struct stay *stay)
{
    return stay->rental.spec->host->hosted_timeout_ms;
}

static void start_timeout(struct stay *stay)
{
    stay->rental.deadline_ms = rental_clock() + timeout_ms(stay);
    stay->renew_ms = rental_clock() + timeout_ms(stay) / RENEWALS_IN_A_TIMEOUT;
}

static int create(struct stay *stay)
{
    if (stay->may_have_twin && machines_remove_twins(&stay->caller, &stay->rental) < 0)
        return -1;
    if (stay->provider->create(&stay->caller, &stay->rental) == 0) {
        start_timeout(stay);
        return 0;
    }
    stay->may_have_twin |= stay->caller.trouble == TROUBLE_PASSING;
    return -1;
}

static int measure(struct stay *stay)
{
    return stay->provider->measure ? stay->provider->measure(&stay->caller, &stay->rental) : 0;
}

static int upload(struct stay *stay)
{
    return stay->provider->upload(&stay->caller, &stay->rental);
}

/* Repeats a step for as long as its failures may pass. */
static int persist(struct stay *stay, int (*step)(struct stay *), struct error *err)
{
    struct caller *caller = &stay->caller;
    if (worker_check_cancelled(stay->worker->timeout, err) < 0)
        return -1;
    for (unsigned failures = 0; step(stay) < 0;) {
        *err = caller->err;
        worker_progress(stay->worker, "%s", err->message);
        if (!caller_wait_to_retry(caller, &failures))
            return -1;
    }
    return 0;
}

static int start_agent(struct stay *stay, struct error *err)
{
    auto_buffer struct buffer greeting = { 0 };
    stay->ferry = ferry_new(&stay->caller, &stay->rental, &stay->stream, err);
    if (!stay->ferry || ferry_start_reading(stay->ferry, err) < 0 ||
        ferry_read_greeting(stay->ferry, &greeting, err) < 0)
        return -1;
    return lodging_check_greeting(&stay->rental.terms, &greeting, err);
}

static int launch(struct stay *stay, struct error *err)
{
    struct launch_report *report = stay->rental.spec->report;
    struct caller *caller = &stay->caller;
    if (caller_open(caller, stay->provider, stay->rental.spec->host, stay->worker->timeout) < 0)
        return fail(err, caller->err.code, "%s", caller->err.message);
    if (!(stay->rental.labels = labels_for(stay->rental.spec, err)))
        return -1;
    if (persist(stay, create, err) < 0) {
        report->engine_answered =
            caller->trouble == TROUBLE_REFUSED || caller->trouble == TROUBLE_GONE;
        report->is_out_of_quota = err->code == ERR_LIMIT;
        return -1;
    }
    report->engine_answered = true;
    if (persist(stay, measure, err) < 0 || persist(stay, upload, err) < 0 ||
        start_agent(stay, err) < 0)
        return -1;
    report->public_urls = stay->rental.public_urls;
    return 0;
}

/* Keeping */

/* Has the server stop the sandbox while its files can still be saved. */
static void warn(struct stay *stay, const struct error *why)
{
    if (!stay->has_warned)
        worker_tell_ending(stay->worker, why, true);
    stay->has_warned = true;
}

static int after_failed_renewal(struct stay *stay, struct error *err)
{
    const struct caller *caller = &stay->caller;
    uint64_t now = rental_clock(), deadline_ms = stay->rental.deadline_ms;
    if (caller->trouble == TROUBLE_GONE || now > deadline_ms + timeout_ms(stay))
        return lodging_fail_expired(&stay->provider->landlord, err);
    uint64_t quarter_ms = timeout_ms(stay) / 4;
    uint64_t delay_ms = caller_back_off_ms(caller, ++stay->failed_renewals);
    stay->renew_ms = now + MAX(delay_ms, stay->has_warned ? quarter_ms : 0);
    if (!caller_may_retry(caller) || stay->renew_ms + quarter_ms > deadline_ms) {
        error_set(
            err, ERR_UNAVAILABLE,
            "The sandbox was stopped to save its files, as its time-out could not be renewed. "
            "%.800s",
            caller->err.message);
        warn(stay, err);
    }
    return 0;
}

static int renew_once(struct stay *stay)
{
    struct timeout *timeout = &stay->caller.service.timeout;
    timeout->ms = MIN(timeout->ms, RENEWAL_TIMEOUT_MS);
    int result = stay->provider->renew(&stay->caller, &stay->rental);
    *timeout = stay->worker->timeout;
    return result;
}

/* The save needs the key too. */
static void mind_keys_expiry(struct stay *stay)
{
    const struct account *account = &stay->caller.account;
    struct error why;
    if (!account->expiry || time(NULL) + SAVING_MS / 1000 < account->expiry)
        return;
    error_set(&why, ERR_UNAVAILABLE,
              "The sandbox was stopped to save its files, as the server's key is about to expire. "
              "Restart the server with a new %s.",
              account->key_name);
    warn(stay, &why);
}

/* A provider gives less than is asked for once the plan's longest life is near. */
static int renew(struct stay *stay, struct error *err)
{
    uint64_t began_ms = rental_clock(), period_ms = timeout_ms(stay) / RENEWALS_IN_A_TIMEOUT;
    if (renew_once(stay) < 0)
        return after_failed_renewal(stay, err);
    stay->failed_renewals = 0;
    stay->renew_ms = began_ms + period_ms;
    if (stay->rental.deadline_ms + period_ms / 2 < began_ms + timeout_ms(stay)) {
        lodging_tell_of_longest_life(&stay->provider->landlord, err);
        warn(stay, err);
    }
    mind_keys_expiry(stay);
    ferry_ping(stay->ferry);
    return 0;
}

/* It is tried for as long as the server waits: to give up would lose the sandbox's memory. */
static int resume(struct stay *stay, struct error *err)
{
    struct caller *caller = &stay->caller;
    ferry_await_reader(stay->ferry);
    start_timeout(stay);
    if (stay->provider->resume(caller, &stay->rental) == 0) {
        stay->is_suspended = stay->must_resume = false;
        stay->failed_resumes = 0;
        return ferry_start_reading(stay->ferry, err);
    }
    if (caller->trouble == TROUBLE_GONE)
        return lodging_fail_expired(&stay->provider->landlord, err);
    if (stay->failed_resumes++ == 0)
        log_line("%s: %s", stay->rental.spec->id, caller->err.message);
    stay->renew_ms = rental_clock() + caller_back_off_ms(caller, stay->failed_resumes);
    return 0;
}

/* After a failure it may be paused all the same, or else be running towards its time-out. */
static int suspend(struct stay *stay, struct error *err)
{
    ferry_dismiss_reader(stay->ferry);
    stay->is_suspended = true;
    stay->must_resume = stay->provider->pause(&stay->caller, &stay->rental) < 0;
    stay->counted_ms = monotonic_ms();
    if (!stay->must_resume)
        return 0;
    stay->suspend_ms =
        rental_clock() + (caller_may_retry(&stay->caller) ? 0 : AFTER_FAILED_PAUSE_MS);
    return resume(stay, err);
}

static int tend_suspended(struct stay *stay, struct error *err)
{
    uint64_t now = monotonic_ms();
    stay->rental.spec->report->suspended_ms += stay->must_resume ? 0 : now - stay->counted_ms;
    stay->counted_ms = now;
    bool is_wanted = stay->must_resume || !ferry_is_idle(stay->ferry);
    return is_wanted && (stay->failed_resumes == 0 || rental_clock() >= stay->renew_ms)
               ? resume(stay, err)
               : 0;
}

/* Only the provider's API can tell a machine that is gone from a way to it that is down. */
static int tend(struct stay *stay, struct error *err)
{
    bool may_suspend = atomic_exchange(&stay->worker->may_suspend, false);
    if (stay->is_suspended)
        return tend_suspended(stay, err);
    bool has_ended = ferry_has_ended(stay->ferry);
    bool is_due = rental_clock() >= stay->renew_ms ||
                  (ferry_take_doubt(stay->ferry) && !has_ended && stay->failed_renewals == 0);
    if (is_due && renew(stay, err) < 0)
        return -1;
    if (has_ended) {
        ferry_show_end(stay->ferry);
        return 0;
    }
    if (may_suspend && !stay->has_warned && rental_clock() >= stay->suspend_ms &&
        ferry_is_idle(stay->ferry))
        return suspend(stay, err);
    return ferry_send(stay->ferry, err);
}

static void keep(struct stay *stay)
{
    struct error err;
    if (stay->may_have_twin) /* one that was slow to appear */
        machines_remove_twins(&stay->caller, &stay->rental);
    while (ferry_wait(stay->ferry, LOOK_EVERY_MS) && !timeout_is_cancelled(stay->worker->timeout))
        if (tend(stay, &err) < 0) {
            worker_tell_ending(stay->worker, &err, false);
            break;
        }
    worker_await_destroy(stay->worker);
}

static void leave(struct stay *stay)
{
    struct caller *caller = &stay->caller;
    caller->service.timeout = worker_removal_timeout(stay->worker);
    if (stay->ferry)
        ferry_dismiss_reader(stay->ferry);
    if ((*stay->rental.id && machines_remove(caller, stay->rental.id) < 0) ||
        (stay->may_have_twin && machines_remove_twins(&stay->caller, &stay->rental) < 0))
        log_line("%s: its machine is left to its time-out, or to `sandpit gc`. %s",
                 stay->rental.spec->id, caller->err.message);
    closep(&stay->stream);
    ferry_free(stay->ferry);
    json_decref(stay->rental.labels);
    json_decref(stay->rental.details);
    json_decref(stay->rental.public_urls);
    caller_close(caller);
}

static void run(struct worker *worker)
{
    const struct launch_spec *spec = worker->spec;
    struct stay stay = { .worker = worker,
                         .provider = spec->backend->variant,
                         .rental = { .spec = spec, .terms = lodging_terms(spec) },
                         .stream = -1 };
    struct error err;
    bool is_up = launch(&stay, &err) == 0;
    worker_deliver(worker, is_up ? take_fd(&stay.stream) : -1, &err);
    if (is_up)
        keep(&stay);
    leave(&stay);
}

struct instance *rental_launch(uv_loop_t *loop, const struct launch_spec *spec, launch_cb *done,
                               void *ctx)
{
    return worker_launch(loop, spec, done, ctx, run);
}

int rental_probe(const struct backend *backend, struct error *err)
{
    const struct provider *provider = backend->variant;
    auto_caller struct caller caller;
    if (caller_open(&caller, provider, NULL, (struct timeout){ 0 }) < 0)
        return fail(err, caller.err.code, "%s", caller.err.message);
    return lodging_probe(&provider->landlord, err);
}
