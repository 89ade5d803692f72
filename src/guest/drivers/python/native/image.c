/* Saves the interpreter as a memory image, and resumes it in the process that drivers/restorer has
 * loaded that image into. _sandpit/image.py calls this with the GIL held and all signals blocked.
 *
 *   original:  park the threads, record descriptors and kernel state, write the image, unpark
 *   restored:  return from the write a second time, restore kernel state, rebuild descriptors,
 *              revive threads, return to Python
 *
 * The records are in ordinary memory, so the image carries them. As in standby.c, nothing here may
 * allocate or take a lock while the threads are parked or gone. */
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/time.h>

#include "guest/drivers/python/native/cpu.h"
#include "guest/drivers/python/native/descriptors.h"
#include "guest/drivers/python/native/image_write.h"
#include "guest/drivers/python/native/system.h"
#include "guest/drivers/python/native/threads.h"

#define SIGNAL_COUNT 64
#define TIMER_COUNT 3

/* Mirrored in _sandpit/image.py. */
struct image_plan {
    struct thread_layout layout;
    struct kept_descriptors kept;
    const char *directory;
    struct image_options options;
};

/* Returns 1 once the image is written, 0 in a restored process, or a negative error number. */
EXPORTED long image_save(struct image_plan *plan);

/* In a restored process: see struct image_handoff. */
EXPORTED const char *image_lost_mappings;

/* What the kernel knows about the process, apart from its memory, threads and descriptors. */
static struct {
    uint64_t actions[SIGNAL_COUNT][4];
    stack_t signal_stack;
    struct itimerval timers[TIMER_COUNT];
    long umask;
    bool may_use_tiles;
} process;

static char shared_image[PATH_MAX];

static void record_process(void)
{
    for (int i = 0; i < SIGNAL_COUNT; i++)
        sys(rt_sigaction, i + 1, NULL, process.actions[i], SIGNAL_SET_SIZE);
    sys(sigaltstack, NULL, &process.signal_stack);
    for (int i = 0; i < TIMER_COUNT; i++)
        sys(getitimer, i, &process.timers[i]);
    process.umask = sys(umask, 0);
    sys(umask, process.umask);
    process.may_use_tiles = cpu_may_use_tiles();
}

static void restore_process(void)
{
    if (process.may_use_tiles)
        cpu_request_tiles();
    for (int i = 0; i < SIGNAL_COUNT; i++)
        sys(rt_sigaction, i + 1, process.actions[i], NULL, SIGNAL_SET_SIZE);
    sys(sigaltstack, &process.signal_stack, NULL);
    for (int i = 0; i < TIMER_COUNT; i++)
        sys(setitimer, i, &process.timers[i], NULL);
    sys(umask, process.umask);
}

/* Moves the restorer's descriptors to where streams.set_up puts them. */
static bool take_streams(const struct kept_descriptors *kept)
{
    static const int order[] = { 3, 1, 2, 0 };
    for (int i = 0; i < 4; i++)
        if (sys(dup3, order[i], kept->first + i, O_CLOEXEC) < 0 || sys(close, order[i]) < 0)
            return false;
    return true;
}

static void resume(const struct image_plan *plan, const struct image_handoff *handoff)
{
    sys(munmap, 0, RESTORER_CODE_END);
    sys(munmap, RESTORER_DATA, RESTORER_DATA_END - RESTORER_DATA);
    *plan->options.environ = handoff->environment;
    image_lost_mappings = handoff->lost_mappings;
    if (handoff->shared_image && strlen(handoff->shared_image) < sizeof shared_image)
        stpcpy(shared_image, handoff->shared_image);
    threads_adopt_process();
    restore_process();
    sys(chdir, plan->directory);
    if (!take_streams(&plan->kept) || !descriptors_reattach() ||
        !descriptors_rebuild((const char *[]){ NULL }) || threads_revive() < 0)
        quit(1);
}

static bool kernel_can_restore(void)
{
    unsigned size = 0;
    return sys(prctl, PR_SET_MM, PR_SET_MM_MAP_SIZE, &size) == 0;
}

long image_save(struct image_plan *plan)
{
    struct image_options *options = &plan->options;
    if (!cpu_can_resume || !kernel_can_restore()) {
        options->refusal = cpu_can_resume ? "this sandbox's kernel cannot restore a process"
                                          : "memory images work only on x86-64";
        return -ENOTSUP;
    }
    struct image_job job = { options, .shared_image = shared_image };
    /* A start image may be replaced at any time, so no other image refers to one. */
    options->is_self_contained |= has_prefix(shared_image, "/run/sandpit/start-images/");
    if (options->mallinfo)
        job.totals = options->mallinfo();
    long result = threads_park(&plan->layout);
    if (result < 0)
        return result;
    record_process();
    result = descriptors_record(&plan->kept, true);
    if (result == 0)
        result = cpu_call_resumable(image_write, &job, &job.stack_pointer);
    if (result > 0) {
        resume(plan, to_pointer((uintptr_t)result));
        return 0;
    }
    threads_unpark();
    descriptors_free();
    return result ?: 1;
}
