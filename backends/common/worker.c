#include "backends/common/worker.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/memory.h"
#include "os/fd.h"

#define MAX_PROGRESS 200
#define REMOVAL_TIMEOUT_MS 10000

struct instance {
    struct worker worker;
    void (*run)(struct worker *worker);
    pthread_t thread;
    bool has_thread;
    uint64_t began_ms;
    atomic_bool cancelled;
    uv_sem_t destroyed;

    uv_async_t wake;
    pthread_mutex_t lock;
    struct mailbox { /* events from the thread, guarded by `lock` */
        char progress[MAX_PROGRESS];
        bool launch_is_done, is_ending, can_save, thread_is_done;
        int stream;
        struct error err;
    } mailbox;

    launch_cb *on_launched;
    destroy_cb *on_destroyed;
    void *ctx;
};

static struct instance *instance_of(struct worker *worker)
{
    return container_of(worker, struct instance, worker);
}

static struct mailbox *lock_mailbox(struct instance *instance)
{
    pthread_mutex_lock(&instance->lock);
    return &instance->mailbox;
}

/* Wakes the loop before unlocking. Otherwise the loop could see the final event and free the handle
 * before this thread had used it. */
static void wake_loop_and_unlock(struct instance *instance)
{
    uv_async_send(&instance->wake);
    pthread_mutex_unlock(&instance->lock);
}

void worker_progress(struct worker *worker, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(lock_mailbox(instance_of(worker))->progress, MAX_PROGRESS, format, args);
    va_end(args);
    wake_loop_and_unlock(instance_of(worker));
}

int worker_check_cancelled(struct timeout timeout, struct error *err)
{
    if (timeout_is_cancelled(timeout))
        return fail(err, ERR_UNAVAILABLE, "The sandbox was stopped while it was starting.");
    return 0;
}

int worker_open_stream(int ends[static 2], struct error *err)
{
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail(err, ERR_LIMIT, "Cannot open a stream to the guest agent: %m. Kill a sandbox.");
    return 0;
}

void worker_launch_done(struct worker *worker, int stream, const struct error *err)
{
    struct mailbox *mailbox = lock_mailbox(instance_of(worker));
    mailbox->launch_is_done = true;
    mailbox->stream = stream;
    if (stream < 0 && err)
        mailbox->err = *err;
    wake_loop_and_unlock(instance_of(worker));
}

void worker_report_ending(struct worker *worker, const struct error *why, bool can_save)
{
    struct mailbox *mailbox = lock_mailbox(instance_of(worker));
    mailbox->is_ending = true;
    mailbox->can_save = can_save;
    mailbox->err = *why;
    wake_loop_and_unlock(instance_of(worker));
}

void worker_await_destroy(struct worker *worker)
{
    uv_sem_wait(&instance_of(worker)->destroyed);
}

struct timeout worker_removal_timeout(const struct worker *worker)
{
    return (struct timeout){ MIN(worker->timeout.ms, REMOVAL_TIMEOUT_MS), NULL };
}

static void mark_thread_done(struct instance *instance)
{
    lock_mailbox(instance)->thread_is_done = true;
    wake_loop_and_unlock(instance);
}

static void *thread_main(void *ctx)
{
    struct instance *instance = ctx;
    instance->run(&instance->worker);
    mark_thread_done(instance);
    return NULL;
}

static void on_closed(uv_handle_t *handle)
{
    auto_free struct instance *instance = container_of((uv_async_t *)handle, struct instance, wake);
    if (instance->has_thread)
        pthread_join(instance->thread, NULL); /* the thread is already exiting */
    uv_sem_destroy(&instance->destroyed);
    instance->on_destroyed(instance->ctx);
}

static void on_mailbox(uv_async_t *wake)
{
    struct instance *instance = container_of(wake, struct instance, wake);
    struct mailbox mailbox = *lock_mailbox(instance);
    instance->mailbox = (struct mailbox){ .thread_is_done = mailbox.thread_is_done, .stream = -1 };
    pthread_mutex_unlock(&instance->lock);

    if (instance->on_destroyed) {
        closep(&mailbox.stream);
        if (mailbox.thread_is_done)
            uv_close((uv_handle_t *)wake, on_closed);
    } else if (mailbox.launch_is_done) {
        instance->on_launched(instance->ctx, mailbox.stream,
                              mailbox.stream < 0 && mailbox.err.code ? &mailbox.err : NULL);
    } else if (*mailbox.progress) {
        instance->worker.spec->progress(instance->ctx, mailbox.progress);
    }
    if (mailbox.is_ending && !instance->on_destroyed)
        instance->worker.spec->ending(instance->ctx, &mailbox.err, mailbox.can_save);
}

struct instance *worker_launch(uv_loop_t *loop, const struct launch_spec *spec, launch_cb *done,
                               void *ctx, void (*run)(struct worker *worker))
{
    struct instance *instance = xmalloc(sizeof *instance);
    *instance = (struct instance){
        .worker = { .spec = spec, .timeout = { spec->host->timeout_ms, &instance->cancelled } },
        .run = run,
        .began_ms = monotonic_ms(),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .mailbox.stream = -1,
        .on_launched = done,
        .ctx = ctx,
    };
    if (uv_sem_init(&instance->destroyed, 0) < 0 ||
        uv_async_init(loop, &instance->wake, on_mailbox) < 0)
        abort(); /* cannot happen: the loop already has its eventfd */
    instance->has_thread = pthread_create(&instance->thread, NULL, thread_main, instance) == 0;
    if (!instance->has_thread) {
        worker_launch_done(
            &instance->worker, -1,
            &(struct error){ ERR_LIMIT,
                             "The server cannot start another thread. Kill a sandbox." });
        mark_thread_done(instance);
    }
    return instance;
}

void worker_destroy(struct instance *instance, destroy_cb *done, void *ctx)
{
    instance->on_destroyed = done;
    instance->ctx = ctx;
    instance->cancelled = true;
    uv_sem_post(&instance->destroyed);
    uv_async_send(&instance->wake);
}

void worker_suspend(struct instance *instance)
{
    instance->worker.may_suspend = true;
}

uint64_t worker_age_ms(const struct instance *instance)
{
    return monotonic_ms() - instance->began_ms;
}

const struct launch_spec *worker_spec(const struct instance *instance)
{
    return instance->worker.spec;
}
