#include "net/resolve.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/queue.h>

#include "base/memory.h"

#define MAX_PER_OWNER 256
#define MAX_RUNNING 2048
#define STACK_SIZE (512 * KIB)

struct lookup {
    uv_async_t finished;
    lookup_cb *done;
    void *ctx;
    const void *owner;
    struct endpoint endpoint;
    bool lists_own;
    struct lookup_answer answer;

    /* Protected by `lock`. The query is freed once its thread has ended and its handle has
     * closed. */
    bool is_running, is_wanted, is_closed;
    LIST_ENTRY(lookup) link;
};

const char lookup_refused[] = "too many look-ups are waiting for an answer";

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, lookup) running;

static void free_if_unused(struct lookup *lookup)
{
    if (lookup->is_running || !lookup->is_closed)
        return;
    uv_freeaddrinfo(lookup->answer.found);
    if (lookup->answer.own)
        freeifaddrs(lookup->answer.own);
    free(lookup);
}

static void *resolve(void *ctx)
{
    struct lookup *lookup = ctx;
    char port[8];
    snprintf(port, sizeof port, "%u", lookup->endpoint.port);
    int status =
        getaddrinfo(lookup->endpoint.host, port, &(struct addrinfo){ .ai_socktype = SOCK_STREAM },
                    &lookup->answer.found);
    if (lookup->lists_own && getifaddrs(&lookup->answer.own) < 0)
        lookup->answer.own_errno = errno;
    pthread_mutex_lock(&lock);
    lookup->answer.why = status ? gai_strerror(status) : NULL;
    lookup->is_running = false;
    LIST_REMOVE(lookup, link);
    if (lookup->is_wanted)
        uv_async_send(&lookup->finished);
    free_if_unused(lookup);
    pthread_mutex_unlock(&lock);
    return NULL;
}

static void on_closed(uv_handle_t *handle)
{
    struct lookup *lookup = handle->data;
    pthread_mutex_lock(&lock);
    lookup->is_closed = true;
    free_if_unused(lookup);
    pthread_mutex_unlock(&lock);
}

void lookup_cancel(struct lookup *lookup)
{
    pthread_mutex_lock(&lock);
    lookup->is_wanted = false;
    pthread_mutex_unlock(&lock);
    uv_close((uv_handle_t *)&lookup->finished, on_closed);
}

static void on_finished(uv_async_t *handle)
{
    struct lookup *lookup = handle->data;
    lookup_cancel(lookup);
    lookup->done(lookup->ctx, &lookup->answer);
    lookup->answer.found = NULL;
}

static bool has_room(const void *owner)
{
    size_t all = 0, owned = 0;
    const struct lookup *each;
    LIST_FOREACH (each, &running, link) {
        all++;
        owned += each->owner == owner;
    }
    return all < MAX_RUNNING && owned < MAX_PER_OWNER;
}

static bool start_thread(struct lookup *lookup)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    bool started = pthread_create(&(pthread_t){ 0 }, &attributes, resolve, lookup) == 0;
    pthread_attr_destroy(&attributes);
    return started;
}

struct lookup *lookup_start(uv_loop_t *loop, const struct endpoint *endpoint, bool lists_own,
                            const void *owner, lookup_cb *done, void *ctx)
{
    struct lookup *lookup = xmalloc(sizeof *lookup);
    *lookup = (struct lookup){ .done = done,
                               .ctx = ctx,
                               .owner = owner,
                               .endpoint = *endpoint,
                               .lists_own = lists_own,
                               .answer.why = lookup_refused,
                               .is_wanted = true };
    uv_async_init(loop, &lookup->finished, on_finished);
    lookup->finished.data = lookup;

    pthread_mutex_lock(&lock);
    lookup->is_running = has_room(owner) && start_thread(lookup);
    if (lookup->is_running)
        LIST_INSERT_HEAD(&running, lookup, link);
    else
        uv_async_send(&lookup->finished);
    pthread_mutex_unlock(&lock);
    return lookup;
}
