/* Preloaded into a server, so that a test need not suspend it for minutes: SIGURG moves its
 * monotonic clock ten minutes ahead. */
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static volatile sig_atomic_t ahead_s;

static void jump(int number)
{
    ahead_s += 600;
}

__attribute__((constructor)) static void install(void)
{
    signal(SIGURG, jump);
}

int clock_gettime(clockid_t clock, struct timespec *now)
{
    int result = (int)syscall(SYS_clock_gettime, clock, now);
    if (result == 0 && (clock == CLOCK_MONOTONIC || clock == CLOCK_MONOTONIC_COARSE))
        now->tv_sec += ahead_s;
    return result;
}
