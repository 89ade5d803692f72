#include "os/subprocess.h"

#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

#define MAX_STDERR (4 * KIB)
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

static int spawn(pid_t *pid, char *const *argv, char *const *env, int stream, int errors, int extra)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, stream, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, stream, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, errors, STDERR_FILENO);
    if (extra >= 0)
        posix_spawn_file_actions_adddup2(&actions, extra, EXTRA_FD);
    posix_spawn_file_actions_addclosefrom_np(&actions, extra >= 0 ? EXTRA_FD + 1 : EXTRA_FD);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID); /* keep Ctrl-C for the server */
    int error = posix_spawnp(pid, argv[0], &actions, &attributes, argv, env);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    errno = error;
    return error ? -1 : 0;
}

static int start(struct subprocess *child, const json_t *args, char *const *env, int fd,
                 struct timeout timeout)
{
    int sockets[2] = { -1, -1 }, pipe_fds[2] = { -1, -1 };
    bool opened = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) == 0 &&
                  pipe2(pipe_fds, O_CLOEXEC | O_NONBLOCK) == 0;
    auto_fd int child_stream = sockets[1], child_errors = pipe_fds[1];
    *child = (struct subprocess){
        .stream = sockets[0], .errors = pipe_fds[0], .timeout = timeout, .began_ms = monotonic_ms()
    };

    auto_free const char **argv = xzalloc((json_array_size(args) + 1) * sizeof *argv);
    for (size_t i = 0; i < json_array_size(args); i++)
        argv[i] = json_string_value(json_array_get(args, i));
    return opened ? spawn(&child->pid, (char *const *)argv, env, child_stream, child_errors, fd)
                  : -1;
}

int subprocess_start_with(struct subprocess *child, const json_t *args, int fd,
                          struct timeout timeout)
{
    return start(child, args, environ, fd, timeout);
}

int subprocess_start_bare(struct subprocess *child, const json_t *args, int fd,
                          struct timeout timeout)
{
    char *env[3] = { NULL };
    size_t count = 0;
    for (char **each = environ; *each && count < ARRAY_LEN(env) - 1; each++)
        if (starts_with(*each, "PATH=") || starts_with(*each, "LD_LIBRARY_PATH="))
            env[count++] = *each;
    return start(child, args, env, fd, timeout);
}

int subprocess_start(struct subprocess *child, const json_t *args, struct timeout timeout)
{
    return subprocess_start_with(child, args, -1, timeout);
}

static void collect_stderr(struct subprocess *child)
{
    char bytes[MAX_STDERR];
    ssize_t count = read(child->errors, bytes, sizeof bytes);
    if (count == 0)
        closep(&child->errors);
    if (count > 0)
        buffer_append(&child->stderr_text, bytes,
                      MIN((size_t)count, MAX_STDERR - child->stderr_text.length));
}

bool subprocess_is_running(struct subprocess *child)
{
    collect_stderr(child);
    return child->errors >= 0;
}

/* Waits for `events` on the stream or, if `events` is 0, for the child to close its stderr. Returns
 * false on timeout. */
static bool await(struct subprocess *child, short events)
{
    for (uint64_t since = monotonic_ms();
         !timeout_expired(child->timeout, child->began_ms, since);) {
        struct pollfd fds[] = { { events ? child->stream : -1, events, 0 },
                                { child->errors, POLLIN, 0 } };
        if (!events && child->errors < 0)
            return true;
        poll(fds, ARRAY_LEN(fds), TIMEOUT_TICK_MS);
        if (fds[1].revents)
            collect_stderr(child);
        if (fds[0].revents)
            return true;
    }
    child->timed_out = true;
    return false;
}

bool subprocess_write(struct subprocess *child, const char *bytes, size_t length)
{
    for (ssize_t count; length > 0; bytes += count, length -= (size_t)count) {
        if (!await(child, POLLOUT))
            return false;
        count = send(child->stream, bytes, length, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (count < 0 && errno != EAGAIN) {
            await(child, 0);
            return false;
        }
        count = MAX(count, 0);
    }
    return true;
}

bool subprocess_read_line(struct subprocess *child, struct buffer *line, size_t limit)
{
    char bytes[4 * KIB];
    buffer_clear(line);
    while (line->length < limit && await(child, POLLIN)) {
        ssize_t count = recv(child->stream, bytes, sizeof bytes, MSG_PEEK);
        if (count <= 0) {
            await(child, 0);
            return false;
        }
        const char *end = memchr(bytes, '\n', (size_t)count);
        count = recv(child->stream, bytes, (size_t)(end ? end - bytes + 1 : count), 0);
        buffer_append(line, bytes, (size_t)MAX(count - (end != NULL), 0));
        if (end)
            return true;
    }
    return false;
}

bool subprocess_finish(struct subprocess *child, const char *input, struct buffer *output)
{
    subprocess_write(child, input, strlen(input));
    shutdown(child->stream, SHUT_WR);
    auto_buffer struct buffer line = { 0 };
    for (bool more = true; more && output->length < MAX_OUTPUT;) {
        more = subprocess_read_line(child, &line, MAX_OUTPUT);
        buffer_printf(output, "%s%s", buffer_text(&line), more ? "\n" : "");
    }
    int status = -1;
    for (uint64_t since = monotonic_ms(); !child->timed_out; usleep(1000)) {
        if (waitpid(child->pid, &status, WNOHANG) != 0) {
            child->pid = 0;
            break;
        }
        child->timed_out = timeout_expired(child->timeout, child->began_ms, since);
    }
    return status == 0;
}

int subprocess_run(json_t *args, struct timeout timeout, struct buffer *output, struct error *err)
{
    json_auto_t *owned = args;
    const char *name = json_string_value(json_array_get(owned, 0));
    auto_subprocess struct subprocess child;
    if (subprocess_start(&child, owned, timeout) < 0)
        return fail(err, ERR_UNAVAILABLE, "Cannot start %s: %m. Install it.", name);
    if (subprocess_finish(&child, "", output))
        return 0;
    if (child.timed_out)
        return fail(err, ERR_UNAVAILABLE, "%s has not answered for %.15g s.", name,
                    ms_to_seconds(timeout.ms));
    struct buffer *text = &child.stderr_text;
    while (text->length > 0 && text->data[text->length - 1] == '\n')
        buffer_truncate(text, text->length - 1);
    const char *last = strrchr(buffer_text(text), '\n');
    return fail(err, ERR_DENIED, "%s: %.600s", name, last ? last + 1 : buffer_text(text));
}

void subprocess_end(struct subprocess *child)
{
    if (child->pid > 0) {
        kill(-child->pid, SIGKILL);
        waitpid(child->pid, NULL, 0);
    }
    closep(&child->stream);
    closep(&child->errors);
    buffer_clear(&child->stderr_text);
    child->pid = 0;
}
