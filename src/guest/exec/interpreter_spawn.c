#include "guest/exec/interpreter_spawn.h"

#include <inttypes.h>
#include <sys/socket.h>

#include "base/memory.h"
#include "os/embedded.h"
#include "os/fd.h"

/* The program, two options of its own, the driver, the mode, and five for the driver. */
#define MAX_ARGUMENTS 10

/* Fills in descriptors 0 to 2. */
static int open_streams(struct interpreter *interpreter, const struct interpreter_spec *spec,
                        int *fds)
{
    if (!spec->terminal) {
        fds[0] = spec->input ? stdin_pipe_open(spec->input) : open("/dev/null", O_RDWR | O_CLOEXEC);
        interpreter->pipes = fds[0] < 0 ? NULL : output_pipes_open(&fds[1], &fds[2]);
        return interpreter->pipes ? 0 : -1;
    }
    int keyboard;
    interpreter->pipes = output_pipes_open_terminal(spec->window, &keyboard, &fds[0]);
    if (!interpreter->pipes)
        return -1;
    stdin_pipe_use_terminal(spec->input, keyboard, spec->window != NULL);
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

static int open_descriptors(struct interpreter *interpreter, const struct interpreter_spec *spec,
                            int fds[static CHILD_MAX_FDS])
{
    if (open_streams(interpreter, spec, fds) < 0 ||
        open_socket(&interpreter->control.fd, &fds[3]) < 0)
        return -1;
    if (spec->image) /* the runtime directory may be mounted noexec */
        return fds[4] = embedded_open_program("restorer/restorer");
    if (spec->language->needs_interrupt_pipe && !interpreter->once)
        return open_socket(&interpreter->interrupts.fd, &fds[4]);
    return spec->saved_state < 0 ? 0 : (fds[4] = fcntl(spec->saved_state, F_DUPFD_CLOEXEC, 0));
}

/* In a user namespace, gVisor lets only the guest agent follow the link, so it is resolved here. */
static char *working_directory_of(pid_t pid)
{
    auto_free char *link = xasprintf("/proc/%d/cwd", pid);
    return guest.is_in_gvisor ? realpath(link, NULL) : xstrdup(link);
}

/* Each driver's first comment gives its command line. */
static void fill_arguments(char **next, const struct interpreter *interpreter,
                           const struct interpreter_spec *spec, char *script, char *preload)
{
    const struct language *language = spec->language;
    *next++ = language->starts_in_shell ? "/bin/sh" : interpreter->program;
    for (size_t i = 0; i < ARRAY_LEN(language->options) && language->options[i]; i++)
        *next++ = (char *)language->options[i];
    *next++ = script;
    *next++ = interpreter->once ? "once" : "serve";
    if (language->starts_in_shell)
        *next++ = interpreter->program;
    if (language->cache)
        *next++ = (char *)language->cache;
    if (language->saves_state && spec->cwd_of)
        *next++ = "here";
    if (language->has_standby && guest.standby)
        *next++ = "standby";
    if (language->validator == VALIDATOR_DRIVER && guest.validation.is_on)
        *next++ = "inspect";
    *next = preload;
}

int interpreter_spawn(struct interpreter *interpreter, const struct interpreter_spec *spec)
{
    auto_free char *script = xasprintf("%s/%s", guest.runtime, spec->language->driver);
    auto_free char *preload = spec->preload ? xasprintf("preload=%s", spec->preload) : NULL;
    auto_free char *directory = spec->cwd_of ? working_directory_of(spec->cwd_of) : NULL;
    char *argv[MAX_ARGUMENTS + 1] = { NULL };
    fill_arguments(argv, interpreter, spec, script, preload);
    const struct image_source *image = spec->image;
    auto_free char *drivers = image ? xasprintf("%" PRIu64, image->drivers) : NULL;
    char *restorer[] = { "/proc/self/fd/4", image ? (char *)image->path : NULL,
                         image && image->is_shared ? "shared" : "private", drivers, NULL };

    const char *start = directory ?: spec->language->directory ?: guest.start_directory;
    struct child_spec process = { .argv = image ? restorer : argv,
                                  .directory = start,
                                  .fds = { -1, -1, -1, -1, -1 },
                                  .tag = spec->tag,
                                  .terminal = spec->terminal };
    if (spec->only_cell) {
        process.directory = spec->only_cell->directory ?: start;
        process.variables = &spec->only_cell->variables;
    }
    bool started = language_install(spec->language) == 0 &&
                   open_descriptors(interpreter, spec, process.fds) >= 0 &&
                   child_start(&interpreter->process, &process) == 0;
    for (size_t i = 0; i < CHILD_MAX_FDS; i++)
        closep(&process.fds[i]);
    return started ? 0 : -1;
}
