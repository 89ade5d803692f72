#include "backends/hosted/modal_bridge.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/memory.h"
#include "base/text.h"
#include "os/embedded.h"
#include "os/fd.h"
#include "os/subprocess.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct subprocess bridge = { .stream = -1, .errors = -1 };
static int socket_file = -1;
static char socket_file_path[32];

/* The socket file is unlinked at once, so it can be reached only through our O_PATH descriptor.
 * That descriptor keeps its number when the bridge restarts, so the path stays valid. */
static int listen_privately(const char *state_dir)
{
    char name[ID_SIZE];
    id_generate(name, ".");
    auto_fd int directory = open(state_dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    auto_fd int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s", directory, name);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) < 0)
        return -1;
    auto_fd int file = openat(directory, name, O_PATH | O_CLOEXEC);
    unlinkat(directory, name, 0);
    if (file < 0 || listen(listener, SOMAXCONN) < 0 ||
        (socket_file >= 0 && dup3(file, socket_file, O_CLOEXEC) < 0))
        return -1;
    if (socket_file < 0) {
        socket_file = take_fd(&file);
        snprintf(socket_file_path, sizeof socket_file_path, "/proc/self/fd/%d", socket_file);
    }
    return take_fd(&listener);
}

static int start(const struct backend_options *host, struct error *err)
{
    if (bridge.pid > 0)
        log_line("The bridge to Modal has ended. Is Node version 22? %s",
                 buffer_text(&bridge.stderr_text));
    subprocess_end(&bridge);
    auto_free char *directory = xasprintf("%s/modal", host->state_dir);
    json_auto_t *argv =
        json_pack("[sssso]", "node", "--no-warnings", "--eval",
                  embedded_get("modal_bridge.cjs")->data, json_string_nocheck(directory));
    auto_fd int listener = listen_privately(host->state_dir);
    if (listener >= 0 && subprocess_start_with(&bridge, argv, listener, (struct timeout){ 0 }) == 0)
        return 0;
    error_set(err, ERR_UNAVAILABLE, "Cannot start node for Modal's SDK: %m. Install Node 22.");
    subprocess_end(&bridge);
    return -1;
}

const char *modal_bridge_socket(const struct backend_options *host, struct error *err)
{
    pthread_mutex_lock(&lock);
    bool is_up = subprocess_is_running(&bridge) || start(host, err) == 0;
    pthread_mutex_unlock(&lock);
    return is_up ? socket_file_path : NULL;
}
