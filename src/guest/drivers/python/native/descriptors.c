/*
 * A sleeping copy must hold nothing open (see _sandpit/descriptors.py, which does this job for an
 * interpreter without threads, by the same rules for files). Revived threads use their descriptors
 * at once, before any Python can run, so here they are rebuilt first:
 *
 *   - files are opened again, unless they were locked or a write would damage them;
 *   - epolls, eventfds, timerfds and listening sockets are made anew;
 *   - so are pipes and socket pairs with both ends in this process, with their unread data;
 *   - anything else becomes a socket whose peer has reset it. A thread that is waiting for it then
 *     wakes up with an error that it knows how to handle.
 *
 * The original and the copy share the state behind a descriptor, so it is recorded while the
 * threads are parked, into memory that the copy inherits.
 */
#include "guest/drivers/python/native/descriptors.h"

#include <fcntl.h>
#include <limits.h>
#include <netinet/in.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/timerfd.h>
#include <sys/un.h>
#include <unistd.h>

#include "guest/drivers/python/native/system.h"

#define MAX_DESCRIPTORS 16384
#define MAX_SAVED_BYTES (16 << 20)
#define MAX_INFO_BYTES (2 << 20)
#define PORT_TIMEOUT_MS 1000

/* Major device numbers. */
#define MEMORY_DEVICES 1
#define TERMINAL_DEVICES 5
#define FIRST_PTY_DEVICES 136
#define LAST_PTY_DEVICES 143

enum kind {
    KIND_LOST,
    KIND_FILE,
    KIND_DUPLICATE,
    KIND_PIPE,
    KIND_SOCKET_PAIR,
    KIND_LISTENER,
    KIND_EPOLL,
    KIND_EVENTFD,
    KIND_TIMERFD,
};

struct address {
    struct sockaddr_storage bytes;
    socklen_t length;
};

static const struct {
    int level, name;
} listener_options[] = {
    { SOL_SOCKET, SO_REUSEADDR },
    { SOL_SOCKET, SO_REUSEPORT },
    { IPPROTO_IPV6, IPV6_V6ONLY },
};
#define LISTENER_OPTION_COUNT (sizeof listener_options / sizeof *listener_options)

struct descriptor {
    struct descriptor_report report;
    enum kind kind;
    int fd, flags;
    bool is_inheritable;
    struct stat status;
    struct descriptor *other; /* the other end, or what this is a duplicate of */
    const char *saved;        /* a path, unread data, or the text of fdinfo */
    size_t saved_length;
    union {
        struct {
            long offset;
            bool is_lock_known;
        } file;
        struct {
            int type;
            struct address name, peer;
            int options[LISTENER_OPTION_COUNT];
        } socket;
        long pipe_size;
        struct itimerspec timer;
    };
};

/* Only the pages that are used take up memory. */
static struct table {
    size_t count, used;
    struct descriptor entries[MAX_DESCRIPTORS];
    char saved[MAX_SAVED_BYTES];
    char info[MAX_INFO_BYTES];
} * table;

static struct descriptor *table_end(void)
{
    return table->entries + table->count;
}

static struct short_text link_of(int fd)
{
    return text_with_number("/proc/self/fd/", fd, "");
}

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool is_same_inode(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static int socket_option(int fd, int level, int name)
{
    int value = 0;
    socklen_t length = sizeof value;
    sys(getsockopt, fd, level, name, &value, &length);
    return value;
}

static void lose(struct descriptor *entry, enum descriptor_loss loss)
{
    entry->kind = KIND_LOST;
    entry->report.loss = loss;
}

/* Recording */

/* Returns room for `length` bytes and a NUL, or NULL. */
static char *reserve(struct descriptor *entry, size_t length)
{
    if (length >= MAX_SAVED_BYTES - table->used)
        return NULL;
    char *room = table->saved + table->used;
    table->used += length + 1;
    entry->saved = room;
    entry->saved_length = length;
    return room;
}

static int save_text(struct descriptor *entry, const char *text)
{
    char *room = reserve(entry, strlen(text));
    if (!room)
        return -ENOBUFS;
    stpcpy(room, text);
    return 0;
}

static bool read_info(long fd)
{
    return read_text(text_with_number("/proc/self/fdinfo/", fd, "").text, table->info,
                     sizeof table->info);
}

static int job_store_file(struct descriptor *entry, const char *path)
{
    if (!read_info(entry->fd))
        return -EIO;
    entry->kind = KIND_FILE;
    entry->report.is_file = true;
    entry->file.offset = sys(lseek, entry->fd, 0, SEEK_CUR);
    entry->report.is_locked = strstr(table->info, "\nlock:") != NULL;
    entry->file.is_lock_known = starts_with(table->info, "pos:");
    return save_text(entry, path);
}

/* Epolls and eventfds all have one inode, but only duplicates share their flags. */
static bool shares_flags(const struct descriptor *a, const struct descriptor *b)
{
    sys(fcntl, a->fd, F_SETFL, a->flags ^ O_APPEND);
    bool has_changed = sys(fcntl, b->fd, F_GETFL) != b->flags;
    sys(fcntl, a->fd, F_SETFL, a->flags);
    return has_changed;
}

static struct descriptor *find_duplicated(const struct descriptor *entry)
{
    for (struct descriptor *earlier = table->entries; earlier < entry; earlier++)
        if (earlier->kind != KIND_DUPLICATE && is_same_inode(&earlier->status, &entry->status) &&
            (earlier->flags & O_ACCMODE) == (entry->flags & O_ACCMODE) &&
            (S_ISFIFO(entry->status.st_mode) || shares_flags(entry, earlier)))
            return earlier;
    return NULL;
}

static bool get_address(int fd, long call, struct address *address)
{
    address->length = sizeof address->bytes;
    return cpu_syscall(call, fd, (long)&address->bytes, (long)&address->length, 0, 0, 0) == 0;
}

static bool is_unnamed(const struct address *address)
{
    return address->length <= sizeof(sa_family_t);
}

/* Asks the kernel to pick an abstract name for a Unix socket. */
static long autobind(long fd)
{
    sa_family_t family = AF_UNIX;
    return sys(bind, fd, &family, sizeof family);
}

static void job_store_socket(struct descriptor *entry)
{
    int fd = entry->fd;
    struct ucred peer = { 0 };
    socklen_t length = sizeof peer;
    entry->socket.type = socket_option(fd, SOL_SOCKET, SO_TYPE);
    if (socket_option(fd, SOL_SOCKET, SO_ACCEPTCONN)) {
        entry->kind = KIND_LISTENER;
        for (size_t i = 0; i < LISTENER_OPTION_COUNT; i++)
            entry->socket.options[i] =
                socket_option(fd, listener_options[i].level, listener_options[i].name);
    } else if (socket_option(fd, SOL_SOCKET, SO_DOMAIN) == AF_UNIX &&
               sys(getsockopt, fd, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
               peer.pid == sys(getpid)) {
        entry->kind = KIND_SOCKET_PAIR;
        autobind(fd); /* so that its other end can be found by getpeername */
    } else {
        lose(entry, LOSS_CONNECTION);
    }
    get_address(fd, SYS_getsockname, &entry->socket.name);
}

/* gVisor does not, which makes every epoll look empty. */
static bool kernel_lists_epoll_targets(void)
{
    long epoll = sys(epoll_create1, 0), target = sys(eventfd2, 0, 0);
    struct epoll_event event = { 0 };
    sys(epoll_ctl, epoll, EPOLL_CTL_ADD, target, &event);
    bool lists = read_info(epoll) && strstr(table->info, "tfd:");
    sys(close, epoll);
    sys(close, target);
    return lists;
}

static int job_store_from_info(struct descriptor *entry, enum kind kind, const char *label)
{
    entry->kind = kind;
    if (!read_info(entry->fd) || save_text(entry, table->info) < 0)
        return -EIO;
    return strstr(entry->saved, label) || (kind == KIND_EPOLL && kernel_lists_epoll_targets())
               ? 0
               : -ENOTSUP;
}

static bool is_zero(struct timespec time)
{
    return time.tv_sec == 0 && time.tv_nsec == 0;
}

/* A timer that is due, but whose interrupt has not run yet, looks as if it were disarmed. */
static int job_store_timerfd(struct descriptor *entry)
{
    struct itimerspec *timer = &entry->timer;
    sys(timerfd_gettime, entry->fd, timer);
    if (is_zero(timer->it_value) && is_zero(timer->it_interval))
        sleep_ms(1); /* after which fdinfo counts its tick */
    else if (is_zero(timer->it_value))
        timer->it_value.tv_nsec = 1;
    return job_store_from_info(entry, KIND_TIMERFD, "clockid:");
}

static unsigned major_of(const struct stat *status)
{
    return (status->st_rdev >> 8) & 0xfff;
}

static bool is_terminal(const struct stat *status)
{
    unsigned major = major_of(status);
    return major == TERMINAL_DEVICES || (major >= FIRST_PTY_DEVICES && major <= LAST_PTY_DEVICES);
}

static int job_store_by_kind(struct descriptor *entry, const char *link)
{
    mode_t mode = entry->status.st_mode;
    bool is_anonymous = starts_with(link, "anon_inode:");
    if (!is_anonymous && (S_ISREG(mode) || S_ISDIR(mode) ||
                          (S_ISCHR(mode) && major_of(&entry->status) == MEMORY_DEVICES)))
        return job_store_file(entry, link);
    /* The state of a device such as a GPU, or of an io_uring, stays with the original. */
    if ((S_ISCHR(mode) && !is_terminal(&entry->status)) || strstr(link, ":[io_uring]"))
        return -ENOTSUP;

    if ((entry->other = find_duplicated(entry))) {
        entry->kind = KIND_DUPLICATE;
    } else if (starts_with(link, "pipe:")) {
        entry->kind = KIND_PIPE;
    } else if (S_ISSOCK(mode)) {
        job_store_socket(entry);
    } else if (strcmp(link, "anon_inode:[eventpoll]") == 0) {
        return job_store_from_info(entry, KIND_EPOLL, "tfd:");
    } else if (strcmp(link, "anon_inode:[eventfd]") == 0) {
        return job_store_from_info(entry, KIND_EVENTFD, "eventfd-count:");
    } else if (strcmp(link, "anon_inode:[timerfd]") == 0) {
        return job_store_timerfd(entry);
    } else {
        lose(entry, is_anonymous ? LOSS_OTHER : LOSS_CONNECTION);
    }
    return 0;
}

static bool is_kept(int fd, const struct stat *status, const struct kept_descriptors *kept)
{
    for (size_t i = 0; i < 2; i++) {
        struct stat output = { 0 };
        if (sys(fstat, kept->outputs[i], &output) == 0 && is_same_inode(status, &output))
            return true;
    }
    return fd >= kept->first && fd <= kept->last;
}

static int job_store_one(int fd, int directory, void *kept)
{
    struct stat status = { 0 };
    if (fd == directory || sys(fstat, fd, &status) < 0 || is_kept(fd, &status, kept))
        return 0;
    if (table->count == MAX_DESCRIPTORS)
        return -ENOBUFS;

    struct descriptor *entry = &table->entries[table->count++];
    entry->fd = fd;
    entry->status = status;
    entry->flags = (int)sys(fcntl, fd, F_GETFL);
    entry->is_inheritable = sys(fcntl, fd, F_GETFD) == 0;
    entry->report = (struct descriptor_report){
        .fd = fd, .flags = entry->flags, .size = status.st_size, .inode = (int64_t)status.st_ino
    };

    char link[PATH_MAX + 1] = "";
    long length = sys(readlinkat, AT_FDCWD, link_of(fd).text, link, PATH_MAX);
    return length < 0 ? (int)length : job_store_by_kind(entry, link);
}

static bool is_paired(const struct descriptor *entry)
{
    return entry->kind == KIND_PIPE || entry->kind == KIND_SOCKET_PAIR;
}

static bool are_ends(const struct descriptor *a, const struct descriptor *b)
{
    if (a->kind == KIND_PIPE)
        return is_same_inode(&a->status, &b->status);
    const struct address *peer = &a->socket.peer, *name = &b->socket.name;
    if (is_unnamed(peer) && is_unnamed(name)) /* gVisor binds no connected socket */
        return a->status.st_ino + 1 == b->status.st_ino;
    return peer->length == name->length && memcmp(&peer->bytes, &name->bytes, peer->length) == 0;
}

static void find_other_end(struct descriptor *entry)
{
    if (entry->kind == KIND_SOCKET_PAIR &&
        !get_address(entry->fd, SYS_getpeername, &entry->socket.peer))
        return;
    for (struct descriptor *each = table->entries; each < table_end(); each++) {
        if (each != entry && each->kind == entry->kind && !each->other && are_ends(entry, each)) {
            entry->other = each;
            each->other = entry;
            return;
        }
    }
}

static long peek_pipe(int fd, long pipe_size, char *room, int length)
{
    int ends[2] = { -1, -1 };
    sys(pipe2, ends, O_NONBLOCK);
    sys(fcntl, ends[1], F_SETPIPE_SZ, pipe_size);
    sys(tee, fd, ends[1], length, SPLICE_F_NONBLOCK);
    long count = sys(read, ends[0], room, length);
    sys(close, ends[0]);
    sys(close, ends[1]);
    return count;
}

/* Copies the unread data without consuming it. Only the first of several datagrams is visible. */
static bool save_unread(struct descriptor *entry)
{
    bool is_pipe = entry->kind == KIND_PIPE;
    if (is_pipe)
        entry->pipe_size = sys(fcntl, entry->fd, F_GETPIPE_SZ);
    int length = 0;
    sys(ioctl, entry->fd, FIONREAD, &length);
    if (length == 0 || (entry->flags & O_ACCMODE) == O_WRONLY)
        return true;
    char *room = reserve(entry, (size_t)length);
    if (room && is_pipe)
        return peek_pipe(entry->fd, entry->pipe_size, room, length) == length;
    return room && entry->socket.type == SOCK_STREAM &&
           sys(recvfrom, entry->fd, room, length, MSG_PEEK | MSG_DONTWAIT) == length;
}

static void lose_pair(struct descriptor *entry)
{
    lose(entry, LOSS_CONNECTION);
    if (entry->other)
        lose(entry->other, LOSS_CONNECTION);
}

/* Such as one that an earlier takeover lost, which is not to be reported again. */
static bool is_disconnected(const struct descriptor *entry)
{
    struct pollfd request = { .fd = entry->fd };
    struct timespec no_wait = { 0 };
    int unread = 0;
    sys(ppoll, &request, 1, &no_wait);
    sys(ioctl, entry->fd, FIONREAD, &unread);
    return entry->kind == KIND_SOCKET_PAIR && request.revents & POLLHUP && unread == 0;
}

/* A non-blocking pair is taken for an event loop's way to wake itself, which forked children
 * inherit but do not use. */
static bool may_be_shared(const struct descriptor *entry)
{
    return is_paired(entry) && !((entry->flags | entry->other->flags) & O_NONBLOCK);
}

static int check_descriptor_of_other(int fd, int directory, void *unused)
{
    char link[64] = "";
    sys(readlinkat, directory, text_with_number("", fd, "").text, link, sizeof link - 1);
    const char *cursor = link;
    uint64_t inode = 0;
    enum kind kind = starts_with(link, "pipe:") ? KIND_PIPE : KIND_SOCKET_PAIR;
    if (!parse_field(&cursor, kind == KIND_PIPE ? "pipe:[" : "socket:[", 10, &inode))
        return 0;
    for (struct descriptor *entry = table->entries; entry < table_end(); entry++)
        if (entry->kind == kind && entry->status.st_ino == inode && may_be_shared(entry))
            lose_pair(entry);
    return 0;
}

static int check_process(int pid, int directory, void *own_pid)
{
    if (pid != *(long *)own_pid)
        for_each_number(text_with_number("/proc/", pid, "/fd").text, check_descriptor_of_other,
                        NULL);
    return 0;
}

/* A read from the rebuilt pipe would wait for ever for what that process writes to the old one. */
static void lose_shared_pairs(void)
{
    long own_pid = sys(getpid);
    for (struct descriptor *entry = table->entries; entry < table_end(); entry++) {
        if (may_be_shared(entry)) {
            for_each_number("/proc", check_process, &own_pid);
            return;
        }
    }
}

int descriptors_record(const struct kept_descriptors *kept)
{
    long address = sys(mmap, NULL, sizeof *table, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
    if (address < 0)
        return (int)address;
    table = to_pointer((uintptr_t)address);
    sys(madvise, table, sizeof *table, MADV_NOHUGEPAGE);
    int result = for_each_number("/proc/self/fd", job_store_one, (void *)kept);
    if (result < 0)
        return result;

    for (struct descriptor *entry = table->entries; entry < table_end(); entry++)
        if (is_paired(entry) && !entry->other)
            find_other_end(entry);
    for (struct descriptor *entry = table->entries; entry < table_end(); entry++) {
        if (!entry->other && is_disconnected(entry))
            lose(entry, LOSS_NONE);
        else if (is_paired(entry) && !(entry->other && save_unread(entry)))
            lose_pair(entry);
    }
    lose_shared_pairs();
    return 0;
}

void descriptors_forget(void)
{
    if (table)
        sys(munmap, table, sizeof *table);
    table = NULL;
}

/* Shedding */

/* Moves `fd`, which may be a negative error number, to the entry's number. */
static bool replace(const struct descriptor *entry, long fd)
{
    bool is_done = fd >= 0 && sys(dup3, fd, entry->fd, entry->is_inheritable ? 0 : O_CLOEXEC) >= 0;
    sys(close, fd);
    return is_done;
}

/* For gVisor, which lists no locks. In the original, the close would release them. */
static bool refuses_a_lock(int fd)
{
    long other = sys(openat, AT_FDCWD, link_of(fd).text, O_RDONLY);
    struct flock lock = { .l_type = F_WRLCK };
    bool refuses = other >= 0 && (sys(flock, other, LOCK_EX | LOCK_NB) < 0 ||
                                  sys(fcntl, other, F_GETLK, &lock) < 0 || lock.l_type != F_UNLCK);
    sys(close, other);
    return refuses;
}

bool descriptors_shed(void)
{
    for (struct descriptor *entry = table->entries; entry < table_end(); entry++) {
        bool is_file = entry->kind == KIND_FILE;
        if (is_file && !entry->file.is_lock_known)
            entry->report.is_locked = refuses_a_lock(entry->fd);
        struct short_text link = link_of(entry->fd);
        if (!replace(entry, sys(openat, AT_FDCWD, is_file ? link.text : "/", O_PATH)))
            return false;
    }
    return true;
}

/* Rebuilding */

static bool would_overwrite(const struct descriptor *entry)
{
    struct stat now = { 0 };
    const struct stat *then = &entry->status;
    sys(fstat, entry->fd, &now);
    bool writes = (entry->flags & O_ACCMODE) != O_RDONLY && !(entry->flags & O_APPEND);
    bool has_changed = now.st_size != then->st_size || now.st_mtim.tv_sec != then->st_mtim.tv_sec ||
                       now.st_mtim.tv_nsec != then->st_mtim.tv_nsec;
    return writes && has_changed && S_ISREG(now.st_mode);
}

static void reopen_file(struct descriptor *entry, const char *const *replaced)
{
    for (; *replaced; replaced++)
        if (starts_with(entry->saved, *replaced))
            replace(entry, sys(openat, AT_FDCWD, entry->saved, O_PATH));

    int flags = entry->flags & ~(O_NOFOLLOW | O_TMPFILE);
    if (entry->report.is_locked || would_overwrite(entry) ||
        !replace(entry, sys(openat, AT_FDCWD, link_of(entry->fd).text, flags)))
        entry->report.loss = LOSS_FILE;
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
        /* A server's loop would spin on a socket that fails, so it gets one without clients. */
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
    case KIND_DUPLICATE:
        break;
    }
    return true;
}

/* A target that had been closed but was still registered cannot be added, and is not missed. */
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
