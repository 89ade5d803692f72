#include "net/resolve.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/queue.h>

#include "base/memory.h"

#define MAX_PER_OWNER 256
#define MAX_RUNNING 2048
#define STACK_SIZE (512 * KIB)

struct resolve_query {
    uv_async_t finished;
    resolve_cb *done;
    void *ctx;
    const void *owner;
    struct endpoint endpoint;
    bool wants_own_addresses;
    struct resolve_answer answer;

    /* Protected by `lock`. The query is freed once its thread has ended and its handle has
     * closed. */
    bool is_running, is_wanted, is_closed;
    LIST_ENTRY(resolve_query) link;
};

const char resolve_refused[] = "too many DNS queries are pending";

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, resolve_query) running;

static void free_if_unused(struct resolve_query *query)
{
    if (query->is_running || !query->is_closed)
        return;
    uv_freeaddrinfo(query->answer.found);
    if (query->answer.own)
        freeifaddrs(query->answer.own);
    free(query);
}

static void *run_query(void *ctx)
{
    struct resolve_query *query = ctx;
    char port[8];
    snprintf(port, sizeof port, "%u", query->endpoint.port);
    int status =
        getaddrinfo(query->endpoint.host, port, &(struct addrinfo){ .ai_socktype = SOCK_STREAM },
                    &query->answer.found);
    if (query->wants_own_addresses && getifaddrs(&query->answer.own) < 0)
        query->answer.own_errno = errno;
    pthread_mutex_lock(&lock);
    query->answer.why = status ? gai_strerror(status) : NULL;
    query->is_running = false;
    LIST_REMOVE(query, link);
    if (query->is_wanted)
        uv_async_send(&query->finished);
    free_if_unused(query);
    pthread_mutex_unlock(&lock);
    return NULL;
}

static void on_closed(uv_handle_t *handle)
{
    struct resolve_query *query = handle->data;
    pthread_mutex_lock(&lock);
    query->is_closed = true;
    free_if_unused(query);
    pthread_mutex_unlock(&lock);
}

void resolve_cancel(struct resolve_query *query)
{
    pthread_mutex_lock(&lock);
    query->is_wanted = false;
    pthread_mutex_unlock(&lock);
    uv_close((uv_handle_t *)&query->finished, on_closed);
}

static void on_finished(uv_async_t *handle)
{
    struct resolve_query *query = handle->data;
    resolve_cancel(query);
    query->done(query->ctx, &query->answer);
    query->answer.found = NULL;
}

static bool has_room(const void *owner)
{
    size_t all = 0, owned = 0;
    const struct resolve_query *each;
    LIST_FOREACH (each, &running, link) {
        all++;
        owned += each->owner == owner;
    }
    return all < MAX_RUNNING && owned < MAX_PER_OWNER;
}

static bool start_thread(struct resolve_query *query)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    bool started = pthread_create(&(pthread_t){ 0 }, &attributes, run_query, query) == 0;
    pthread_attr_destroy(&attributes);
    return started;
}

struct resolve_query *resolve_start(uv_loop_t *loop, const struct endpoint *endpoint,
                                    bool wants_own_addresses, const void *owner, resolve_cb *done,
                                    void *ctx)
{
    struct resolve_query *query = xmalloc(sizeof *query);
    *query = (struct resolve_query){ .done = done,
                                     .ctx = ctx,
                                     .owner = owner,
                                     .endpoint = *endpoint,
                                     .wants_own_addresses = wants_own_addresses,
                                     .answer.why = resolve_refused,
                                     .is_wanted = true };
    uv_async_init(loop, &query->finished, on_finished);
    query->finished.data = query;

    pthread_mutex_lock(&lock);
    query->is_running = has_room(owner) && start_thread(query);
    if (query->is_running)
        LIST_INSERT_HEAD(&running, query, link);
    else
        uv_async_send(&query->finished);
    pthread_mutex_unlock(&lock);
    return query;
}
