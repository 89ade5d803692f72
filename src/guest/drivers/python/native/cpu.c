#include "guest/drivers/python/native/cpu.h"

#include <string.h>

#include "guest/drivers/python/native/system.h"

#define FUNCTION(name) ".globl " #name "\n.hidden " #name "\n.type " #name ", %function\n" #name ":\n"

#if defined(__x86_64__)

#define PC(context) ((context)->uc_mcontext.gregs[REG_RIP])
#define SP(context) ((context)->uc_mcontext.gregs[REG_RSP])
#define RESULT(context) ((context)->uc_mcontext.gregs[REG_RAX])
#define SYSCALL_LENGTH 2

#define SHADOW_STACK_STATUS 0x5005 /* ARCH_SHSTK_STATUS */
#define XSAVE_MAGIC_AT 464
#define AMX_TILE_DATA (1U << 18)

const uint32_t cpu_rseq_signature = 0x53053053;

/* clang-format off */
__asm__(".pushsection .text\n"
    FUNCTION(cpu_syscall)
        "mov %rdi, %rax; mov %rsi, %rdi; mov %rdx, %rsi; mov %rcx, %rdx\n"
        "mov %r8, %r10; mov %r9, %r8; mov 8(%rsp), %r9\n"
        "syscall; ret\n"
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
    ".popsection");
/* clang-format on */

char *cpu_thread_pointer(void)
{
    char *pointer;
    __asm__("mov %%fs:0, %0" : "=r"(pointer));
    return pointer;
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

/* clang-format off */
__asm__(".pushsection .text\n.balign 4\n"
    FUNCTION(cpu_syscall)
        "mov x8, x0; mov x0, x1; mov x1, x2; mov x2, x3; mov x3, x4; mov x4, x5; mov x5, x6\n"
        "svc #0; ret\n"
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

static void set_up_call(ucontext_t *context, const struct blocked_call *call)
{
    RESULT(context) = call->arguments[0];
}

#else
#error "Reviving threads is written for x86-64 and arm64."
#endif

static bool is_at(const ucontext_t *context, const struct blocked_call *call, uint64_t pc)
{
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
