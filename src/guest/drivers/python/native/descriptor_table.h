/* The table that descriptors_record.c fills in and descriptors_rebuild.c reads. Private to them. */
#pragma once

#include <fcntl.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>

#include "guest/drivers/python/native/descriptors.h"
#include "guest/drivers/python/native/system.h"

#define MAX_DESCRIPTORS 16384
#define MAX_SAVED_BYTES (16 << 20)
#define MAX_INFO_BYTES (2 << 20)

enum kind {
    KIND_LOST,
    KIND_FILE,
    KIND_DUPLICATE,
    KIND_OUTPUT, /* a duplicate of stdout or stderr, in an image */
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
            uint64_t sample; /* for an image, if it is_reader */
            bool is_lock_known, is_missing;
        } file;
        struct {
            int type;
            struct address name, peer;
            int options[LISTENER_OPTION_COUNT];
        } socket;
        long pipe_size;
        int output;
        struct itimerspec timer;
    };
};

/* Only the pages that are used take up memory. */
struct table {
    size_t count, used;
    bool is_for_image;
    struct descriptor entries[MAX_DESCRIPTORS];
    char saved[MAX_SAVED_BYTES];
    char info[MAX_INFO_BYTES];
};

/* NULL unless a recording is in use. */
extern __attribute__((visibility("hidden"))) struct table *table;

static inline struct descriptor *table_end(void)
{
    return table->entries + table->count;
}

/* The kernel's own files have no contents that an offset could belong to. */
static inline bool is_reader(const struct descriptor *entry)
{
    return S_ISREG(entry->status.st_mode) && (entry->flags & O_ACCMODE) != O_WRONLY &&
           !(entry->flags & O_PATH) && !has_prefix(entry->saved, "/proc/") &&
           !has_prefix(entry->saved, "/sys/");
}

static inline struct short_text link_of(int fd)
{
    return text_with_number("/proc/self/fd/", fd, "");
}

/* Asks the kernel to pick an abstract name for a Unix socket. */
static inline long autobind(long fd)
{
    sa_family_t family = AF_UNIX;
    return sys(bind, fd, &family, sizeof family);
}
