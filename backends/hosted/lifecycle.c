#include "backends/hosted/lifecycle.h"

#include "backends/common/labels.h"
#include "backends/common/worker.h"
#include "backends/hosted/exec_transport.h"
#include "backends/hosted/gc.h"
#include "base/memory.h"
#include "os/fd.h"

#define RENEWALS_PER_TIMEOUT 3
#define POLL_INTERVAL_MS 500
/* Short, because nothing is sent to the guest agent during a renewal. */
#define RENEWAL_TIMEOUT_MS 5000
#define PAUSE_RETRY_MS 30000

/* The worker thread's state, for the life of the machine. */
struct hosted_instance {
    struct worker *worker;
    const struct provider *provider;
    struct api_client client;
    struct machine machine;
    struct exec_transport *transport;
    int stream;

    bool may_have_duplicate; /* a create failed, but may have taken effect */
    bool is_suspended, must_resume, has_requested_stop;
    unsigned failed_renewals, failed_resumes;
    /* When the next renewal (or retry of a resume) is due, and the earliest time for the next
     * suspend. Both use machine_clock_ms. */
    uint64_t renew_ms, suspend_ms;
    uint64_t counted_ms; /* suspended time up to here is already in the report */
};

/* Launching */

static uint64_t timeout_ms(const struct hosted_instance *hosted)
{
    return hosted->machine.spec->host->hosted_timeout_ms;
}

static void start_timeout(struct hosted_instance *hosted)
{
    hosted->machine.deadline_ms = machine_clock_ms() + timeout_ms(hosted);
    hosted->renew_ms = machine_clock_ms() + timeout_ms(hosted) / RENEWALS_PER_TIMEOUT;
}

static int create(struct hosted_instance *hosted)
{
    if (hosted->may_have_duplicate &&
        hosted_gc_remove_duplicates(&hosted->client, &hosted->machine) < 0)
        return -1;
    if (hosted->provider->create(&hosted->client, &hosted->machine) == 0) {
        start_timeout(hosted);
        return 0;
    }
    hosted->may_have_duplicate |= hosted->client.error_kind == API_TRANSIENT;
    return -1;
}

static int read_size(struct hosted_instance *hosted)
{
    return hosted->provider->read_size
               ? hosted->provider->read_size(&hosted->client, &hosted->machine)
               : 0;
}

static int upload(struct hosted_instance *hosted)
{
    return hosted->provider->upload(&hosted->client, &hosted->machine);
}

/* Repeats a step while its failures are transient. */
static int retry(struct hosted_instance *hosted, int (*step)(struct hosted_instance *),
                 struct error *err)
{
    struct api_client *client = &hosted->client;
    if (worker_check_cancelled(hosted->worker->timeout, err) < 0)
        return -1;
    for (unsigned failures = 0; step(hosted) < 0;) {
        *err = client->err;
        worker_progress(hosted->worker, "%s", err->message);
        if (!api_client_wait_to_retry(client, &failures))
            return -1;
    }
    return 0;
}

static int start_agent(struct hosted_instance *hosted, struct error *err)
{
    auto_buffer struct buffer boot_report = { 0 };
    hosted->transport = exec_transport_new(&hosted->client, &hosted->machine, &hosted->stream, err);
    if (!hosted->transport || exec_transport_start_reader(hosted->transport, err) < 0 ||
        exec_transport_read_boot_report(hosted->transport, &boot_report, err) < 0)
        return -1;
    return bootstrap_check_boot_report(&hosted->machine.config, &boot_report, err);
}

static int launch(struct hosted_instance *hosted, struct error *err)
{
    struct launch_report *report = hosted->machine.spec->report;
    struct api_client *client = &hosted->client;
    if (api_client_open(client, hosted->provider, hosted->machine.spec->host,
                        hosted->worker->timeout) < 0)
        return fail(err, client->err.code, "%s", client->err.message);
    if (!(hosted->machine.labels = labels_for(hosted->machine.spec, err)))
        return -1;
    if (retry(hosted, create, err) < 0) {
        report->engine_answered =
            client->error_kind == API_REFUSED || client->error_kind == API_GONE;
        report->is_out_of_quota = err->code == ERR_LIMIT;
        return -1;
    }
    report->engine_answered = true;
    if (retry(hosted, read_size, err) < 0 || retry(hosted, upload, err) < 0 ||
        start_agent(hosted, err) < 0)
        return -1;
    report->public_urls = hosted->machine.public_urls;
    return 0;
}

/* Running */

static int fail_expired(const struct provider_info *info, struct error *err)
{
    return fail(err, ERR_UNAVAILABLE,
                "The sandbox expired at %s: its timeout passed while the server was suspended or "
                "cut off, or it was removed there. A call starts it again, with its files as they "
                "were last copied out.",
                info->title);
}

static void explain_max_lifetime(const struct provider_info *info, struct error *why)
{
    error_set(why, ERR_UNAVAILABLE,
              "The sandbox neared the maximum lifetime that the plan at %s allows, so it was "
              "stopped to save its files. A call starts it again.",
              info->title);
}

/* Asks the server to stop the sandbox while its files can still be saved. */
static void request_stop(struct hosted_instance *hosted, const struct error *why)
{
    if (!hosted->has_requested_stop)
        worker_report_ending(hosted->worker, why, true);
    hosted->has_requested_stop = true;
}

static int after_failed_renewal(struct hosted_instance *hosted, struct error *err)
{
    const struct api_client *client = &hosted->client;
    uint64_t now = machine_clock_ms(), deadline_ms = hosted->machine.deadline_ms;
    if (client->error_kind == API_GONE || now > deadline_ms + timeout_ms(hosted))
        return fail_expired(&hosted->provider->info, err);
    uint64_t quarter_ms = timeout_ms(hosted) / 4;
    uint64_t delay_ms = api_client_backoff_ms(client, ++hosted->failed_renewals);
    hosted->renew_ms = now + MAX(delay_ms, hosted->has_requested_stop ? quarter_ms : 0);
    if (!api_client_may_retry(client) || hosted->renew_ms + quarter_ms > deadline_ms) {
        error_set(err, ERR_UNAVAILABLE,
                  "The sandbox was stopped to save its files, as its timeout could not be renewed. "
                  "%.800s",
                  client->err.message);
        request_stop(hosted, err);
    }
    return 0;
}

static int renew_once(struct hosted_instance *hosted)
{
    struct timeout *timeout = &hosted->client.service.timeout;
    timeout->ms = MIN(timeout->ms, RENEWAL_TIMEOUT_MS);
    int result = hosted->provider->renew(&hosted->client, &hosted->machine);
    *timeout = hosted->worker->timeout;
    return result;
}

/* Saving the files needs the key too, so stop well before it expires. */
static void check_key_expiry(struct hosted_instance *hosted)
{
    const struct account *account = &hosted->client.account;
    struct error why;
    if (!account->expiry || time(NULL) + SAVE_MARGIN_MS / 1000 < account->expiry)
        return;
    error_set(&why, ERR_UNAVAILABLE,
              "The sandbox was stopped to save its files, as the server's key is about to expire. "
              "Restart the server with a new %s.",
              account->key_name);
    request_stop(hosted, &why);
}

/* A deadline earlier than requested means that the plan's maximum lifetime is near. */
static int renew(struct hosted_instance *hosted, struct error *err)
{
    uint64_t began_ms = machine_clock_ms(), period_ms = timeout_ms(hosted) / RENEWALS_PER_TIMEOUT;
    if (renew_once(hosted) < 0)
        return after_failed_renewal(hosted, err);
    hosted->failed_renewals = 0;
    hosted->renew_ms = began_ms + period_ms;
    if (hosted->machine.deadline_ms + period_ms / 2 < began_ms + timeout_ms(hosted)) {
        explain_max_lifetime(&hosted->provider->info, err);
        request_stop(hosted, err);
    }
    check_key_expiry(hosted);
    exec_transport_ping(hosted->transport);
    return 0;
}

/* Retried for as long as the server waits, because giving up would lose the sandbox's memory. */
static int resume(struct hosted_instance *hosted, struct error *err)
{
    struct api_client *client = &hosted->client;
    exec_transport_join_reader(hosted->transport);
    start_timeout(hosted);
    if (hosted->provider->resume(client, &hosted->machine) == 0) {
        hosted->is_suspended = hosted->must_resume = false;
        hosted->failed_resumes = 0;
        return exec_transport_start_reader(hosted->transport, err);
    }
    if (client->error_kind == API_GONE)
        return fail_expired(&hosted->provider->info, err);
    if (hosted->failed_resumes++ == 0)
        log_line("%s: %s", hosted->machine.spec->id, client->err.message);
    hosted->renew_ms = machine_clock_ms() + api_client_backoff_ms(client, hosted->failed_resumes);
    return 0;
}

/* After a failed pause, the machine may be paused or may be running towards its timeout. Resuming
 * is right in both cases. */
static int suspend(struct hosted_instance *hosted, struct error *err)
{
    exec_transport_stop_reader(hosted->transport);
    hosted->is_suspended = true;
    hosted->must_resume = hosted->provider->pause(&hosted->client, &hosted->machine) < 0;
    hosted->counted_ms = monotonic_ms();
    if (!hosted->must_resume)
        return 0;
    hosted->suspend_ms =
        machine_clock_ms() + (api_client_may_retry(&hosted->client) ? 0 : PAUSE_RETRY_MS);
    return resume(hosted, err);
}

static int poll_suspended(struct hosted_instance *hosted, struct error *err)
{
    uint64_t now = monotonic_ms();
    if (!hosted->must_resume)
        hosted->machine.spec->report->suspended_ms += now - hosted->counted_ms;
    hosted->counted_ms = now;
    bool is_wanted = hosted->must_resume || !exec_transport_is_idle(hosted->transport);
    return is_wanted && (hosted->failed_resumes == 0 || machine_clock_ms() >= hosted->renew_ms)
               ? resume(hosted, err)
               : 0;
}

/* Does whatever is due: a renewal or health check, a suspend or resume, or sending one batch. */
static int poll_once(struct hosted_instance *hosted, struct error *err)
{
    bool may_suspend = atomic_exchange(&hosted->worker->may_suspend, false);
    if (hosted->is_suspended)
        return poll_suspended(hosted, err);
    bool has_ended = exec_transport_has_ended(hosted->transport);
    bool is_due = machine_clock_ms() >= hosted->renew_ms ||
                  (exec_transport_take_health_check(hosted->transport) && !has_ended &&
                   hosted->failed_renewals == 0);
    if (is_due && renew(hosted, err) < 0)
        return -1;
    if (has_ended) {
        exec_transport_send_eof(hosted->transport);
        return 0;
    }
    if (may_suspend && !hosted->has_requested_stop && machine_clock_ms() >= hosted->suspend_ms &&
        exec_transport_is_idle(hosted->transport))
        return suspend(hosted, err);
    return exec_transport_send(hosted->transport, err);
}

static void supervise(struct hosted_instance *hosted)
{
    struct error err;
    if (hosted->may_have_duplicate) /* a duplicate may be slow to appear in listings */
        hosted_gc_remove_duplicates(&hosted->client, &hosted->machine);
    while (exec_transport_wait(hosted->transport, POLL_INTERVAL_MS) &&
           !timeout_is_cancelled(hosted->worker->timeout))
        if (poll_once(hosted, &err) < 0) {
            worker_report_ending(hosted->worker, &err, false);
            break;
        }
    worker_await_destroy(hosted->worker);
}

static void teardown(struct hosted_instance *hosted)
{
    struct api_client *client = &hosted->client;
    client->service.timeout = worker_removal_timeout(hosted->worker);
    if (hosted->transport)
        exec_transport_stop_reader(hosted->transport);
    if ((*hosted->machine.id && hosted_gc_remove(client, hosted->machine.id) < 0) ||
        (hosted->may_have_duplicate &&
         hosted_gc_remove_duplicates(&hosted->client, &hosted->machine) < 0))
        log_line("%s: its machine was not removed; its timeout or `sandpit gc` will remove it. %s",
                 hosted->machine.spec->id, client->err.message);
    closep(&hosted->stream);
    exec_transport_free(hosted->transport);
    json_decref(hosted->machine.labels);
    json_decref(hosted->machine.details);
    json_decref(hosted->machine.public_urls);
    api_client_close(client);
}

static void run(struct worker *worker)
{
    const struct launch_spec *spec = worker->spec;
    struct hosted_instance hosted = { .worker = worker,
                                      .provider = spec->backend->variant,
                                      .machine = { .spec = spec, .config = bootstrap_config(spec) },
                                      .stream = -1 };
    struct error err;
    bool is_up = launch(&hosted, &err) == 0;
    worker_launch_done(worker, is_up ? take_fd(&hosted.stream) : -1, &err);
    if (is_up)
        supervise(&hosted);
    teardown(&hosted);
}

struct instance *hosted_launch(uv_loop_t *loop, const struct launch_spec *spec, launch_cb *done,
                               void *ctx)
{
    return worker_launch(loop, spec, done, ctx, run);
}

int hosted_probe(const struct backend *backend, struct error *err)
{
    const struct provider *provider = backend->variant;
    auto_api_client struct api_client client;
    if (api_client_open(&client, provider, NULL, (struct timeout){ 0 }) < 0)
        return fail(err, client.err.code, "%s", client.err.message);
    return bootstrap_probe(provider->info.title, err);
}
