/* Finds, from /proc, the files in the workspace and the home directory that a process is using. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/buffer.h"

enum open_kind {
    OPEN_DESCRIPTOR,
    OPEN_PRIVATE_MAPPING, /* such as a program or a library */
    OPEN_SHARED_MAPPING,
    OPEN_SOCKET,         /* a Unix socket that is bound to the path */
    OPEN_DATA_DIRECTORY, /* a working directory that has its .pid file, or is deleted */
    OPEN_UNKNOWN,        /* the process is not dumpable, so nothing is known; no path */
};

struct open_file {
    enum open_kind kind;
    pid_t pid;
    bool is_read_write;
    bool is_deleted;             /* deleted before the restore, which may bring its path back */
    int fd;                      /* of a descriptor */
    uint64_t start, end, offset; /* of a mapping */
    bool is_writable;            /* of a mapping */

    /* The file's status when it was found. A deleted file that is only mapped has no size or
     * mode. */
    ino_t inode;
    off_t size;
    mode_t mode;
    char *path;
};

/* A zeroed one is an empty list. */
struct open_files {
    struct open_file *items;
    size_t count, capacity;
};

/* Copies the entry and its path. */
void open_files_add(struct open_files *list, const struct open_file *file);
void open_files_clear(struct open_files *list);

/* From now on, this process finds the files everywhere else too. */
void open_files_include_system(void);

/* Both append to the list. */
void open_files_find(pid_t pid, struct open_files *list);
void open_files_find_mappings(pid_t pid, struct open_files *list);

/* Whether the process still has this descriptor or mapping, although the file is no longer at its
 * path. */
bool open_file_is_stale(const struct open_file *file);

/* The flags and the offset of a descriptor. False if they cannot be read. */
bool open_file_position(const struct open_file *file, int *flags, off_t *offset);

/* Pass a list from a child to the guest agent, in a file. Writing returns -1 with errno on
 * failure. */
int open_files_write(int fd, const struct open_files *list);
void open_files_read(int fd, struct open_files *list);
