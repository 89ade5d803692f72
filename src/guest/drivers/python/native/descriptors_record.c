/* Records the descriptors of an interpreter with threads. descriptors_rebuild.c restores them.
 *
 * A sleeping copy must hold nothing open; _sandpit/descriptors.py explains why, and does this job
 * for an interpreter without threads. Revived threads use their descriptors before any Python can
 * run, so the descriptors are rebuilt first:
 *
 *   - files are reopened, unless they were locked or a write would damage them;
 *   - epolls, eventfds, timerfds and listening sockets are recreated;
 *   - so are pipes and socket pairs with both ends in this process, with their unread data;
 *   - anything else becomes a socket whose peer has reset it. A thread that is waiting for it then
 *     wakes up with an error that it knows how to handle.
 *
 * The original and the copy share the state behind a descriptor, so it is recorded while the
 * threads are parked, into memory that the copy inherits. */
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "guest/drivers/python/native/descriptor_table.h"
#include "guest/drivers/python/native/image_format.h"

/* Major device numbers. */
#define MEMORY_DEVICES 1
#define TERMINAL_DEVICES 5
#define FIRST_PTY_DEVICES 136
#define LAST_PTY_DEVICES 143

struct table *table;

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

static void mark_lost(struct descriptor *entry, enum descriptor_loss loss)
{
    entry->kind = KIND_LOST;
    entry->report.loss = loss;
}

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

static int record_file(struct descriptor *entry, const char *path)
{
    if (!read_info(entry->fd))
        return -EIO;
    entry->kind = KIND_FILE;
    entry->report.is_file = true;
    entry->file.offset = sys(lseek, entry->fd, 0, SEEK_CUR);
    entry->report.is_locked = strstr(table->info, "\nlock:") != NULL;
    entry->file.is_lock_known = has_prefix(table->info, "pos:");
    int result = save_text(entry, path);
    entry->report.path = entry->saved;
    if (result == 0 && table->is_for_image && is_reader(entry))
        entry->file.sample = image_sample(entry->fd, 0, (uint64_t)entry->status.st_size);
    return result;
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

static void record_socket(struct descriptor *entry)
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
        mark_lost(entry, LOSS_CONNECTION);
    }
    get_address(fd, SYS_getsockname, &entry->socket.name);
}

/* gVisor's fdinfo lists no targets, which makes every epoll look empty. */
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

static int record_from_info(struct descriptor *entry, enum kind kind, const char *label)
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
static int record_timerfd(struct descriptor *entry)
{
    struct itimerspec *timer = &entry->timer;
    sys(timerfd_gettime, entry->fd, timer);
    if (is_zero(timer->it_value) && is_zero(timer->it_interval))
        sleep_ms(1); /* after which fdinfo counts its tick */
    else if (is_zero(timer->it_value))
        timer->it_value.tv_nsec = 1;
    return record_from_info(entry, KIND_TIMERFD, "clockid:");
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

static int record_by_kind(struct descriptor *entry, const char *link)
{
    mode_t mode = entry->status.st_mode;
    bool is_anonymous = has_prefix(link, "anon_inode:");
    if (!is_anonymous && (S_ISREG(mode) || S_ISDIR(mode) ||
                          (S_ISCHR(mode) && major_of(&entry->status) == MEMORY_DEVICES)))
        return record_file(entry, link);
    /* The state of a device such as a GPU, or of an io_uring, stays with the original. */
    if ((S_ISCHR(mode) && !is_terminal(&entry->status)) || strstr(link, ":[io_uring]"))
        return -ENOTSUP;

    if ((entry->other = find_duplicated(entry))) {
        entry->kind = KIND_DUPLICATE;
    } else if (has_prefix(link, "pipe:")) {
        entry->kind = KIND_PIPE;
    } else if (S_ISSOCK(mode)) {
        record_socket(entry);
    } else if (strcmp(link, "anon_inode:[eventpoll]") == 0) {
        return record_from_info(entry, KIND_EPOLL, "tfd:");
    } else if (strcmp(link, "anon_inode:[eventfd]") == 0) {
        return record_from_info(entry, KIND_EVENTFD, "eventfd-count:");
    } else if (strcmp(link, "anon_inode:[timerfd]") == 0) {
        return record_timerfd(entry);
    } else {
        mark_lost(entry, is_anonymous ? LOSS_OTHER : LOSS_CONNECTION);
    }
    return 0;
}

/* Returns the kept descriptor of stdout or stderr if this is the same pipe, or else -1. */
static int find_output(const struct stat *status, const struct kept_descriptors *kept)
{
    for (size_t i = 0; i < 2; i++) {
        struct stat output = { 0 };
        if (sys(fstat, kept->outputs[i], &output) == 0 && is_same_inode(status, &output))
            return (int)kept->outputs[i];
    }
    return -1;
}

static int record_one(int fd, int directory, void *ctx)
{
    const struct kept_descriptors *kept = ctx;
    struct stat status = { 0 };
    if (fd == directory || (fd >= kept->first && fd <= kept->last) || sys(fstat, fd, &status) < 0)
        return 0;
    int output = find_output(&status, kept);
    if (output >= 0 && !table->is_for_image)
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
    if (output >= 0) {
        entry->kind = KIND_OUTPUT;
        entry->output = output;
        return 0;
    }

    char link[PATH_MAX + 1] = "";
    long length = sys(readlinkat, AT_FDCWD, link_of(fd).text, link, PATH_MAX);
    return length < 0 ? (int)length : record_by_kind(entry, link);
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

static void mark_pair_lost(struct descriptor *entry)
{
    mark_lost(entry, LOSS_CONNECTION);
    if (entry->other)
        mark_lost(entry->other, LOSS_CONNECTION);
}

/* Detects a socket that an earlier rollback already lost, so that it is not reported again. */
static bool is_disconnected(const struct descriptor *entry)
{
    struct pollfd request = { .fd = entry->fd };
    struct timespec no_wait = { 0 };
    int unread = 0;
    sys(ppoll, &request, 1, &no_wait);
    sys(ioctl, entry->fd, FIONREAD, &unread);
    return entry->kind == KIND_SOCKET_PAIR && request.revents & POLLHUP && unread == 0;
}

/* A non-blocking pair is assumed to be an event loop's wake-up pipe, which forked children inherit
 * but do not use. */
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
    enum kind kind = has_prefix(link, "pipe:") ? KIND_PIPE : KIND_SOCKET_PAIR;
    if (!parse_field(&cursor, kind == KIND_PIPE ? "pipe:[" : "socket:[", 10, &inode))
        return 0;
    for (struct descriptor *entry = table->entries; entry < table_end(); entry++)
        if (entry->kind == kind && entry->status.st_ino == inode && may_be_shared(entry))
            mark_pair_lost(entry);
    return 0;
}

static int check_process(int pid, int directory, void *own_pid)
{
    if (pid != *(long *)own_pid)
        for_each_number(text_with_number("/proc/", pid, "/fd").text, check_descriptor_of_other,
                        NULL);
    return 0;
}

/* Marks the pairs that another process also has open as lost. A read from the rebuilt pair would
 * wait forever for data that went to the old one. */
static void mark_shared_pairs_lost(void)
{
    long own_pid = sys(getpid);
    for (struct descriptor *entry = table->entries; entry < table_end(); entry++) {
        if (may_be_shared(entry)) {
            for_each_number("/proc", check_process, &own_pid);
            return;
        }
    }
}

int descriptors_record(const struct kept_descriptors *kept, bool is_for_image)
{
    long address = sys(mmap, NULL, sizeof *table, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
    if (address < 0)
        return (int)address;
    table = to_pointer((uintptr_t)address);
    sys(madvise, table, sizeof *table, MADV_NOHUGEPAGE);
    table->is_for_image = is_for_image;
    int result = for_each_number("/proc/self/fd", record_one, (void *)kept);
    if (result < 0)
        return result;

    for (struct descriptor *entry = table->entries; entry < table_end(); entry++)
        if (is_paired(entry) && !entry->other)
            find_other_end(entry);
    for (struct descriptor *entry = table->entries; entry < table_end(); entry++) {
        if (!entry->other && is_disconnected(entry))
            mark_lost(entry, LOSS_NONE);
        else if (is_paired(entry) && !(entry->other && save_unread(entry)))
            mark_pair_lost(entry);
    }
    mark_shared_pairs_lost();
    return 0;
}

void descriptors_free(void)
{
    if (table)
        sys(munmap, table, sizeof *table);
    table = NULL;
}
