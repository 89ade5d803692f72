#include "backends/hosted/exec_transport.h"

#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "backends/common/worker.h"
#include "base/memory.h"
#include "os/fd.h"
#include "wire/reliable_text.h"

/* In base64 it stays under Vercel's cap of 1 MB on a body. */
#define MAX_BATCH (512 * KIB)
/* If the agent leaves a batch unanswered for this long, its command is run again. */
#define STALL_MS 10000

struct ferry {
    struct caller *caller;
    const struct rental *rental;
    int stream, bell; /* the reader rings the second when it has news */
    atomic_bool has_doubt, batch_is_stale;

    /* The errand's own. */
    struct buffer cargo; /* from the server, and not yet with the courier */
    struct batch batch;
    unsigned batch_run, failures;
    uint64_t retry_ms;
    bool server_has_ended;

    /* The reader's own. */
    pthread_t reader;
    bool has_reader;
    struct caller listener;
    atomic_bool must_cut, is_dismissed;

    pthread_mutex_t lock; /* for the rest */
    struct reliable_text reliable_text;
    struct run { /* of the command */
        unsigned number;
        char command_id[MAX_PROVIDERS_ID]; /* empty while there is none */
    } run;
    uint64_t unanswered_since_ms, unreached_since_ms; /* 0 if not */
    bool is_greeted, has_failed;
    struct buffer greeting, complaint;
    struct error failure; /* of the last run */
};

static struct ferry *lock(struct ferry *ferry)
{
    pthread_mutex_lock(&ferry->lock);
    return ferry;
}

static void unlock(struct ferry **ferry)
{
    pthread_mutex_unlock(&(*ferry)->lock);
}

/* Until the end of the scope. */
#define LOCK(ferry) __attribute__((cleanup(unlock), unused)) struct ferry *locked = lock(ferry)

/* The reader */

static void on_started(void *ctx, const char *command_id)
{
    struct ferry *ferry = ctx;
    ferry->listener.service.timeout.ms = UINT64_MAX; /* pings take over */
    LOCK(ferry);
    ferry->run.number++;
    snprintf(ferry->run.command_id, sizeof ferry->run.command_id, "%s", command_id);
    ferry->unanswered_since_ms = ferry->is_greeted ? 0 : monotonic_ms();
    if (ferry->is_greeted)
        reliable_text_rewind(&ferry->reliable_text);
    eventfd_write(ferry->bell, 1);
}

static void take_greeting(struct ferry *ferry, struct buffer *bytes)
{
    const char *end = memchr(buffer_text(bytes), '\n', bytes->length);
    buffer_move(&ferry->greeting, bytes, end ? (size_t)(end - bytes->data) + 1 : bytes->length);
    ferry->is_greeted = end || ferry->greeting.length > MAX_GREETING;
}

static void decode(struct ferry *ferry, const char *text, size_t length, struct buffer *bytes)
{
    LOCK(ferry);
    struct reliable_text *reliable_text = &ferry->reliable_text;
    uint64_t confirmed = reliable_text->confirmed;
    reliable_text_feed(reliable_text, text, length, bytes);
    if (!ferry->is_greeted)
        take_greeting(ferry, bytes);
    if (!reliable_text_is_waiting(reliable_text))
        ferry->unanswered_since_ms = 0;
    else if (reliable_text->confirmed > confirmed)
        ferry->unanswered_since_ms = monotonic_ms();
    ferry->unreached_since_ms = 0;
    if (reliable_text->has_gap)
        ferry->must_cut = true;
}

static void on_output(void *ctx, const char *text, size_t length)
{
    struct ferry *ferry = ctx;
    auto_buffer struct buffer bytes = { 0 };
    decode(ferry, text, length, &bytes);
    write_all(ferry->stream, bytes.data, bytes.length); /* it fails only once the server has gone */
    eventfd_write(ferry->bell, 1);
}

static void on_complaint(void *ctx, const char *bytes, size_t length)
{
    struct ferry *ferry = ctx;
    LOCK(ferry);
    buffer_append(&ferry->complaint, bytes, MIN(length, MAX_GREETING - ferry->complaint.length));
}

/* Returns how many runs in a row have now brought nothing. */
static unsigned note_end_of_run(struct ferry *ferry, bool has_exited, unsigned failures)
{
    LOCK(ferry);
    failures = ferry->unreached_since_ms ? failures + 1 : 0;
    ferry->unreached_since_ms = ferry->unreached_since_ms ?: monotonic_ms();
    ferry->unanswered_since_ms = 0;
    ferry->run.command_id[0] = '\0';
    ferry->batch_is_stale = true;
    ferry->reliable_text.has_gap = false;
    if (has_exited) /* a porter does so if another has come, or the agent has ended */
        caller_fail(&ferry->listener, TROUBLE_PASSING, "run the agent", "it exits");
    ferry->failure = ferry->listener.err;

    bool is_hopeless =
        has_exited ? ferry->complaint.length > 0 : !caller_may_retry(&ferry->listener);
    ferry->has_failed = ferry->reliable_text.peer_has_ended || (!ferry->is_greeted && is_hopeless);
    if (failures > 0 || ferry->has_failed)
        ferry->has_doubt = true;
    eventfd_write(ferry->bell, 1);
    return failures;
}

static void *run_reader(void *ctx)
{
    static const struct command_events events = { on_started, on_output, on_complaint };
    struct ferry *ferry = ctx;
    struct caller *listener = &ferry->listener;
    for (unsigned failures = 0;;) {
        ferry->must_cut = false;
        if (ferry->is_dismissed || ferry_has_ended(ferry))
            return NULL;
        listener->service.timeout.ms = ferry->rental->spec->host->timeout_ms;
        bool has_exited = listener->provider->run(listener, ferry->rental, &events, ferry) == 0;
        failures = note_end_of_run(ferry, has_exited, failures);
        uint64_t until_ms =
            monotonic_ms() + (failures ? caller_back_off_ms(listener, failures) : 0);
        while (!ferry->is_dismissed && monotonic_ms() < until_ms)
            usleep(TIMEOUT_TICK_MS * 1000 / 5);
    }
}

int ferry_start_reading(struct ferry *ferry, struct error *err)
{
    ferry->is_dismissed = false;
    ferry->unreached_since_ms = monotonic_ms();
    ferry->has_reader = pthread_create(&ferry->reader, NULL, run_reader, ferry) == 0;
    return ferry->has_reader
               ? 0
               : fail(err, ERR_LIMIT, "The server can start no more threads. Kill a sandbox.");
}

void ferry_dismiss_reader(struct ferry *ferry)
{
    ferry->is_dismissed = true;
    ferry->must_cut = true;
}

void ferry_await_reader(struct ferry *ferry)
{
    if (ferry->has_reader)
        pthread_join(ferry->reader, NULL);
    ferry->has_reader = false;
}

/* The errand */

struct ferry *ferry_new(struct caller *caller, const struct rental *rental, int *stream,
                        struct error *err)
{
    int ends[2];
    auto_fd int bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (bell < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
        error_set(err, ERR_LIMIT, "Cannot open a stream to the agent: %m. Kill a sandbox.");
        return NULL;
    }
    struct ferry *ferry = xmalloc(sizeof *ferry);
    *ferry = (struct ferry){ .caller = caller,
                             .rental = rental,
                             .stream = ends[1],
                             .bell = take_fd(&bell),
                             .lock = PTHREAD_MUTEX_INITIALIZER,
                             .reliable_text.is_thrifty = true };
    /* It cannot fail, where the errand's has not. */
    caller_open(&ferry->listener, caller->provider, caller->host,
                (struct timeout){ 0, &ferry->must_cut });
    *stream = ends[0];
    return ferry;
}

void ferry_free(struct ferry *ferry)
{
    if (!ferry)
        return;
    ferry_dismiss_reader(ferry);
    shutdown(ferry->stream, SHUT_RDWR);
    ferry_await_reader(ferry);
    closep(&ferry->stream);
    closep(&ferry->bell);
    caller_close(&ferry->listener);
    reliable_text_clear(&ferry->reliable_text);
    buffer_clear(&ferry->cargo);
    buffer_clear(&ferry->batch.text);
    buffer_clear(&ferry->greeting);
    buffer_clear(&ferry->complaint);
    free(ferry);
}

static void take_cargo(struct ferry *ferry)
{
    size_t room = MAX_BATCH - ferry->cargo.length;
    ssize_t count = recv(ferry->stream, buffer_reserve(&ferry->cargo, room), room, MSG_DONTWAIT);
    ferry->server_has_ended = count == 0 || (count < 0 && errno != EAGAIN);
    buffer_commit(&ferry->cargo, (size_t)MAX(count, 0));
}

bool ferry_wait(struct ferry *ferry, uint64_t most_ms)
{
    bool has_room = !ferry->server_has_ended && ferry->cargo.length < MAX_BATCH;
    struct pollfd fds[] = { { ferry->stream, has_room ? POLLIN : 0, 0 },
                            { ferry->bell, POLLIN, 0 } };
    uint64_t now = monotonic_ms();
    if (ferry->batch.text.length > 0 && !ferry->is_dismissed)
        most_ms = MIN(most_ms, MAX(ferry->retry_ms, now) - now);
    poll(fds, ARRAY_LEN(fds), (int)most_ms);
    eventfd_read(ferry->bell, &(eventfd_t){ 0 });
    if (fds[0].revents & POLLIN)
        take_cargo(ferry);
    return !(fds[0].revents & (POLLHUP | POLLERR));
}

/* A hosted machine outlasts an outage as long as its time-out, so the stream does too. */
static int check_reach(struct ferry *ferry, struct error *err)
{
    const struct backend_options *host = ferry->rental->spec->host;
    uint64_t timeout_ms = MAX(host->timeout_ms, ferry->is_greeted ? host->hosted_timeout_ms : 0);
    uint64_t now = monotonic_ms();
    if (ferry->unanswered_since_ms && now - ferry->unanswered_since_ms > STALL_MS) {
        ferry->unanswered_since_ms = 0;
        ferry->must_cut = true;
    }
    if (!ferry->unreached_since_ms || now - ferry->unreached_since_ms <= timeout_ms)
        return 0;
    return fail(err, ERR_UNAVAILABLE, "The agent at %s has been out of reach for %.15g s. %.800s",
                ferry->caller->service.name, ms_to_seconds(timeout_ms),
                ferry->failure.code ? ferry->failure.message : "Try again.");
}

int ferry_read_greeting(struct ferry *ferry, struct buffer *line, struct error *err)
{
    while (worker_check_cancelled(ferry->caller->service.timeout, err) == 0) {
        ferry_wait(ferry, TIMEOUT_TICK_MS);
        LOCK(ferry);
        if (ferry->is_greeted || (ferry->has_failed && ferry->complaint.length > 0)) {
            *line = buffer_take(ferry->is_greeted ? &ferry->greeting : &ferry->complaint);
            return 0;
        }
        *err = ferry->failure;
        if (ferry->has_failed || check_reach(ferry, err) < 0)
            return -1;
    }
    return -1;
}

/* A batch that has failed goes again as it is, unless the command has changed. */
static int load_batch(struct ferry *ferry, struct error *err)
{
    LOCK(ferry);
    struct batch *batch = &ferry->batch;
    bool is_running = ferry->run.command_id[0];
    ferry->batch_is_stale = false;
    if (!is_running || ferry->batch_run != ferry->run.number) {
        buffer_clear(&batch->text);
        batch->offset = ferry->retry_ms = ferry->failures = 0;
        ferry->batch_run = ferry->run.number;
        memcpy(batch->command_id, ferry->run.command_id, sizeof batch->command_id);
    }
    if (is_running && batch->text.length == 0) {
        struct buffer *text = reliable_text_output(&ferry->reliable_text, &ferry->cargo);
        buffer_move(&batch->text, text, MIN(text->length, MAX_BATCH));
    }
    return check_reach(ferry, err);
}

static void note_sent(struct ferry *ferry, bool was_ping)
{
    LOCK(ferry);
    if ((was_ping || reliable_text_is_waiting(&ferry->reliable_text)) &&
        !ferry->unanswered_since_ms)
        ferry->unanswered_since_ms = monotonic_ms();
}

/* A write to a command that nobody reads from any more may hang. */
static int feed(struct ferry *ferry)
{
    struct caller *caller = ferry->caller;
    struct timeout usual = caller->service.timeout;
    caller->service.timeout = (struct timeout){ STALL_MS, &ferry->batch_is_stale };
    int result = caller->provider->feed(caller, ferry->rental, &ferry->batch);
    caller->service.timeout = usual;
    return result;
}

int ferry_send(struct ferry *ferry, struct error *err)
{
    struct caller *caller = ferry->caller;
    struct batch *batch = &ferry->batch;
    if (load_batch(ferry, err) < 0)
        return -1;
    if (batch->text.length == 0 || monotonic_ms() < ferry->retry_ms)
        return 0;
    if (feed(ferry) < 0) {
        ferry->retry_ms = monotonic_ms() + caller_back_off_ms(caller, ++ferry->failures);
        if (!caller_may_retry(caller))
            ferry->must_cut = true;
        return 0;
    }
    batch->offset += batch->text.length;
    buffer_clear(&batch->text);
    ferry->failures = 0;
    note_sent(ferry, false);
    eventfd_write(ferry->bell, 1); /* the courier may have more */
    return 0;
}

void ferry_ping(struct ferry *ferry)
{
    note_sent(ferry, true);
    LOCK(ferry);
    if (ferry->reliable_text.output.length == 0)
        reliable_text_ping(&ferry->reliable_text);
}

bool ferry_is_idle(struct ferry *ferry)
{
    LOCK(ferry);
    return ferry->cargo.length == 0 && !ferry->server_has_ended &&
           !reliable_text_is_waiting(&ferry->reliable_text);
}

bool ferry_take_doubt(struct ferry *ferry)
{
    return atomic_exchange(&ferry->has_doubt, false);
}

bool ferry_has_ended(struct ferry *ferry)
{
    LOCK(ferry);
    return ferry->has_failed;
}

void ferry_show_end(struct ferry *ferry)
{
    shutdown(ferry->stream, SHUT_WR);
}
