#include "guest/drivers/python/native/cpu.h"

#include <string.h>

#include "guest/drivers/python/native/system.h"

#define FUNCTION(name) \
    ".globl " #name "\n.hidden " #name "\n.type " #name ", %function\n" #name ":\n"

#if defined(__x86_64__)

#define PC(context) ((context)->uc_mcontext.gregs[REG_RIP])
#define SP(context) ((context)->uc_mcontext.gregs[REG_RSP])
#define RESULT(context) ((context)->uc_mcontext.gregs[REG_RAX])
#define SYSCALL_LENGTH 2

#define SHADOW_STACK_STATUS 0x5005 /* ARCH_SHSTK_STATUS */
#define PAGE_SIZE 4096
#define XSAVE_MAGIC_AT 464
#define AMX_TILE_FEATURE 18
#define AMX_TILE_DATA (1U << AMX_TILE_FEATURE)
#define SET_THREAD_POINTER 0x1002     /* ARCH_SET_FS */
#define GET_PERMITTED_FEATURES 0x1022 /* ARCH_GET_XCOMP_PERM */
#define REQUEST_FEATURE 0x1023        /* ARCH_REQ_XCOMP_PERM */

const uint32_t cpu_rseq_signature = 0x53053053;
const bool cpu_keeps_first_argument = true;
const bool cpu_can_resume = true;

static uint64_t argument_of(const ucontext_t *context, size_t index)
{
    static const int order[] = { REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9 };
    return (uint64_t)context->uc_mcontext.gregs[order[index]];
}

/* clang-format off */
__asm__(".pushsection .text\n"
    FUNCTION(cpu_syscall)
        "mov %rdi, %rax; mov %rsi, %rdi; mov %rdx, %rsi; mov %rcx, %rdx\n"
        "mov %r8, %r10; mov %r9, %r8; mov 8(%rsp), %r9\n"
        "syscall; ret\n"
    FUNCTION(cpu_resume_call)
        "mov $219, %eax; syscall; ret\n"
    FUNCTION(cpu_sigreturn)
        "mov %rdi, %rsp\n"
    FUNCTION(cpu_signal_restorer)
        "mov $15, %rax; syscall\n" /* rt_sigreturn, in the bytes that unwinders look for */
    FUNCTION(cpu_switch_stack)
        "mov %rdi, %rsp; mov %rdx, %rdi; xor %ebp, %ebp; call *%rsi; ud2\n"
    FUNCTION(cpu_clone)
        "mov %rcx, %r10; xchg %rdx, %r8\n" /* the kernel ignores %rdx, which now holds `run` */
        "mov $56, %eax; syscall\n"
        "test %rax, %rax; jz 1f; ret\n"
        "1: mov %r9, %rdi; xor %ebp, %ebp; call *%rdx; ud2\n"
    FUNCTION(cpu_call_resumable)
        "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "sub $8, %rsp; stmxcsr (%rsp); fnstcw 4(%rsp)\n"
        "mov %rsp, (%rdx); mov %rdi, %rax; mov %rsi, %rdi; call *%rax\n"
        "mov %rsp, %rdi; mov %rax, %rsi\n"
    FUNCTION(cpu_resume)
        "mov %rdi, %rsp; mov %rsi, %rax\n"
        "ldmxcsr (%rsp); fldcw 4(%rsp); add $8, %rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret\n"
    ".popsection");
/* clang-format on */

char *cpu_thread_pointer(void)
{
    char *pointer;
    __asm__("mov %%fs:0, %0" : "=r"(pointer));
    return pointer;
}

void cpu_set_thread_pointer(uint64_t pointer)
{
    sys(arch_prctl, SET_THREAD_POINTER, pointer);
}

bool cpu_may_use_tiles(void)
{
    uint64_t features = 0;
    sys(arch_prctl, GET_PERMITTED_FEATURES, &features);
    return features & AMX_TILE_DATA;
}

void cpu_request_tiles(void)
{
    sys(arch_prctl, REQUEST_FEATURE, AMX_TILE_FEATURE);
}

bool cpu_has_shadow_stack(void)
{
    uint64_t features = 0;
    return sys(arch_prctl, SHADOW_STACK_STATUS, &features) == 0 && features != 0;
}

/* A new thread has no room for AMX tiles, and the kernel would restore only its SSE registers. */
bool cpu_can_restore(const ucontext_t *context)
{
    const char *area = (const char *)context->uc_mcontext.fpregs;
    struct {
        uint32_t magic, size;
        uint64_t features;
    } layout;
    memcpy(&layout, area + XSAVE_MAGIC_AT, sizeof layout);
    return layout.magic != FP_XSTATE_MAGIC1 || !(layout.features & AMX_TILE_DATA);
}

/* The result has overwritten a failed call's number, but most follow `mov $NUMBER, %eax`. */
struct blocked_call cpu_infer_call(const ucontext_t *context)
{
    const unsigned char *code = to_pointer((uintptr_t)PC(context));
    struct blocked_call call = { .number = -1,
                                 .sp = (uint64_t)SP(context),
                                 .pc = (uint64_t)PC(context) };
    if (code[0] == 0x0f && code[1] == 0x05) {
        call.number = RESULT(context);
        call.pc += SYSCALL_LENGTH;
    } else if (RESULT(context) == -EINTR && call.pc % PAGE_SIZE >= 7 && code[-7] == 0xb8 &&
               memcmp(code - 5, "\0\0\0\x0f\x05", 5) == 0) {
        call.number = code[-6];
    }
    for (size_t i = 0; i < 6; i++)
        call.arguments[i] = argument_of(context, i);
    return call;
}

static void set_up_call(ucontext_t *context, const struct blocked_call *call)
{
    RESULT(context) = call->number;
}

#elif defined(__aarch64__)

#define PC(context) ((context)->uc_mcontext.pc)
#define SP(context) ((context)->uc_mcontext.sp)
#define RESULT(context) ((context)->uc_mcontext.regs[0])
#define SYSCALL_LENGTH 4

#define SHADOW_STACK_STATUS 74 /* PR_GET_SHADOW_STACK_STATUS */

const uint32_t cpu_rseq_signature = 0xd428bc00;
const bool cpu_keeps_first_argument = false;
const bool cpu_can_resume = false;

static uint64_t argument_of(const ucontext_t *context, size_t index)
{
    return context->uc_mcontext.regs[index];
}

/* clang-format off */
__asm__(".pushsection .text\n.balign 4\n"
    FUNCTION(cpu_syscall)
        "mov x8, x0; mov x0, x1; mov x1, x2; mov x2, x3; mov x3, x4; mov x4, x5; mov x5, x6\n"
        "svc #0; ret\n"
    FUNCTION(cpu_resume_call)
        "mov x8, #128; svc #0; ret\n"
    FUNCTION(cpu_sigreturn)
        "sub sp, x0, #128\n" /* the frame begins with a siginfo_t */
    FUNCTION(cpu_signal_restorer)
        "mov x8, #139; svc #0\n" /* rt_sigreturn */
    FUNCTION(cpu_switch_stack)
        "mov sp, x0; mov x0, x2; mov x29, #0; blr x1; brk #0\n"
    FUNCTION(cpu_clone)
        "mov x6, x4; mov x4, x3; mov x3, x2\n"
        "mov x8, #220; svc #0\n"
        "cbz x0, 1f; ret\n"
        "1: mov x0, x5; mov x29, #0; blr x6; brk #0\n"
    FUNCTION(cpu_call_resumable) /* these are never reached; see cpu_can_resume */
    FUNCTION(cpu_resume)
    FUNCTION(cpu_set_thread_pointer)
    FUNCTION(cpu_may_use_tiles)
    FUNCTION(cpu_request_tiles)
        "brk #0\n"
    ".popsection");
/* clang-format on */

char *cpu_thread_pointer(void)
{
    return __builtin_thread_pointer();
}

bool cpu_has_shadow_stack(void)
{
    uint64_t features = 0;
    return sys(prctl, SHADOW_STACK_STATUS, &features) == 0 && features != 0;
}

bool cpu_can_restore(const ucontext_t *context)
{
    return true;
}

/* The result has overwritten a failed call's first argument. */
struct blocked_call cpu_infer_call(const ucontext_t *context)
{
    return (struct blocked_call){ .number = -1 };
}

static void set_up_call(ucontext_t *context, const struct blocked_call *call)
{
    RESULT(context) = call->arguments[0];
}

#else
#error "Reviving threads is written for x86-64 and arm64."
#endif

/* Checks the registers, because the thread may have entered another call since `call` was read. */
static bool is_at(const ucontext_t *context, const struct blocked_call *call, uint64_t pc)
{
    for (size_t i = cpu_keeps_first_argument ? 0 : 1; i < 6; i++)
        if (argument_of(context, i) != call->arguments[i])
            return false;
    return call->number >= 0 && (uint64_t)PC(context) == pc && (uint64_t)SP(context) == call->sp;
}

bool cpu_call_failed(const ucontext_t *context, const struct blocked_call *call)
{
    return is_at(context, call, call->pc) && (long)RESULT(context) == -EINTR;
}

bool cpu_call_restarts(const ucontext_t *context, const struct blocked_call *call)
{
    return is_at(context, call, call->pc - SYSCALL_LENGTH);
}

void cpu_restart_call(ucontext_t *context, const struct blocked_call *call)
{
    PC(context) -= SYSCALL_LENGTH;
    set_up_call(context, call);
}

void cpu_set_result(ucontext_t *context, long result)
{
    RESULT(context) = (__typeof__(RESULT(context)))result;
}
