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

/* Even in base64, a batch stays under Vercel's 1 MB limit on a request body. */
#define MAX_BATCH (512 * KIB)
/* If the guest agent does not acknowledge within this time, the command is run again. */
#define STALL_MS 10000

struct exec_transport {
    struct api_client *client;
    const struct machine *machine;
    int stream, wake_fd; /* the reader signals `wake_fd` to wake the worker thread */
    atomic_bool needs_health_check, batch_is_stale;

    /* Used only by the worker thread. */
    struct buffer outbuf; /* read from the server, and not yet given to reliable_text */
    struct stdin_batch batch;
    unsigned batch_run, failures;
    uint64_t retry_ms;
    bool server_has_ended;

    /* The reader thread, its client, and the flags that interrupt it. */
    pthread_t reader;
    bool has_reader;
    struct api_client reader_client;
    atomic_bool must_abort_run, reader_must_stop;

    pthread_mutex_t lock; /* guards the remaining members */
    struct reliable_text reliable_text;
    struct run { /* the current run of the command */
        unsigned number;
        char command_id[MAX_PROVIDER_ID]; /* empty between runs */
    } run;
    uint64_t unanswered_since_ms, unreachable_since_ms; /* 0 while all is well */
    bool has_boot_report, has_failed;
    struct buffer boot_report, stderr_text;
    struct error failure; /* why the last run ended */
};

static struct exec_transport *lock(struct exec_transport *transport)
{
    pthread_mutex_lock(&transport->lock);
    return transport;
}

static void unlock(struct exec_transport **transport)
{
    pthread_mutex_unlock(&(*transport)->lock);
}

/* Holds the lock until the end of the scope. */
#define LOCK(transport) \
    __attribute__((cleanup(unlock), unused)) struct exec_transport *locked = lock(transport)

/* The reader thread */

static void on_started(void *ctx, const char *command_id)
{
    struct exec_transport *transport = ctx;
    /* From here on, pings detect a dead connection. */
    transport->reader_client.service.timeout.ms = UINT64_MAX;
    LOCK(transport);
    transport->run.number++;
    snprintf(transport->run.command_id, sizeof transport->run.command_id, "%s", command_id);
    transport->unanswered_since_ms = transport->has_boot_report ? 0 : monotonic_ms();
    if (transport->has_boot_report)
        reliable_text_rewind(&transport->reliable_text);
    eventfd_write(transport->wake_fd, 1);
}

static void take_boot_report(struct exec_transport *transport, struct buffer *bytes)
{
    const char *end = memchr(buffer_text(bytes), '\n', bytes->length);
    buffer_move(&transport->boot_report, bytes,
                end ? (size_t)(end - bytes->data) + 1 : bytes->length);
    transport->has_boot_report = end || transport->boot_report.length > MAX_BOOT_REPORT;
}

static void decode(struct exec_transport *transport, const char *text, size_t length,
                   struct buffer *bytes)
{
    LOCK(transport);
    struct reliable_text *reliable_text = &transport->reliable_text;
    uint64_t confirmed = reliable_text->acked;
    reliable_text_feed(reliable_text, text, length, bytes);
    if (!transport->has_boot_report)
        take_boot_report(transport, bytes);
    if (!reliable_text_is_waiting(reliable_text))
        transport->unanswered_since_ms = 0;
    else if (reliable_text->acked > confirmed)
        transport->unanswered_since_ms = monotonic_ms();
    transport->unreachable_since_ms = 0;
    if (reliable_text->has_gap)
        transport->must_abort_run = true;
}

static void on_stdout(void *ctx, const char *text, size_t length)
{
    struct exec_transport *transport = ctx;
    auto_buffer struct buffer bytes = { 0 };
    decode(transport, text, length, &bytes);
    /* This fails only if the server has closed the stream. */
    write_all(transport->stream, bytes.data, bytes.length);
    eventfd_write(transport->wake_fd, 1);
}

static void on_stderr(void *ctx, const char *bytes, size_t length)
{
    struct exec_transport *transport = ctx;
    LOCK(transport);
    buffer_append(&transport->stderr_text, bytes,
                  MIN(length, MAX_BOOT_REPORT - transport->stderr_text.length));
}

/* Returns the number of consecutive runs that produced no output. */
static unsigned note_end_of_run(struct exec_transport *transport, bool has_exited,
                                unsigned failures)
{
    LOCK(transport);
    failures = transport->unreachable_since_ms ? failures + 1 : 0;
    transport->unreachable_since_ms = transport->unreachable_since_ms ?: monotonic_ms();
    transport->unanswered_since_ms = 0;
    transport->run.command_id[0] = '\0';
    transport->batch_is_stale = true;
    transport->reliable_text.has_gap = false;
    /* A handoff process exits when a newer one replaces it, or when the guest agent ends. */
    if (has_exited)
        api_client_fail(&transport->reader_client, API_TRANSIENT, "run the guest agent",
                        "it exited");
    transport->failure = transport->reader_client.err;

    bool is_fatal = has_exited ? transport->stderr_text.length > 0
                               : !api_client_may_retry(&transport->reader_client);
    transport->has_failed =
        transport->reliable_text.peer_has_ended || (!transport->has_boot_report && is_fatal);
    if (failures > 0 || transport->has_failed)
        transport->needs_health_check = true;
    eventfd_write(transport->wake_fd, 1);
    return failures;
}

static void *run_reader(void *ctx)
{
    static const struct command_events events = { on_started, on_stdout, on_stderr };
    struct exec_transport *transport = ctx;
    struct api_client *reader_client = &transport->reader_client;
    for (unsigned failures = 0;;) {
        transport->must_abort_run = false;
        if (transport->reader_must_stop || exec_transport_has_ended(transport))
            return NULL;
        reader_client->service.timeout.ms = transport->machine->spec->host->timeout_ms;
        bool has_exited = reader_client->provider->run(reader_client, transport->machine, &events,
                                                       transport) == 0;
        failures = note_end_of_run(transport, has_exited, failures);
        uint64_t until_ms =
            monotonic_ms() + (failures ? api_client_backoff_ms(reader_client, failures) : 0);
        while (!transport->reader_must_stop && monotonic_ms() < until_ms)
            usleep(TIMEOUT_TICK_MS * 1000 / 5);
    }
}

int exec_transport_start_reader(struct exec_transport *transport, struct error *err)
{
    transport->reader_must_stop = false;
    transport->unreachable_since_ms = monotonic_ms();
    transport->has_reader = pthread_create(&transport->reader, NULL, run_reader, transport) == 0;
    return transport->has_reader
               ? 0
               : fail(err, ERR_LIMIT, "The server cannot start another thread. Kill a sandbox.");
}

void exec_transport_stop_reader(struct exec_transport *transport)
{
    transport->reader_must_stop = true;
    transport->must_abort_run = true;
}

void exec_transport_join_reader(struct exec_transport *transport)
{
    if (transport->has_reader)
        pthread_join(transport->reader, NULL);
    transport->has_reader = false;
}

/* The worker thread */

struct exec_transport *exec_transport_new(struct api_client *client, const struct machine *machine,
                                          int *stream, struct error *err)
{
    int ends[2];
    auto_fd int wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (wake_fd < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
        error_set(err, ERR_LIMIT, "Cannot open a stream to the guest agent: %m. Kill a sandbox.");
        return NULL;
    }
    struct exec_transport *transport = xmalloc(sizeof *transport);
    *transport = (struct exec_transport){ .client = client,
                                          .machine = machine,
                                          .stream = ends[1],
                                          .wake_fd = take_fd(&wake_fd),
                                          .lock = PTHREAD_MUTEX_INITIALIZER,
                                          .reliable_text.delayed_ack = true };
    /* This cannot fail, because the worker's client has already loaded the same account. */
    api_client_open(&transport->reader_client, client->provider, client->host,
                    (struct timeout){ 0, &transport->must_abort_run });
    *stream = ends[0];
    return transport;
}

void exec_transport_free(struct exec_transport *transport)
{
    if (!transport)
        return;
    exec_transport_stop_reader(transport);
    shutdown(transport->stream, SHUT_RDWR);
    exec_transport_join_reader(transport);
    closep(&transport->stream);
    closep(&transport->wake_fd);
    api_client_close(&transport->reader_client);
    reliable_text_clear(&transport->reliable_text);
    buffer_clear(&transport->outbuf);
    buffer_clear(&transport->batch.text);
    buffer_clear(&transport->boot_report);
    buffer_clear(&transport->stderr_text);
    free(transport);
}

static void fill_outbuf(struct exec_transport *transport)
{
    size_t room = MAX_BATCH - transport->outbuf.length;
    ssize_t count =
        recv(transport->stream, buffer_reserve(&transport->outbuf, room), room, MSG_DONTWAIT);
    transport->server_has_ended = count == 0 || (count < 0 && errno != EAGAIN);
    buffer_commit(&transport->outbuf, (size_t)MAX(count, 0));
}

bool exec_transport_wait(struct exec_transport *transport, uint64_t max_ms)
{
    bool has_room = !transport->server_has_ended && transport->outbuf.length < MAX_BATCH;
    struct pollfd fds[] = { { transport->stream, has_room ? POLLIN : 0, 0 },
                            { transport->wake_fd, POLLIN, 0 } };
    uint64_t now = monotonic_ms();
    if (transport->batch.text.length > 0 && !transport->reader_must_stop)
        max_ms = MIN(max_ms, MAX(transport->retry_ms, now) - now);
    poll(fds, ARRAY_LEN(fds), (int)max_ms);
    eventfd_read(transport->wake_fd, &(eventfd_t){ 0 });
    if (fds[0].revents & POLLIN)
        fill_outbuf(transport);
    return !(fds[0].revents & (POLLHUP | POLLERR));
}

/* A machine survives an outage as long as its timeout, so an established stream waits as long. */
static int check_reachable(struct exec_transport *transport, struct error *err)
{
    const struct backend_options *host = transport->machine->spec->host;
    uint64_t timeout_ms =
        MAX(host->timeout_ms, transport->has_boot_report ? host->hosted_timeout_ms : 0);
    uint64_t now = monotonic_ms();
    if (transport->unanswered_since_ms && now - transport->unanswered_since_ms > STALL_MS) {
        transport->unanswered_since_ms = 0;
        transport->must_abort_run = true;
    }
    if (!transport->unreachable_since_ms || now - transport->unreachable_since_ms <= timeout_ms)
        return 0;
    return fail(err, ERR_UNAVAILABLE,
                "The guest agent at %s has been unreachable for %.15g s. %.800s",
                transport->client->service.name, ms_to_seconds(timeout_ms),
                transport->failure.code ? transport->failure.message : "Try again.");
}

int exec_transport_read_boot_report(struct exec_transport *transport, struct buffer *line,
                                    struct error *err)
{
    while (worker_check_cancelled(transport->client->service.timeout, err) == 0) {
        exec_transport_wait(transport, TIMEOUT_TICK_MS);
        LOCK(transport);
        if (transport->has_boot_report ||
            (transport->has_failed && transport->stderr_text.length > 0)) {
            *line = buffer_take(transport->has_boot_report ? &transport->boot_report
                                                           : &transport->stderr_text);
            return 0;
        }
        *err = transport->failure;
        if (transport->has_failed || check_reachable(transport, err) < 0)
            return -1;
    }
    return -1;
}

/* A failed batch is retried unchanged, unless a new run has begun. */
static int load_batch(struct exec_transport *transport, struct error *err)
{
    LOCK(transport);
    struct stdin_batch *batch = &transport->batch;
    bool is_running = transport->run.command_id[0];
    transport->batch_is_stale = false;
    if (!is_running || transport->batch_run != transport->run.number) {
        buffer_clear(&batch->text);
        batch->offset = transport->retry_ms = transport->failures = 0;
        transport->batch_run = transport->run.number;
        memcpy(batch->command_id, transport->run.command_id, sizeof batch->command_id);
    }
    if (is_running && batch->text.length == 0) {
        struct buffer *text = reliable_text_output(&transport->reliable_text, &transport->outbuf);
        buffer_move(&batch->text, text, MIN(text->length, MAX_BATCH));
    }
    return check_reachable(transport, err);
}

static void note_sent(struct exec_transport *transport, bool was_ping)
{
    LOCK(transport);
    if ((was_ping || reliable_text_is_waiting(&transport->reliable_text)) &&
        !transport->unanswered_since_ms)
        transport->unanswered_since_ms = monotonic_ms();
}

/* A write may hang if nothing reads the command's output, so the end of the run cancels it. */
static int write_stdin(struct exec_transport *transport)
{
    struct api_client *client = transport->client;
    struct timeout saved = client->service.timeout;
    client->service.timeout = (struct timeout){ STALL_MS, &transport->batch_is_stale };
    int result = client->provider->write_stdin(client, transport->machine, &transport->batch);
    client->service.timeout = saved;
    return result;
}

int exec_transport_send(struct exec_transport *transport, struct error *err)
{
    struct api_client *client = transport->client;
    struct stdin_batch *batch = &transport->batch;
    if (load_batch(transport, err) < 0)
        return -1;
    if (batch->text.length == 0 || monotonic_ms() < transport->retry_ms)
        return 0;
    if (write_stdin(transport) < 0) {
        transport->retry_ms = monotonic_ms() + api_client_backoff_ms(client, ++transport->failures);
        if (!api_client_may_retry(client))
            transport->must_abort_run = true;
        return 0;
    }
    batch->offset += batch->text.length;
    buffer_clear(&batch->text);
    transport->failures = 0;
    note_sent(transport, false);
    eventfd_write(transport->wake_fd, 1); /* reliable_text may have more to send */
    return 0;
}

void exec_transport_ping(struct exec_transport *transport)
{
    note_sent(transport, true);
    LOCK(transport);
    if (transport->reliable_text.output.length == 0)
        reliable_text_ping(&transport->reliable_text);
}

bool exec_transport_is_idle(struct exec_transport *transport)
{
    LOCK(transport);
    return transport->outbuf.length == 0 && !transport->server_has_ended &&
           !reliable_text_is_waiting(&transport->reliable_text);
}

bool exec_transport_take_health_check(struct exec_transport *transport)
{
    return atomic_exchange(&transport->needs_health_check, false);
}

bool exec_transport_has_ended(struct exec_transport *transport)
{
    LOCK(transport);
    return transport->has_failed;
}

void exec_transport_send_eof(struct exec_transport *transport)
{
    shutdown(transport->stream, SHUT_WR);
}
