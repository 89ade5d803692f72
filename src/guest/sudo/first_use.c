#include "guest/sudo/first_use.h"

#include <stdio.h>

#include "base/memory.h"
#include "base/text.h"
#include "guest/core/config.h"
#include "guest/core/loop.h"
#include "guest/core/stream.h"
#include "guest/sudo/real_root.h"
#include "guest/sudo/user_account.h"
#include "os/embedded.h"
#include "os/fd.h"
#include "os/file_copy.h"

static void ask_server(void)
{
    stream_send_event(json_pack("{s:s}", "event", "system_wanted"));
}

static void (*preparation)(void) = ask_server;
static bool is_preparing;

void sudo_set_preparation(void (*prepare)(void))
{
    preparation = prepare;
}

static char *file_path(const char *name)
{
    return xasprintf("%s/" SUDO_FILES "/%s", guest.runtime, name);
}

static int copy_own_executable(void)
{
    auto_fd int own = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    auto_fd int copy = guest_create_file(guest.runtime, SUDO_FILES "/agent", 0755);
    return own < 0 || copy < 0 ? -1 : file_copy_contents(own, copy);
}

void sudo_on_prepared(const char *error)
{
    if (!is_preparing)
        return;
    is_preparing = false;
    if (guest.start_directory) /* an image's /etc was read-only until now */
        user_account_adopt();
    auto_free char *agent = file_path("agent"), *error_path = file_path("error");
    unlink(error_path);
    if (access(agent, X_OK) < 0 &&
        (copy_own_executable() < 0 || (guest.has_real_root && real_root_listen() < 0))) {
        unlink(agent);
        error = "sudo could not be set up. Free some space in /run, or restart the sandbox.";
    }
    const struct embedded *library = embedded_get(SUDO_FILES "/preload.so");
    auto_free char *library_path = file_path("preload.so");
    if (access(library_path, F_OK) < 0)
        guest_write_file(guest.runtime, library->name, library->data, library->length);
    if (error)
        guest_write_file(guest.runtime, SUDO_FILES "/error", error, strlen(error));
    guest_write_file(guest.runtime, SUDO_FILES "/ready", "", 0);
}

static void on_request(struct watch *watch)
{
    char ignored[256];
    if (read(watch->fd, ignored, sizeof ignored) <= 0 || is_preparing)
        return;
    is_preparing = true;
    preparation();
}

static void install_wrappers(void)
{
    static const char *const aliases[] = { "apt", "apt-get", "dpkg", "runuser", "service", "su" };
    const struct embedded *script = embedded_get("sudo/wrapper.sh");
    auto_free char *path = xasprintf("%s/" SUDO_WRAPPERS, guest.runtime);
    auto_fd int wrapper = guest_create_file(path, "sudo", 0755);
    auto_fd int directory = open(path, O_PATH | O_CLOEXEC);
    if (wrapper < 0 || write_all(wrapper, script->data, script->length) < 0)
        return;
    for (size_t i = 0; i < ARRAY_LEN(aliases); i++) {
        auto_free char *program = guest_find_program(aliases[i]);
        if (program && symlinkat("sudo", directory, aliases[i]) < 0)
            return;
    }
}

/* A failure is not fatal, since the wrapper reports a missing FIFO. */
void sudo_start(void)
{
    static struct watch requests = { .fd = -1, .ready = on_request };
    if (requests.fd >= 0)
        return;
    install_wrappers();
    auto_free char *directory = file_path(""), *fifo = file_path("request");
    mkdir(directory, 0755);
    /* Opened for writing too, so that it never reports the end of its input. */
    if (mkfifo(fifo, 0600) == 0 && (requests.fd = open(fifo, O_RDWR | O_NONBLOCK | O_CLOEXEC)) >= 0)
        watch_set(&requests, EPOLLIN);
}
