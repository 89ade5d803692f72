#include "guest/exec/interpreter_spawn.h"

#include <inttypes.h>
#include <sys/socket.h>

#include "base/memory.h"
#include "guest/exec/start_image.h"
#include "guest/proc/tag.h"
#include "os/embedded.h"
#include "os/fd.h"

#define RESTORER_ARGUMENTS 4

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
                            bool restores, int fds[static CHILD_MAX_FDS])
{
    if (open_streams(interpreter, spec, fds) < 0 ||
        open_socket(&interpreter->control.fd, &fds[3]) < 0)
        return -1;
    if (restores) /* the runtime directory may be mounted noexec */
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
void driver_command_init(struct driver_command *command, const char *program,
                         const struct interpreter_spec *spec)
{
    const struct language *language = spec->language;
    *command = (struct driver_command){
        .script = xasprintf("%s/%s", guest.runtime, language->driver),
        .preload = spec->preload ? xasprintf("preload=%s", spec->preload) : NULL,
    };
    char **next = command->argv;
    *next++ = language->starts_in_shell ? "/bin/sh" : (char *)program;
    for (size_t i = 0; i < ARRAY_LEN(language->options) && language->options[i]; i++)
        *next++ = (char *)language->options[i];
    *next++ = command->script;
    *next++ = spec->input ? "once" : "serve";
    if (language->starts_in_shell)
        *next++ = (char *)program;
    if (language->cache)
        *next++ = (char *)language->cache;
    if (language->saves_state && spec->cwd_of)
        *next++ = "here";
    if (language->has_standby && guest.standby)
        *next++ = "standby";
    if (language->validator == VALIDATOR_DRIVER && guest.validation.is_on)
        *next++ = "inspect";
    *next = command->preload;
}

void driver_command_clear(struct driver_command *command)
{
    free(command->script);
    free(command->preload);
}

/* drivers/restorer/restorer.c gives its command line. */
static void fill_restorer_arguments(char **argv, const struct image_source *image,
                                    char *start_image, char *driver_id, char *const *ordinary)
{
    *argv++ = "/proc/self/fd/4";
    *argv++ = start_image ?: (char *)image->path;
    *argv++ = start_image || image->is_shared ? "shared" : "private";
    *argv++ = driver_id;
    while (start_image && *ordinary)
        *argv++ = *ordinary++;
}

static bool install_and_start(struct interpreter *interpreter, const struct child_spec *process)
{
    if (language_install(interpreter->language) < 0 ||
        child_start(&interpreter->process, process) < 0)
        return false;
    if (process->tag == tag_idle()) /* it is started ahead of time, during `setup` */
        child_give_up_cpu();
    return true;
}

/* A start image needs the driver's files only once it has a cell. */
static bool start_and_install(struct interpreter *interpreter, const struct child_spec *process)
{
    if (child_start(&interpreter->process, process) < 0)
        return false;
    child_give_up_cpu();
    language_install(interpreter->language); /* on failure, the first cell tries again */
    return true;
}

int interpreter_spawn(struct interpreter *interpreter, const struct interpreter_spec *spec)
{
    auto_driver_command struct driver_command command;
    driver_command_init(&command, interpreter->program, spec);
    bool is_plain_python =
        spec->language->has_standby && !spec->image && !spec->input && !spec->preload;
    char *start_image = interpreter->start_image =
        is_plain_python ? start_image_take(command.argv) : NULL;
    bool restores = spec->image || start_image;
    auto_free char *driver_id = restores ? xasprintf("%" PRIu64, image_driver_id()) : NULL;
    char *restorer[RESTORER_ARGUMENTS + ARRAY_LEN(command.argv)] = { NULL };
    if (restores)
        fill_restorer_arguments(restorer, spec->image, start_image, driver_id, command.argv);

    auto_free char *directory = spec->cwd_of ? working_directory_of(spec->cwd_of) : NULL;
    const char *start = directory ?: spec->language->directory ?: guest.start_directory;
    struct child_spec process = { .argv = restores ? restorer : command.argv,
                                  .directory = start,
                                  .fds = { -1, -1, -1, -1, -1 },
                                  .tag = spec->tag,
                                  .terminal = spec->terminal };
    if (spec->only_cell) {
        process.directory = spec->only_cell->directory ?: start;
        process.variables = &spec->only_cell->variables;
    }
    bool started = open_descriptors(interpreter, spec, restores, process.fds) >= 0 &&
                   (start_image ? start_and_install : install_and_start)(interpreter, &process);
    for (size_t i = 0; i < CHILD_MAX_FDS; i++)
        closep(&process.fds[i]);
    return started ? 0 : -1;
}
