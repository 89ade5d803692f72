#include "policy/host_tool.h"

#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/memory.h"
#include "os/fd.h"

#define TIMEOUT_MS 20000
#define MAX_OUTPUT (4 * MIB)

struct host_tool host_tool_start(const char *const *argv)
{
    /* These settings stop the programs from downloading anything. They come first, to override the
     * environment. */
    static const char *const quiet[] = { "npm_config_update_notifier=false", "GOTOOLCHAIN=local",
                                         "RUSTUP_AUTO_INSTALL=0",
                                         "RUSTC_BOOTSTRAP=1" /* for `cargo config` */ };
    auto_buffer struct buffer env = { 0 };
    buffer_append(&env, quiet, sizeof quiet);
    char **each = environ;
    do
        buffer_append(&env, each, sizeof *each);
    while (*each++);

    struct host_tool tool = { argv[0], 0, memfd_create("answer", MFD_CLOEXEC),
                              monotonic_ms() + TIMEOUT_MS };
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, tool.output, STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDWR, 0);
    posix_spawn_file_actions_adddup2(&actions, STDIN_FILENO, STDERR_FILENO);
    /* The server's working directory may be an untrusted repository, with its own configuration
     * files. */
    posix_spawn_file_actions_addchdir_np(&actions, "/");
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
    if (posix_spawnp(&tool.pid, argv[0], &actions, &attributes, (char **)argv, (char **)env.data) !=
        0)
        tool.pid = 0;
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return tool;
}

bool host_tool_finish(struct host_tool *tool, struct buffer *stdout_text)
{
    auto_fd int output = take_fd(&tool->output);
    int status = -1;
    while (tool->pid && waitpid(tool->pid, &status, WNOHANG) == 0) {
        if (monotonic_ms() > tool->deadline_ms) {
            log_line("%s did not list its registries within %d s, so they are not allowed. Name "
                     "them with --allow-host.",
                     tool->program, TIMEOUT_MS / 1000);
            kill(-tool->pid, SIGKILL);
            waitpid(tool->pid, NULL, 0);
            return false;
        }
        usleep(2000);
    }
    return status == 0 && lseek(output, 0, SEEK_SET) == 0 &&
           read_all(output, MAX_OUTPUT, stdout_text) == 0;
}
