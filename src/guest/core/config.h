/* What every part of the agent knows of its sandbox: folders, settings, limits and surroundings.
 * Its options and the server's `setup` fill this in. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

#define GUEST_DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

extern struct guest {
    const char *workspace, *home;
    const char *logs;     /* jobs' records and output; it outlasts the agent */
    const char *runtime;  /* drivers and cells; it need not */
    const char *chromium; /* NULL to search PATH */
    size_t max_output;
    size_t margin; /* how much the server needs to see on each side of a cut, to find secrets */
    bool standby;
    struct {
        bool is_on, blocks;
        unsigned skipped; /* as struct findings has it */
    } validation;
    bool has_network; /* its loopback is the sandbox's own, for the agent to serve on */
    struct {
        uint64_t memory, disk; /* in bytes; each is 0 for none */
        uint64_t pids, open_files;
        uint64_t file_size; /* while code keeps writing past the disk limit */
    } limits;

    /* From the back end, or -1: the folder that holds all of the sandbox's own, and the files in
     * which its cgroups count kills for memory, forks that they refused, and CPU time. */
    int files, oom_count, pids_count, cpu_count;
    bool is_in_image;   /* its programs are not the host's */
    bool is_lodger;     /* it has made its own container */
    bool is_in_vm;      /* of sandpit's own */
    bool is_in_gvisor;  /* whose /proc tells less */
    bool shares_groups; /* it is in those cgroups itself */
    char **environment; /* for children */
} guest;

/* The path of a program on the agent's own PATH, or NULL. The caller frees it. */
char *guest_find_program(const char *name);

/* Creates a file for writing in one of the agent's folders. Code in the sandbox can reach those,
 * so missing folders are made, and whatever has the name is removed first. */
int guest_create_file(const char *directory, const char *name, unsigned mode);
int guest_write_file(const char *directory, const char *name, const char *bytes, size_t length);
