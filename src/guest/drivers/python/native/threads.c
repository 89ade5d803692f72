/*
 * A fork copies every thread's stack and thread-local storage, but not its registers. So before the
 * fork each thread is sent a signal, for which the kernel saves its registers on its stack, and it
 * waits ("parks") in the handler. The copy later clones a thread onto each stack, which returns
 * from that handler.
 *
 * The signal is 33, which glibc reserves for setuid() and does not let programs block. Its own uses
 * are passed on to its handler.
 *
 * A revived thread has a new id, but glibc's cache keeps the old one. Recursive mutexes and write
 * locks record their owner's cached id, and could not be unlocked if it changed. The price is ESRCH
 * from calls that name the thread, such as pthread_kill.
 *
 * A handler makes some blocking calls fail with EINTR. To hide that, we note which call each thread
 * is in before signalling it; see enum continuation.
 */
#include "guest/drivers/python/native/threads.h"

#include <linux/futex.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <time.h>

#include "guest/drivers/python/native/cpu.h"
#include "guest/drivers/python/native/system.h"

#define PARK_SIGNAL 33
#define MAX_THREADS 8192
#define PARK_TIMEOUT_MS 500
#define HOLD_TIMEOUT_MS 5000
#define CLONE_TIMEOUT_MS 2000
#define HAS_RESTORER 0x04000000 /* SA_RESTORER */
#define STACK_MARGIN 512
#define MIN_RSEQ_SIZE 32

/* An argument that restart_syscall ignores, by which we recognize our own use of it. */
#define OUR_RESTART 0x73616e6470697421

#define THREAD_FLAGS                                                                    \
    (CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM | \
     CLONE_SETTLS | CLONE_CHILD_CLEARTID)

/* What becomes of a call that the signal made fail. */
enum continuation {
    /* The caller gets EINTR. This is for epoll and futex waits with a timeout, which the kernel
     * cannot resume for us. Their callers retry, whereas restarting the timeout at each checkpoint
     * would starve timers. */
    CALL_FAILS,
    /* The call restarts. It has no timeout, an absolute one, or one that the kernel has updated. */
    CALL_RESTARTS,
    /* restart_syscall waits out the remaining time. It runs inside the handler, because returning
     * would discard the kernel's restart state. In a copy, the call restarts instead. */
    CALL_RESUMES,
};

/* Lives on the parked thread's own stack. */
struct thread {
    ucontext_t *context;
    struct blocked_call call;
    enum continuation continuation;
    _Atomic int is_unparked;

    char *thread_pointer;
    int *clear_at_exit;
    void *robust_list;
    size_t robust_list_size;
    long priority;
    char name[16];
    cpu_set_t affinity;
};

/* One slot for each signalled thread. A handler can run long after its attempt has timed out, so
 * the slots are static, and a handler parks only if it can replace its own token in `claim`. */
static struct slot {
    _Atomic uintptr_t claim; /* 0, an odd token, or a struct thread */
    int tid;
    struct blocked_call call;
} slots[MAX_THREADS];
static size_t slot_count;

static struct thread_layout layout;
static ptrdiff_t tid_offset; /* from the thread pointer */
static struct thread main_thread;
static _Atomic int arrivals, is_holding;

static struct kernel_sigaction {
    void (*handler)(int, siginfo_t *, void *);
    unsigned long flags;
    void (*restorer)(void);
    uint64_t mask;
} libc_action;

static uintptr_t token_of(long tid)
{
    return (uintptr_t)tid << 1 | 1;
}

static struct thread *thread_in(uintptr_t claim)
{
    return claim & 1 ? NULL : to_pointer(claim);
}

static void *stack_below(struct thread *thread)
{
    return to_pointer(((uintptr_t)thread - STACK_MARGIN) & ~(uintptr_t)15);
}

static enum continuation continuation_of(const struct blocked_call *call)
{
    const uint64_t *arguments = call->arguments;
    switch (call->number) {
#ifdef SYS_poll
    case SYS_poll:
        return (int)arguments[2] > 0 ? CALL_RESUMES : CALL_RESTARTS;
    case SYS_select:
    case SYS_pause:
#endif
    case SYS_pselect6:
    case SYS_ppoll:
    case SYS_rt_sigsuspend:
    /* These fail only on a socket that has a timeout, where EINTR is seldom expected. */
    case SYS_read:
    case SYS_recvfrom:
    case SYS_recvmsg:
    case SYS_accept:
    case SYS_accept4:
        return CALL_RESTARTS;
#ifdef SYS_epoll_wait
    case SYS_epoll_wait:
#endif
    case SYS_epoll_pwait:
        return (int)arguments[3] < 0 ? CALL_RESTARTS : CALL_FAILS;
    case SYS_rt_sigtimedwait:
        return arguments[2] ? CALL_FAILS : CALL_RESTARTS;
    case SYS_futex:
        /* Two waits in a row can differ only in their first argument, the address. */
        return cpu_keeps_first_argument && ((int)arguments[1] & FUTEX_CMD_MASK) != FUTEX_WAIT
                   ? CALL_RESTARTS
                   : CALL_FAILS;
    case SYS_nanosleep:
        return arguments[0] == arguments[1] ? CALL_RESTARTS : CALL_RESUMES;
    case SYS_clock_nanosleep:
        return arguments[1] & TIMER_ABSTIME || arguments[2] == arguments[3] ? CALL_RESTARTS
                                                                            : CALL_RESUMES;
    case SYS_restart_syscall: /* the process was stopped or frozen in one of the above */
        return CALL_RESUMES;
    default:
        return CALL_FAILS;
    }
}

/* A signal would make such a call return with only part of its data transferred. */
static bool would_be_cut_short(const struct blocked_call *call)
{
    switch (call->number) {
    case SYS_write:
    case SYS_writev:
    case SYS_sendto:
    case SYS_sendmsg:
    case SYS_sendfile:
        return true;
    case SYS_recvfrom:
        return call->arguments[3] & MSG_WAITALL;
    default:
        return false;
    }
}

static bool waits_for_outside(const struct blocked_call *call)
{
    switch (call->number) {
#ifdef SYS_poll
    case SYS_poll:
    case SYS_select:
    case SYS_epoll_wait:
#endif
    case SYS_ppoll:
    case SYS_pselect6:
    case SYS_epoll_pwait:
    case SYS_read:
    case SYS_wait4:
    case SYS_waitid:
        return true;
    default:
        return false;
    }
}

/* gVisor has no such file. The handler then relies on cpu_infer_call. */
static struct blocked_call find_call(int tid)
{
    struct blocked_call call = { .number = -1 };
    char text[256];
    if (!read_text(text_with_number("/proc/self/task/", tid, "/syscall").text, text, sizeof text) ||
        *text < '0' || *text > '9')
        return call;
    const char *cursor = text;
    call.number = (long)parse_unsigned(&cursor, 10);
    for (size_t i = 0; i < 6; i++)
        call.arguments[i] = parse_unsigned(&cursor, 16);
    call.sp = parse_unsigned(&cursor, 16);
    call.pc = parse_unsigned(&cursor, 16);
    return call;
}

static void save_kernel_state(struct thread *thread)
{
    thread->thread_pointer = cpu_thread_pointer();
    if (sys(prctl, PR_GET_TID_ADDRESS, &thread->clear_at_exit) < 0 && layout.clears_tid)
        thread->clear_at_exit = (int *)(thread->thread_pointer + tid_offset);
    sys(get_robust_list, 0, &thread->robust_list, &thread->robust_list_size);
    thread->priority = sys(getpriority, PRIO_PROCESS, 0);
    sys(prctl, PR_GET_NAME, thread->name);
    sys(sched_getaffinity, 0, sizeof thread->affinity, &thread->affinity);
}

static void restore_kernel_state(const struct thread *thread)
{
    sys(set_robust_list, thread->robust_list, thread->robust_list_size);
    sys(setpriority, PRIO_PROCESS, 0, 20 - thread->priority);
    sys(prctl, PR_SET_NAME, thread->name);
    sys(sched_setaffinity, 0, sizeof thread->affinity, &thread->affinity);
    if (layout.rseq_size > 0)
        sys(rseq, thread->thread_pointer + layout.rseq_offset,
            layout.rseq_size < MIN_RSEQ_SIZE ? MIN_RSEQ_SIZE : layout.rseq_size, 0,
            cpu_rseq_signature);
}

/* A thread that resumes a call can get a second signal frame, and alternate stacks are small. */
static bool has_room_for_another_frame(const struct thread *thread)
{
    const stack_t *stack = &thread->context->uc_stack;
    size_t room = (uintptr_t)thread - (uintptr_t)stack->ss_sp;
    return room >= stack->ss_size || room > stack->ss_size - room + 2 * STACK_MARGIN;
}

static _Noreturn void leave_handler(void *argument)
{
    struct thread *thread = argument;
    if (thread->continuation == CALL_RESUMES && has_room_for_another_frame(thread)) {
        sys(rt_sigprocmask, SIG_SETMASK, &thread->context->uc_sigmask, NULL, SIGNAL_SET_SIZE);
        cpu_set_result(thread->context, cpu_resume_call(thread, OUR_RESTART));
    } else if (thread->continuation != CALL_FAILS && thread->call.number != SYS_restart_syscall) {
        cpu_restart_call(thread->context, &thread->call);
    }
    cpu_sigreturn(thread->context);
}

static void on_signal(int number, siginfo_t *info, void *context)
{
    if (info->si_code != SI_QUEUE || (unsigned)info->si_value.sival_int >= MAX_THREADS) {
        if ((uintptr_t)libc_action.handler > (uintptr_t)SIG_IGN)
            libc_action.handler(number, info, context);
        return;
    }

    struct slot *slot = &slots[info->si_value.sival_int];
    struct thread own = { .context = context, .call = slot->call }, *thread = &own;
    if (!cpu_call_failed(context, &own.call) && !cpu_call_restarts(context, &own.call))
        own.call = cpu_infer_call(context);
    bool has_failed = cpu_call_failed(context, &own.call);
    if (has_failed && own.call.number == SYS_restart_syscall &&
        own.call.arguments[1] == OUR_RESTART) {
        /* Still in the previous handler. Park with its frame, so that frames do not pile up. */
        thread = to_pointer(own.call.arguments[0]);
        thread->is_unparked = false;
    } else if (has_failed) {
        own.continuation = continuation_of(&own.call);
    }
    save_kernel_state(thread);

    uintptr_t token = token_of(sys(gettid));
    if (atomic_compare_exchange_strong(&slot->claim, &token, (uintptr_t)thread)) {
        arrivals++;
        futex_wake(&arrivals);
        while (!thread->is_unparked)
            futex_wait(&thread->is_unparked, false, -1);
    }
    cpu_switch_stack(stack_below(thread), leave_handler, thread);
}

/* The handler stays installed, as a signal may still be pending after a timeout. */
static long install_handler(void)
{
    struct kernel_sigaction present = { 0 };
    sys(rt_sigaction, PARK_SIGNAL, NULL, &present, SIGNAL_SET_SIZE);
    if (present.handler == on_signal)
        return 0;
    libc_action = present;
    struct kernel_sigaction ours = { on_signal, SA_SIGINFO | SA_RESTART | SA_ONSTACK | HAS_RESTORER,
                                     cpu_signal_restorer, UINT64_MAX };
    return sys(rt_sigaction, PARK_SIGNAL, &ours, NULL, SIGNAL_SET_SIZE);
}

static int signal_if_new(int tid, int directory, void *own_pid)
{
    long pid = *(long *)own_pid;
    if (tid == pid)
        return 0;
    for (size_t i = 0; i < slot_count; i++)
        if (slots[i].tid == tid && slots[i].claim)
            return 0;
    if (slot_count == MAX_THREADS)
        return -ENOTSUP;

    struct slot *slot = &slots[slot_count];
    slot->call = find_call(tid);
    if (would_be_cut_short(&slot->call))
        return -EBUSY;
    slot->tid = tid;
    slot->claim = token_of(tid);

    siginfo_t info = { .si_signo = PARK_SIGNAL, .si_code = SI_QUEUE };
    info.si_value.sival_int = (int)slot_count++;
    long result = sys(rt_tgsigqueueinfo, pid, tid, PARK_SIGNAL, &info);
    return result == -ESRCH ? 0 : (int)result;
}

/* Waits until the thread has parked or exited. */
static int await_thread(struct slot *slot, long pid, int64_t deadline)
{
    for (int seen = arrivals; slot->claim & 1; seen = arrivals) {
        if (sys(tgkill, pid, slot->tid, 0) == -ESRCH)
            slot->claim = 0;
        else if (now_ms() > deadline)
            return -ETIMEDOUT;
        else
            futex_wait(&arrivals, seen, 1);
    }
    const struct thread *thread = thread_in(slot->claim);
    if (thread && !thread->clear_at_exit)
        return -ENOTSUP;
    /* In a system call, no vector register holds anything. */
    return !thread || thread->call.number >= 0 || cpu_can_restore(thread->context) ? 0 : -EBUSY;
}

/* A thread may start another before it parks, so repeat until a listing shows no new thread. */
static int park_all(long pid)
{
    int64_t deadline = now_ms() + PARK_TIMEOUT_MS;
    for (size_t awaited = 0; now_ms() <= deadline;) {
        int result = for_each_number("/proc/self/task", signal_if_new, &pid);
        if (result < 0 || awaited == slot_count)
            return result;
        while (awaited < slot_count)
            if ((result = await_thread(&slots[awaited++], pid, deadline)) < 0)
                return result;
    }
    return -ETIMEDOUT;
}

int threads_park(const struct thread_layout *given)
{
    long pid = sys(getpid);
    if (*given->tid != pid || cpu_has_shadow_stack() || install_handler() < 0)
        return -ENOTSUP;
    layout = *given;
    tid_offset = (char *)layout.tid - cpu_thread_pointer();
    save_kernel_state(&main_thread);

    slot_count = 0;
    int result = park_all(pid);
    if (result < 0)
        threads_unpark();
    return result;
}

void threads_unpark(void)
{
    for (size_t i = 0; i < slot_count; i++) {
        struct thread *thread = thread_in(atomic_exchange(&slots[i].claim, 0));
        if (thread) {
            thread->is_unparked = true;
            futex_wake(&thread->is_unparked);
        }
    }
}

/* As in glibc's fork, the calling thread's cached id does change: it is the new pid. */
long threads_fork(void)
{
    long pid = sys(clone, 0);
    if (pid == 0) {
        *layout.tid = (int)sys(getpid);
        sys(set_tid_address, main_thread.clear_at_exit);
        sys(set_robust_list, main_thread.robust_list, main_thread.robust_list_size);
    }
    return pid;
}

bool threads_any_parked(void)
{
    return slot_count > 0;
}

int threads_last_id(void)
{
    int last = *layout.tid;
    for (size_t i = 0; i < slot_count; i++) {
        const struct thread *thread = thread_in(slots[i].claim);
        if (thread)
            last = MAX(last, *(const int *)(thread->thread_pointer + tid_offset));
    }
    return last;
}

void threads_adopt_process(void)
{
    *layout.tid = (int)sys(getpid);
    sys(set_tid_address, main_thread.clear_at_exit);
    /* This sandbox may have other processors than the one that saved the image. */
    sys(sched_getaffinity, 0, sizeof main_thread.affinity, &main_thread.affinity);
    restore_kernel_state(&main_thread);
    for (size_t i = 0; i < slot_count; i++) {
        struct thread *thread = thread_in(slots[i].claim);
        if (thread)
            thread->affinity = main_thread.affinity;
    }
}

static _Noreturn void run_revived(void *argument)
{
    struct thread *thread = argument;
    restore_kernel_state(thread);
    while (!thread->is_unparked)
        futex_wait(&thread->is_unparked, false, -1);

    /* The timeout prevents a deadlock if a held thread owns a lock that the rollback needs. */
    int64_t deadline = now_ms() + HOLD_TIMEOUT_MS;
    while (is_holding && waits_for_outside(&thread->call) && now_ms() < deadline)
        futex_wait(&is_holding, true, HOLD_TIMEOUT_MS);

    if (thread->continuation == CALL_RESUMES)
        thread->continuation = CALL_RESTARTS;
    leave_handler(thread);
}

/* Retries on EAGAIN, because the dead interpreter's tasks may still count against the pid limit. */
static long clone_thread(struct thread *thread, int64_t deadline)
{
    long result;
    while ((result = cpu_clone(THREAD_FLAGS, stack_below(thread), thread->thread_pointer,
                               thread->clear_at_exit, run_revived, thread)) == -EAGAIN &&
           now_ms() < deadline)
        sleep_ms(10);
    return result;
}

int threads_revive(void)
{
    /* A new thread inherits this mask, and keeps it until it has its own back. */
    uint64_t all = UINT64_MAX, mask = 0;
    sys(rt_sigprocmask, SIG_SETMASK, &all, &mask, SIGNAL_SET_SIZE);
    is_holding = true;
    int64_t deadline = now_ms() + CLONE_TIMEOUT_MS;
    for (size_t i = 0; i < slot_count; i++) {
        struct thread *thread = thread_in(slots[i].claim);
        long result = thread ? clone_thread(thread, deadline) : 0;
        if (result < 0)
            return (int)result;
    }
    sys(rt_sigprocmask, SIG_SETMASK, &mask, NULL, SIGNAL_SET_SIZE);
    threads_unpark();
    return 0;
}

void threads_release_held(void)
{
    is_holding = false;
    futex_wake(&is_holding);
}
