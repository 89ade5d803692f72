/* Detaches the recorded descriptors in a sleeping copy, and rebuilds them when it is woken.
 * descriptors_record.c describes what becomes of each kind. */
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/timerfd.h>
#include <sys/un.h>
#include <unistd.h>

#include "guest/drivers/python/native/descriptor_table.h"
#include "guest/drivers/python/native/image_format.h"

#define PORT_TIMEOUT_MS 1000

/* Detaching */

/* Moves `fd`, which may be a negative error number, to the entry's number. */
static bool replace(const struct descriptor *entry, long fd)
{
    bool is_done = fd >= 0 && sys(dup3, fd, entry->fd, entry->is_inheritable ? 0 : O_CLOEXEC) >= 0;
    sys(close, fd);
    return is_done;
}

/* Probes for a lock, for gVisor, whose fdinfo lists none. Call this only in the copy: in the
 * original, the close would release POSIX locks. */
static bool probe_for_lock(int fd)
{
    long other = sys(openat, AT_FDCWD, link_of(fd).text, O_RDONLY);
    struct flock lock = { .l_type = F_WRLCK };
    bool refuses = other >= 0 && (sys(flock, other, LOCK_EX | LOCK_NB) < 0 ||
                                  sys(fcntl, other, F_GETLK, &lock) < 0 || lock.l_type != F_UNLCK);
    sys(close, other);
    return refuses;
}

bool descriptors_detach(void)
{
    for (struct descriptor *entry = table->entries; entry < table_end(); entry++) {
        bool is_file = entry->kind == KIND_FILE;
        if (is_file && !entry->file.is_lock_known)
            entry->report.is_locked = probe_for_lock(entry->fd);
        struct short_text link = link_of(entry->fd);
        if (!replace(entry, sys(openat, AT_FDCWD, is_file ? link.text : "/", O_PATH)))
            return false;
    }
    return true;
}

bool descriptors_reattach(void)
{
    for (struct descriptor *entry = table->entries; entry < table_end(); entry++) {
        long fd = -1;
        if (entry->kind == KIND_FILE) {
            fd = sys(openat, AT_FDCWD, entry->saved, O_PATH);
            entry->file.is_missing = fd < 0;
        }
        if (fd < 0)
            fd = sys(openat, AT_FDCWD, "/", O_PATH);
        if (fd != entry->fd && !replace(entry, fd))
            return false;
        sys(fcntl, entry->fd, F_SETFD, entry->is_inheritable ? 0 : FD_CLOEXEC);
    }
    return true;
}

/* Rebuilding */

static bool has_changed(const struct descriptor *entry)
{
    struct stat now = { 0 };
    const struct stat *then = &entry->status;
    sys(fstat, entry->fd, &now);
    return now.st_size != then->st_size || now.st_mtim.tv_sec != then->st_mtim.tv_sec ||
           now.st_mtim.tv_nsec != then->st_mtim.tv_nsec;
}

static bool would_overwrite(const struct descriptor *entry)
{
    bool writes = (entry->flags & O_ACCMODE) != O_RDONLY && !(entry->flags & O_APPEND);
    return writes && S_ISREG(entry->status.st_mode) && has_changed(entry);
}

/* A copy has kept its file, but an image has only the path, where another file may be by now. */
static bool would_read_other_file(const struct descriptor *entry, int flags)
{
    if (!table->is_for_image || !is_reader(entry))
        return false;
    if (has_changed(entry))
        return true;
    long fd = sys(openat, AT_FDCWD, link_of(entry->fd).text, flags);
    uint64_t sample = image_sample(fd, 0, (uint64_t)entry->status.st_size);
    sys(close, fd);
    return sample != entry->file.sample;
}

static void reopen_file(struct descriptor *entry, const char *const *replaced)
{
    for (; *replaced; replaced++)
        if (has_prefix(entry->saved, *replaced))
            replace(entry, sys(openat, AT_FDCWD, entry->saved, O_PATH));

    int flags = entry->flags & ~(O_NOFOLLOW | O_TMPFILE);
    if (entry->report.is_locked || entry->file.is_missing || would_overwrite(entry) ||
        would_read_other_file(entry, flags) ||
        !replace(entry, sys(openat, AT_FDCWD, link_of(entry->fd).text, flags)))
        entry->report.loss =
            flags & O_PATH ? LOSS_NONE : LOSS_FILE; /* inert since an earlier loss */
    else if (entry->file.offset > 0)
        sys(lseek, entry->fd, entry->file.offset, SEEK_SET);
}

static bool install(const struct descriptor *entry, long fd)
{
    sys(fcntl, fd, F_SETFL, entry->flags);
    return replace(entry, fd);
}

static bool refill(const struct descriptor *entry, int other_end)
{
    return entry->saved_length == 0 ||
           sys(write, other_end, entry->saved, entry->saved_length) == (long)entry->saved_length;
}

static bool rebuild_pair(const struct descriptor *entry)
{
    const struct descriptor *other = entry->other;
    if ((entry->flags & O_ACCMODE) == O_WRONLY || (entry->kind != KIND_PIPE && other < entry))
        return true; /* it is made with its other end */

    int ends[2] = { -1, -1 };
    if (entry->kind == KIND_PIPE) {
        sys(pipe2, ends, O_NONBLOCK);
        sys(fcntl, ends[0], F_SETPIPE_SZ, entry->pipe_size);
    } else {
        sys(socketpair, AF_UNIX, entry->socket.type | SOCK_NONBLOCK, 0, ends);
    }
    return refill(entry, ends[1]) && refill(other, ends[0]) && install(entry, ends[0]) &&
           install(other, ends[1]);
}

/* A socket that is closed with unread data resets its peer. */
static long make_reset_socket(void)
{
    int ends[2] = { -1, -1 };
    sys(socketpair, AF_UNIX, SOCK_STREAM, 0, ends);
    sys(write, ends[0], "", 1);
    sys(close, ends[1]);
    return ends[0];
}

/* The original's socket file is still there, and would make bind fail. */
static void remove_socket_file(const struct address *name)
{
    const struct sockaddr_un *address = (const void *)&name->bytes;
    struct stat status = { 0 };
    if (address->sun_family == AF_UNIX && *address->sun_path == '/' &&
        sys(newfstatat, AT_FDCWD, address->sun_path, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        S_ISSOCK(status.st_mode))
        sys(unlinkat, AT_FDCWD, address->sun_path, 0);
}

static bool rebuild_listener(struct descriptor *entry, int64_t deadline)
{
    const struct address *name = &entry->socket.name;
    long fd = sys(socket, name->bytes.ss_family, entry->socket.type, 0);
    for (size_t i = 0; i < LISTENER_OPTION_COUNT; i++)
        sys(setsockopt, fd, listener_options[i].level, listener_options[i].name,
            &entry->socket.options[i], sizeof(int));
    remove_socket_file(name);

    long result; /* at a snapshot's restore, the original may still be exiting */
    while ((result = sys(bind, fd, &name->bytes, name->length)) == -EADDRINUSE &&
           now_ms() < deadline)
        sleep_ms(10);
    if (result < 0) {
        /* A server's loop would spin on a failing socket, so give it one that no client reaches. */
        entry->report.loss = LOSS_LISTENER;
        sys(close, fd);
        autobind(fd = sys(socket, AF_UNIX, SOCK_STREAM, 0));
    }
    return sys(listen, fd, SOMAXCONN) == 0 && install(entry, fd);
}

static uint64_t info_field(const struct descriptor *entry, const char *label, unsigned base)
{
    const char *cursor = entry->saved;
    uint64_t value = 0;
    parse_field(&cursor, label, base, &value);
    return value;
}

static bool rebuild_eventfd(const struct descriptor *entry)
{
    uint64_t count = info_field(entry, "eventfd-count:", 16);
    long fd = sys(eventfd2, 0, info_field(entry, "eventfd-semaphore:", 10) ? EFD_SEMAPHORE : 0);
    return sys(write, fd, &count, sizeof count) > 0 && install(entry, fd);
}

static bool rebuild_timerfd(const struct descriptor *entry)
{
    struct itimerspec timer = entry->timer;
    if (info_field(entry, "ticks:", 10) > 0) /* it had expired, and was not read yet */
        timer.it_value = (struct timespec){ .tv_nsec = 1 };
    long fd = sys(timerfd_create, info_field(entry, "clockid:", 10), 0);
    return sys(timerfd_settime, fd, 0, &timer) == 0 && install(entry, fd);
}

static bool rebuild_one(struct descriptor *entry, const char *const *replaced, int64_t deadline)
{
    switch (entry->kind) {
    case KIND_FILE:
        reopen_file(entry, replaced);
        return true;
    case KIND_PIPE:
    case KIND_SOCKET_PAIR:
        return rebuild_pair(entry);
    case KIND_LISTENER:
        return rebuild_listener(entry, deadline);
    case KIND_EPOLL:
        return install(entry, sys(epoll_create1, 0));
    case KIND_EVENTFD:
        return rebuild_eventfd(entry);
    case KIND_TIMERFD:
        return rebuild_timerfd(entry);
    case KIND_LOST:
        return install(entry, make_reset_socket());
    case KIND_OUTPUT:
        return replace(entry, sys(dup, entry->output));
    case KIND_DUPLICATE:
        break;
    }
    return true;
}

/* A target that was closed but still registered cannot be added, which is harmless. */
static void add_epoll_targets(const struct descriptor *entry)
{
    const char *cursor = entry->saved;
    uint64_t target = 0, events = 0, data = 0;
    while (parse_field(&cursor, "tfd:", 10, &target) &&
           parse_field(&cursor, "events:", 16, &events) &&
           parse_field(&cursor, "data:", 16, &data)) {
        struct epoll_event event = { .events = (uint32_t)events, .data.u64 = data };
        sys(epoll_ctl, entry->fd, EPOLL_CTL_ADD, target, &event);
    }
}

bool descriptors_rebuild(const char *const *replaced)
{
    int64_t deadline = now_ms() + PORT_TIMEOUT_MS;
    for (struct descriptor *entry = table->entries; entry < table_end(); entry++)
        if (!rebuild_one(entry, replaced, deadline))
            return false;
    for (struct descriptor *entry = table->entries; entry < table_end(); entry++)
        if (entry->kind == KIND_DUPLICATE && !replace(entry, sys(dup, entry->other->fd)))
            return false;
    for (struct descriptor *entry = table->entries; entry < table_end(); entry++)
        if (entry->kind == KIND_EPOLL)
            add_epoll_targets(entry);
    return true;
}

const struct descriptor_report *descriptors_report(long index)
{
    return table && (size_t)index < table->count ? &table->entries[index].report : NULL;
}
