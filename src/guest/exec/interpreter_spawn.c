#include "guest/exec/interpreter_spawn.h"

#include <sys/socket.h>

#include "base/memory.h"
#include "os/fd.h"

/* The program, two options of its own, the driver, the mode, and five for the driver. */
#define MAX_ARGUMENTS 10

/* Fills in descriptors 0 to 2. */
static int open_streams(struct interpreter *interpreter, const struct interpreter_plan *plan,
                        int *fds)
{
    if (!plan->terminal) {
        fds[0] = plan->input ? stdin_pipe_open(plan->input) : open("/dev/null", O_RDWR | O_CLOEXEC);
        interpreter->tap = fds[0] < 0 ? NULL : output_pipes_open(&fds[1], &fds[2]);
        return interpreter->tap ? 0 : -1;
    }
    int keyboard;
    interpreter->tap = output_pipes_open_terminal(plan->screen, &keyboard, &fds[0]);
    if (!interpreter->tap)
        return -1;
    stdin_pipe_use_terminal(plan->input, keyboard, plan->screen != NULL);
    fds[1] = fcntl(fds[0], F_DUPFD_CLOEXEC, 0);
    fds[2] = fcntl(fds[0], F_DUPFD_CLOEXEC, 0);
    return MIN(fds[1], fds[2]);
}

static int open_socket(int *ours, int *theirs)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return -1;
    *ours = ends[0];
    *theirs = ends[1];
    return 0;
}

static int open_descriptors(struct interpreter *interpreter, const struct interpreter_plan *plan,
                            int fds[static PROCESS_MAX_FDS])
{
    if (open_streams(interpreter, plan, fds) < 0 ||
        open_socket(&interpreter->control.fd, &fds[3]) < 0)
        return -1;
    if (plan->language->needs_interrupt_pipe && !interpreter->once)
        return open_socket(&interpreter->interrupts.fd, &fds[4]);
    return plan->state < 0 ? 0 : (fds[4] = fcntl(plan->state, F_DUPFD_CLOEXEC, 0));
}

/* In a user namespace, gVisor lets only the agent follow the link. */
static char *working_directory_of(pid_t pid)
{
    auto_free char *link = xasprintf("/proc/%d/cwd", pid);
    return guest.is_in_gvisor ? realpath(link, NULL) : xstrdup(link);
}

/* Each driver's first comment gives its command line. */
static void fill_arguments(char **next, const struct interpreter *interpreter,
                           const struct interpreter_plan *plan, char *script, char *preload)
{
    const struct language *language = plan->language;
    *next++ = language->compiled ? "/bin/sh" : interpreter->program;
    for (size_t i = 0; i < ARRAY_LEN(language->options) && language->options[i]; i++)
        *next++ = (char *)language->options[i];
    *next++ = script;
    *next++ = interpreter->once ? "once" : "serve";
    if (language->compiled)
        *next++ = interpreter->program;
    if (language->saves_state && plan->beside)
        *next++ = "here";
    if (language->has_standby && guest.standby)
        *next++ = "standby";
    if (language->inspector == INSPECTOR_DRIVER && guest.validation.is_on)
        *next++ = "inspect";
    *next = preload;
}

int spawn_interpreter(struct interpreter *interpreter, const struct interpreter_plan *plan)
{
    auto_free char *script = xasprintf("%s/%s", guest.runtime, plan->language->driver);
    auto_free char *preload = plan->preload ? xasprintf("preload=%s", plan->preload) : NULL;
    auto_free char *directory = plan->beside ? working_directory_of(plan->beside) : NULL;
    char *argv[MAX_ARGUMENTS + 1] = { NULL };
    fill_arguments(argv, interpreter, plan, script, preload);

    struct process_plan process = { .argv = argv,
                                    .directory = directory,
                                    .fds = { -1, -1, -1, -1, -1 },
                                    .tag = plan->tag,
                                    .terminal = plan->terminal };
    bool started = language_install(plan->language) == 0 &&
                   open_descriptors(interpreter, plan, process.fds) >= 0 &&
                   process_start(&interpreter->process, &process) == 0;
    for (size_t i = 0; i < PROCESS_MAX_FDS; i++)
        closep(&process.fds[i]);
    return started ? 0 : -1;
}
