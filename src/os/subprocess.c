#include "os/subprocess.h"

#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

#define MAX_COMPLAINT (4 * KIB)
#define EXTRA_FD 3
#define MAX_OUTPUT (64 * MIB)

char *subprocess_find(const char *name)
{
    auto_free char *directories =
        xasprintf("%s:/usr/sbin:/sbin", getenv("PATH") ?: "/bin:/usr/bin");
    for (char *rest = directories, *directory; (directory = strsep(&rest, ":"));) {
        auto_free char *path = xasprintf("%s/%s", directory, name);
        if (access(path, X_OK) == 0)
            return realpath(path, NULL);
    }
    return NULL;
}

bool subprocess_exists(const char *name)
{
    auto_free char *path = subprocess_find(name);
    return path;
}

static int spawn(pid_t *pid, char *const *argv, char *const *variables, int stream, int errors,
                 int extra)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, stream, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, stream, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, errors, STDERR_FILENO);
    if (extra >= 0)
        posix_spawn_file_actions_adddup2(&actions, extra, EXTRA_FD);
    posix_spawn_file_actions_addclosefrom_np(&actions, EXTRA_FD + (extra >= 0));
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID); /* keep Ctrl-C for the server */
    int error = posix_spawnp(pid, argv[0], &actions, &attributes, argv, variables);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    errno = error;
    return error ? -1 : 0;
}

static int start(struct subprocess *program, const json_t *words, char *const *variables, int fd,
                 struct timeout timeout)
{
    int sockets[2] = { -1, -1 }, ends[2] = { -1, -1 };
    bool opened = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) == 0 &&
                  pipe2(ends, O_CLOEXEC | O_NONBLOCK) == 0;
    auto_fd int its_stream = sockets[1], its_errors = ends[1];
    *program = (struct subprocess){
        .stream = sockets[0], .errors = ends[0], .timeout = timeout, .began_ms = monotonic_ms()
    };

    auto_free const char **argv = xzalloc((json_array_size(words) + 1) * sizeof *argv);
    for (size_t i = 0; i < json_array_size(words); i++)
        argv[i] = json_string_value(json_array_get(words, i));
    return opened ? spawn(&program->pid, (char *const *)argv, variables, its_stream, its_errors, fd)
                  : -1;
}

int subprocess_start_with(struct subprocess *program, const json_t *words, int fd,
                          struct timeout timeout)
{
    return start(program, words, environ, fd, timeout);
}

int subprocess_start_bare(struct subprocess *program, const json_t *words, int fd,
                          struct timeout timeout)
{
    char *variables[3] = { NULL };
    size_t count = 0;
    for (char **each = environ; *each && count < ARRAY_LEN(variables) - 1; each++)
        if (starts_with(*each, "PATH=") || starts_with(*each, "LD_LIBRARY_PATH="))
            variables[count++] = *each;
    return start(program, words, variables, fd, timeout);
}

int subprocess_start(struct subprocess *program, const json_t *words, struct timeout timeout)
{
    return subprocess_start_with(program, words, -1, timeout);
}

static void take_complaint(struct subprocess *program)
{
    char bytes[MAX_COMPLAINT];
    ssize_t count = read(program->errors, bytes, sizeof bytes);
    if (count == 0)
        closep(&program->errors);
    if (count > 0)
        buffer_append(&program->complaint, bytes,
                      MIN((size_t)count, MAX_COMPLAINT - program->complaint.length));
}

bool subprocess_is_running(struct subprocess *program)
{
    take_complaint(program);
    return program->errors >= 0;
}

/* Waits for `events` on the stream or, if `events` is 0, for the child to close its stderr. Returns
 * false on timeout. */
static bool await(struct subprocess *program, short events)
{
    for (uint64_t since = monotonic_ms();
         !timeout_ran_out(program->timeout, program->began_ms, since);) {
        struct pollfd fds[] = { { events ? program->stream : -1, events, 0 },
                                { program->errors, POLLIN, 0 } };
        if (!events && program->errors < 0)
            return true;
        poll(fds, ARRAY_LEN(fds), TIMEOUT_TICK_MS);
        if (fds[1].revents)
            take_complaint(program);
        if (fds[0].revents)
            return true;
    }
    program->timed_out = true;
    return false;
}

bool subprocess_write(struct subprocess *program, const char *bytes, size_t length)
{
    for (ssize_t count; length > 0; bytes += count, length -= (size_t)count) {
        if (!await(program, POLLOUT))
            return false;
        count = send(program->stream, bytes, length, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (count < 0 && errno != EAGAIN) {
            await(program, 0);
            return false;
        }
        count = MAX(count, 0);
    }
    return true;
}

bool subprocess_read_line(struct subprocess *program, struct buffer *line, size_t most)
{
    char bytes[4 * KIB];
    buffer_clear(line);
    while (line->length < most && await(program, POLLIN)) {
        ssize_t count = recv(program->stream, bytes, sizeof bytes, MSG_PEEK);
        if (count <= 0) {
            await(program, 0);
            return false;
        }
        const char *end = memchr(bytes, '\n', (size_t)count);
        count = recv(program->stream, bytes, (size_t)(end ? end - bytes + 1 : count), 0);
        buffer_append(line, bytes, (size_t)MAX(count - (end != NULL), 0));
        if (end)
            return true;
    }
    return false;
}

bool subprocess_finish(struct subprocess *program, const char *input, struct buffer *output)
{
    subprocess_write(program, input, strlen(input));
    shutdown(program->stream, SHUT_WR);
    auto_buffer struct buffer line = { 0 };
    for (bool more = true; more && output->length < MAX_OUTPUT;) {
        more = subprocess_read_line(program, &line, MAX_OUTPUT);
        buffer_printf(output, "%s%s", buffer_text(&line), more ? "\n" : "");
    }
    int status = -1;
    for (uint64_t since = monotonic_ms(); !program->timed_out; usleep(1000)) {
        if (waitpid(program->pid, &status, WNOHANG) != 0) {
            program->pid = 0;
            break;
        }
        program->timed_out = timeout_ran_out(program->timeout, program->began_ms, since);
    }
    return status == 0;
}

int subprocess_run(json_t *words, struct timeout timeout, struct buffer *output, struct error *err)
{
    json_auto_t *owned = words;
    const char *name = json_string_value(json_array_get(owned, 0));
    auto_subprocess struct subprocess program;
    if (subprocess_start(&program, owned, timeout) < 0)
        return fail(err, ERR_UNAVAILABLE, "Cannot start %s: %m. Install it.", name);
    if (subprocess_finish(&program, "", output))
        return 0;
    if (program.timed_out)
        return fail(err, ERR_UNAVAILABLE, "%s has not answered for %.15g s.", name,
                    ms_to_seconds(timeout.ms));
    struct buffer *said = &program.complaint;
    while (said->length > 0 && said->data[said->length - 1] == '\n')
        buffer_truncate(said, said->length - 1);
    const char *last = strrchr(buffer_text(said), '\n');
    return fail(err, ERR_DENIED, "%s: %.600s", name, last ? last + 1 : buffer_text(said));
}

void subprocess_end(struct subprocess *program)
{
    if (program->pid > 0) {
        kill(-program->pid, SIGKILL);
        waitpid(program->pid, NULL, 0);
    }
    closep(&program->stream);
    closep(&program->errors);
    buffer_clear(&program->complaint);
    program->pid = 0;
}
