#include "store/control_socket.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/memory.h"
#include "os/fd.h"

#define BACKLOG 128

/* The state directory's own path may be too long for an address. */
static struct sockaddr_un address_of(const struct store *store, uint64_t server, const char *suffix)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    snprintf(address.sun_path, sizeof address.sun_path,
             "/proc/self/fd/%d/" STORE_SERVERS "/%" PRIx64 "%s", store->root, server, suffix);
    return address;
}

/* It gets its name only once it listens, so that a sweep never takes it for a dead one. */
int control_socket_listen(struct store *store)
{
    uint64_t server = 0;
    (void)!getrandom(&server, sizeof server, 0);
    server = server >> 2 | 1; /* a lock's length is positive, and 0 would mean the whole file */
    struct sockaddr_un draft = address_of(store, server, ".new");
    auto_fd int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || fchmod(fd, 0600) < 0 || bind(fd, (struct sockaddr *)&draft, sizeof draft) < 0 ||
        listen(fd, BACKLOG) < 0 ||
        rename(draft.sun_path, address_of(store, server, ".sock").sun_path) < 0)
        return -1;
    store->server = server;
    return take_fd(&fd);
}

static int connect_to(const struct store *store, uint64_t server, int flags)
{
    struct sockaddr_un address = address_of(store, server, ".sock");
    auto_fd int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | flags, 0);
    return fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) < 0 ? -1
                                                                                  : take_fd(&fd);
}

int control_socket_connect(const struct store *store, uint64_t server)
{
    return connect_to(store, server, 0);
}

void control_socket_remove(const struct store *store)
{
    unlink(address_of(store, store->server, ".sock").sun_path);
}

void control_socket_sweep(const struct store *store)
{
    auto_dir DIR *listing = open_listing(store->root, STORE_SERVERS);
    for (struct dirent *entry; listing && (entry = next_entry(listing));) {
        uint64_t server = strtoull(entry->d_name, NULL, 16);
        if (server == store->server)
            continue;
        auto_fd int fd = connect_to(store, server, SOCK_NONBLOCK);
        if (fd < 0 && errno == ECONNREFUSED)
            unlinkat(dirfd(listing), entry->d_name, 0);
    }
}
