/* Native threads for test_standby.py, which compiles this in a sandbox and calls it with ctypes. */
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wmissing-prototypes"

#define WORKER_COUNT 3

static pthread_t start(void *(*run)(void *))
{
    pthread_t thread;
    pthread_create(&thread, NULL, run, NULL);
    return thread;
}

/* A pool like an async runtime's: a timer tells a dispatcher to look for work, through an epoll. */

static pthread_t workers[WORKER_COUNT];
static sem_t queued, finished;
static int epoll, requests, timer;
static atomic_int next, total;

static void *work(void *unused)
{
    while (sem_wait(&queued) == 0) {
        int number = next--;
        if (number <= 0)
            break;
        total += number * number;
        sem_post(&finished);
    }
    return NULL;
}

static void *dispatch(void *unused)
{
    for (;;) {
        struct epoll_event event;
        eventfd_t count = 0;
        if (epoll_wait(epoll, &event, 1, -1) == 1 && eventfd_read(event.data.fd, &count) == 0 &&
            eventfd_read(requests, &count) == 0)
            while (count--)
                sem_post(&queued);
    }
}

void start_workers(void)
{
    sem_init(&queued, 0, 0);
    sem_init(&finished, 0, 0);
    requests = eventfd(0, EFD_NONBLOCK);
    timer = timerfd_create(CLOCK_MONOTONIC, 0);
    struct timespec tick = { .tv_nsec = 10000000 };
    timerfd_settime(timer, 0, &(struct itimerspec){ tick, tick }, NULL);
    epoll = dup(epoll_create1(0));
    epoll_ctl(epoll, EPOLL_CTL_ADD, timer, &(struct epoll_event){ EPOLLIN, { .fd = timer } });
    start(dispatch);
    for (int i = 0; i < WORKER_COUNT; i++)
        workers[i] = start(work);
}

int sum_of_squares(int count)
{
    next = count;
    total = 0;
    eventfd_write(requests, (eventfd_t)count);
    for (int i = 0; i < count; i++)
        sem_wait(&finished);
    return total;
}

int stop_workers(void)
{
    int errors = 0;
    eventfd_write(requests, WORKER_COUNT);
    for (int i = 0; i < WORKER_COUNT; i++)
        errors += pthread_join(workers[i], NULL) != 0;
    return errors;
}

/* Threads that are always in the middle of a computation, or of waiting for its lock. */

static pthread_mutex_t lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
static atomic_int rounds, mistakes;

static void *compute(void *unused)
{
    static _Thread_local volatile int own_rounds;
    for (int expected = 0;; expected++, rounds++) {
        mistakes += pthread_mutex_lock(&lock) != 0;
        double sum = 0;
        for (int i = 0; i < 1000000 + expected % 2; i++)
            sum += i % 1000000;
        mistakes += sum != 499999500000.0 || own_rounds++ != expected;
        mistakes += pthread_mutex_unlock(&lock) != 0;
    }
}

void start_busy_threads(void)
{
    start(compute);
    start(compute);
}

int count_busy_mistakes(void)
{
    for (int target = rounds + 5; rounds < target;)
        usleep(1000);
    return mistakes;
}

/* Threads that each make one blocking call, and do not retry it. */

static atomic_int woken, interruptions;

static void *note_result(int result)
{
    interruptions += result != 0;
    woken++;
    return NULL;
}

static void *sleep_in_usleep(void *unused)
{
    return note_result(usleep(1500000));
}

static void *sleep_in_poll(void *unused)
{
    return note_result(poll(NULL, 0, 1500));
}

static void *sleep_in_select(void *unused)
{
    return note_result(select(0, NULL, NULL, NULL, &(struct timeval){ 1, 500000 }));
}

void start_sleepers(void)
{
    start(sleep_in_usleep);
    start(sleep_in_poll);
    start(sleep_in_select);
    usleep(200000); /* a call that begins just as a checkpoint does is not protected */
}

int count_woken_sleepers(void)
{
    return woken;
}

int count_interruptions(void)
{
    return interruptions;
}

static void *block_every_signal(void *unused)
{
    uint64_t all = UINT64_MAX;
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all, NULL, sizeof all);
    woken++;
    pause();
    return NULL;
}

void start_unparkable_thread(void)
{
    start(block_every_signal);
    while (!woken)
        usleep(1000);
}

int openmp_sum(int count)
{
    int sum = 0;
#pragma omp parallel for
    for (int i = 0; i < count; i++) {
#pragma omp critical(sum)
        sum += i;
    }
    return sum;
}
