#include "guest/sudo/real_root.h"

#include <argz.h>
#include <err.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "base/memory.h"
#include "base/text.h"
#include "guest/core/loop.h"
#include "guest/proc/child.h"
#include "guest/proc/tag.h"
#include "guest/sudo/first_use.h"
#include "os/fd.h"
#include "wire/helper_control.h"
#include "wire/protocol.h"

#define DIRECTORY GUEST_RUNTIME "/" SUDO_FILES
#define MAX_SERVERS 64
#define MAX_STRINGS (16 * MIB)

/* The client sends a packet with each of these descriptors, after those of its stdio. The last two
 * are files of strings that end in a NUL. */
enum {
    PASSED_DIRECTORY = STDERR_FILENO + 1,
    PASSED_ARGUMENTS,
    PASSED_ENVIRONMENT,
    PASSED_COUNT,
};

static const struct sockaddr_un address = { AF_UNIX, DIRECTORY "/socket" };

static void fill_forwarded(sigset_t *set)
{
    static const int forwarded[] = { SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH };
    sigemptyset(set);
    for (size_t i = 0; i < ARRAY_LEN(forwarded); i++)
        sigaddset(set, forwarded[i]);
}

/* The guest agent */

static void on_server_exited(struct child_process *process, int wait_status)
{
}

static void on_client(struct watch *watch)
{
    static struct child_process servers[MAX_SERVERS];
    auto_fd int client = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC);
    struct child_process *server = servers;
    while (server < servers + MAX_SERVERS && server->pid != 0)
        server++;
    if (client < 0 || server == servers + MAX_SERVERS)
        return;
    server->exited = on_server_exited;
    child_start(server, &(struct child_spec){
                            .argv = (char *[]){ DIRECTORY "/agent", REAL_ROOT_SERVER, NULL },
                            .fds = { client, -1, -1, -1, -1 },
                            .tag = tag_idle(),
                            .as_root = true });
}

int real_root_listen(void)
{
    static struct watch clients = { .fd = -1, .ready = on_client };
    watch_close(&clients);
    unlink(address.sun_path);
    clients.fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (bind(clients.fd, (const struct sockaddr *)&address, sizeof address) < 0 ||
        listen(clients.fd, SOMAXCONN) < 0)
        return -1;
    watch_set(&clients, EPOLLIN);
    return 0;
}

/* The client */

bool real_root_is_available(void)
{
    return access(address.sun_path, F_OK) == 0;
}

static int store_strings(char **strings)
{
    auto_fd int file = memfd_create("sudo", MFD_CLOEXEC);
    for (; *strings; strings++)
        if (write_all(file, *strings, strlen(*strings) + 1) < 0)
            return -1;
    return lseek(file, 0, SEEK_SET) < 0 ? -1 : take_fd(&file);
}

static int send_request(int server, char **argv)
{
    auto_fd int directory = open("/proc/self/cwd", O_PATH | O_CLOEXEC);
    auto_fd int arguments = store_strings(argv), environment = store_strings(environ);
    int passed[PASSED_COUNT] = { STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO,
                                 directory,    arguments,     environment };
    json_auto_t *message = json_pack("{s:I, s:i}", "tag", (json_int_t)tag_of(0), "umask", umask(0));
    for (size_t i = 0; i < PASSED_COUNT; i++)
        if (helper_control_send(server, json_incref(message), passed[i]) < 0)
            return -1;
    return 0;
}

static _Noreturn void exit_like(int wait_status)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    if (WIFSIGNALED(wait_status))
        raise(WTERMSIG(wait_status));
    exit(WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 128 + WTERMSIG(wait_status));
}

void real_root_run(char **argv)
{
    sigset_t forwarded;
    fill_forwarded(&forwarded);
    sigprocmask(SIG_BLOCK, &forwarded, NULL);
    int server = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (connect(server, (const struct sockaddr *)&address, sizeof address) < 0 ||
        send_request(server, argv) < 0)
        err(1, "cannot ask the guest agent for a root process");

    struct pollfd ready[] = { { server, POLLIN, 0 }, { signalfd(-1, &forwarded, 0), POLLIN, 0 } };
    while (poll(ready, ARRAY_LEN(ready), -1) < 0 || !ready[0].revents) {
        struct signalfd_siginfo info;
        /* The guest agent signals every process of a job, so the command has that signal already.
         */
        if (ready[1].revents && read(ready[1].fd, &info, sizeof info) > 0 && info.ssi_pid != 1)
            send(server, &info.ssi_signo, sizeof info.ssi_signo, MSG_NOSIGNAL);
    }
    int wait_status;
    if (recv(server, &wait_status, sizeof wait_status, 0) != sizeof wait_status)
        errx(1, "the root process was killed, or more than %d are running", MAX_SERVERS);
    exit_like(wait_status);
}

/* The server */

static char **load_strings(int file, size_t *count)
{
    static struct buffer loaded[2], *next = loaded; /* the strings are in use until exec */
    struct buffer *text = next++;
    if (read_all(file, MAX_STRINGS, text) < 0)
        err(1, "cannot read the command");
    *count = argz_count(text->data, text->length);
    char **strings = xmalloc((*count + 1) * sizeof *strings);
    argz_extract(text->data, text->length, strings);
    return strings;
}

static void receive_request(int client, int passed[static PASSED_COUNT])
{
    for (size_t i = 0; i < PASSED_COUNT; i++) {
        passed[i] = -1;
        json_auto_t *message = helper_control_receive(client, &passed[i]);
        if (passed[i] < 0)
            _exit(1);
        tag_apply(0, json_get_count(message, "tag", 0));
        umask((mode_t)json_get_count(message, "umask", 022));
    }
}

/* A client that is killed takes its command with it. */
static _Noreturn void supervise(int client, pid_t command)
{
    struct pollfd ready[] = { { pidfd_open(command, 0), POLLIN, 0 }, { client, POLLIN, 0 } };
    while (poll(ready, ARRAY_LEN(ready), -1) < 0 || !ready[0].revents) {
        uint32_t number = SIGKILL;
        if (recv(client, &number, sizeof number, MSG_DONTWAIT) < 0 && errno == EAGAIN)
            continue;
        kill(-command, (int)number);
        if (number == SIGKILL)
            break;
    }
    int wait_status = 0;
    waitpid(command, &wait_status, 0);
    _exit(send(client, &wait_status, sizeof wait_status, MSG_NOSIGNAL) < 0);
}

void real_root_serve(int *argc, char ***argv)
{
    int passed[PASSED_COUNT];
    sigset_t forwarded, before;
    fill_forwarded(&forwarded);
    sigprocmask(SIG_BLOCK, &forwarded, &before);
    receive_request(STDIN_FILENO, passed);

    pid_t command = fork();
    if (command < 0)
        _exit(1);
    if (command > 0) {
        setpgid(command, command);
        for (size_t i = 0; i < PASSED_COUNT; i++)
            close(passed[i]);
        supervise(STDIN_FILENO, command);
    }
    setpgid(0, 0);
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        dup2(passed[fd], fd);
    if (fchdir(passed[PASSED_DIRECTORY]) < 0)
        err(1, "cannot enter the current directory");
    size_t count;
    environ = load_strings(passed[PASSED_ENVIRONMENT], &count);
    *argv = load_strings(passed[PASSED_ARGUMENTS], &count);
    *argc = (int)count;
    sigprocmask(SIG_SETMASK, &before, NULL);
}
