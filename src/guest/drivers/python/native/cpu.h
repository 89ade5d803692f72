/* The code that differs between x86-64 and arm64. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <ucontext.h>

/* A system call that a thread is blocked in, as /proc/self/task/N/syscall shows it. */
struct blocked_call {
    long number; /* -1 if there is none, or it is unknown */
    uint64_t arguments[6];
    uint64_t sp, pc;
};

/* The signature that glibc registers restartable sequences with. */
extern const uint32_t cpu_rseq_signature;

/* Whether a call's first argument is still in its register when the call has failed. */
extern const bool cpu_keeps_first_argument;

char *cpu_thread_pointer(void);

/* A shadow stack would refuse a signal frame that another thread returns from. */
bool cpu_has_shadow_stack(void);

/* False if a new thread could not load all the registers in this context. */
bool cpu_can_restore(const ucontext_t *context);

/* Whether the signal made `call` fail with EINTR. */
bool cpu_call_failed(const ucontext_t *context, const struct blocked_call *call);

/* Whether the kernel will make `call` again when the handler returns. */
bool cpu_call_restarts(const ucontext_t *context, const struct blocked_call *call);

/* The call that the signal interrupted, where the registers and the code show it. */
struct blocked_call cpu_infer_call(const ucontext_t *context);

/* restart_syscall(2), with two arguments that it ignores. */
long cpu_resume_call(void *first, uint64_t second);

/* Makes a call that has failed with EINTR start again. */
void cpu_restart_call(ucontext_t *context, const struct blocked_call *call);

void cpu_set_result(ucontext_t *context, long result);

/* Returns from the signal handler that was given `context`, in any thread. */
_Noreturn void cpu_sigreturn(ucontext_t *context);

/* Calls `run`, which must not return, with this stack pointer. */
_Noreturn void cpu_switch_stack(void *stack, void (*run)(void *), void *argument);

/* clone(2) for a thread; `run` must not return. Returns the id, or a negative error number. */
long cpu_clone(long flags, void *stack, void *thread_pointer, int *clear_at_exit,
               void (*run)(void *), void *argument);

/* The restorer for rt_sigaction. */
void cpu_signal_restorer(void);

/* Memory images. They are not for arm64, where exec changes the keys that sign return addresses. */
extern const bool cpu_can_resume;

/* Calls `run`, after putting the caller's registers on the stack and storing the stack pointer. */
long cpu_call_resumable(long (*run)(void *), void *argument, uint64_t *stack_pointer);

/* Makes that call return `result`, in a process that has a copy of the memory. */
void cpu_resume(uint64_t stack_pointer, long result);

void cpu_set_thread_pointer(uint64_t pointer);

/* A process must ask the kernel before it uses AMX. */
bool cpu_may_use_tiles(void);
void cpu_request_tiles(void);
