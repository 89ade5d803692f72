/* The sandbox's directories, settings and limits, which every module may read. The command line and
 * the server's `setup` request fill them in. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

#define GUEST_DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

extern struct guest {
    const char *workspace, *home;
    const char *logs;     /* job records and logs, which outlast the guest agent */
    const char *runtime;  /* drivers and cells, which need not */
    const char *chromium; /* NULL to search PATH */
    size_t max_output;
    /* Bytes of context on each side of a cut, which the server searches for secrets. */
    size_t margin;
    bool standby;
    struct {
        bool is_on, blocks;
        unsigned skipped; /* a bit for each rule, as in struct findings */
    } validation;
    bool has_network; /* the loopback interface is the sandbox's own, so we can serve on it */
    struct {
        uint64_t memory, disk; /* in bytes; 0 means no limit */
        uint64_t pids, open_files;
        uint64_t file_size; /* set only while code keeps writing past the disk limit */
    } limits;

    /* Descriptors from the backend, or -1. `files` is the directory that holds the workspace, the
     * home and the rest. The others are the cgroup files that count OOM kills, refused forks and
     * CPU time. */
    int files, oom_count, pids_count, cpu_count;
    bool is_in_image;            /* the programs come from an image, not from the host */
    bool has_real_root;          /* code is not root, but the sandbox has that id too */
    bool made_own_namespaces;    /* the guest agent created its own namespaces */
    bool is_in_vm;               /* in one of sandpit's own microVMs */
    bool is_in_gvisor;           /* where /proc reports less */
    bool shares_cgroups;         /* the guest agent is in its children's cgroups */
    const char *start_directory; /* of interpreters; NULL for the workspace */
    char **environment;          /* for children */
} guest;

/* Resolves a path from the workspace, or from the home if it starts with ~. The caller frees it. */
char *guest_absolute_path(const char *given);

/* The path of a program on the guest agent's own PATH, or NULL. The caller frees it. */
char *guest_find_program(const char *name);

/* Creates a file for writing in one of the guest agent's directories. Code can tamper with those,
 * so missing directories are created, and an existing file of that name is removed first. */
int guest_create_file(const char *directory, const char *name, unsigned mode);
int guest_write_file(const char *directory, const char *name, const char *bytes, size_t length);
