/* A microVM for each sandbox: the agent as init, the image's disk read-only, a disk of its own, and
 * no network device. vm.c has what the two monitors share, and src/guest/init/vm_init.c is the
 * guest's half. */
#pragma once

#include "backends/common/guest_config.h"
#include "backends/common/worker.h"
#include "image/image_store.h"
#include "os/subprocess.h"

/* In a VM's folder, where its monitor runs. */
#define VM_KERNEL "kernel"
#define VM_INITRD "initrd"

#define VM_VSOCK_PORT 52

extern const struct backend backend_firecracker, backend_qemu;

struct vm {
    const struct launch_spec *spec;
    const struct monitor *monitor;
    struct timeout timeout;
    struct guest_config config;
    struct image image;

    char *directory, *root_disk, *data_disk; /* the first is removed when the VM has ended */
    int disk_lock;
    unsigned cpus, uid; /* the second is whom a root server's monitor runs as */
    uint64_t memory_mb;
    struct buffer kernel_arguments; /* for the kernel */

    struct subprocess program;
    struct console {
        struct buffer line,
            last_message; /* the second is the line that best tells why it has ended */
        bool has_cause;   /* `said` names the failure, so no later line replaces it */
    } console;
    int socket_dir; /* the folder that has the monitor's, whose own path may be too long for one */
    int guest;      /* the stream */
};

/* The program that runs a VM: QEMU or Firecracker. */
struct monitor {
    bool has_vsock; /* or else a serial port of virtio's */

    /* Sets `sockets` and `guest`, with the help of the functions below. */
    int (*start)(struct vm *vm, struct error *err);

    /* Optional. False if nothing has changed. */
    bool (*set_paused)(struct vm *vm, bool paused);
};

/* Takes the words. */
int vm_run_monitor(struct vm *vm, json_t *argv, struct error *err);

/* For a loop that waits on it: pauses, and fails once it has ended or patience has run out. */
int vm_wait(struct vm *vm, struct error *err);

/* A stream to one of its sockets, or -1 if that does not listen yet. */
int vm_connect(const struct vm *vm, const char *name);

/* Reads up to a newline and no further. Returns 0 if the stream has ended before that. */
int vm_read_line(struct vm *vm, int stream, struct buffer *line, struct error *err);

/* A back end's members, where its variant is a monitor. */
int vm_probe(const char *program, const char *package, struct error *err);
struct instance *vm_launch(uv_loop_t *loop, const struct launch_spec *spec, launch_cb *done,
                           void *ctx);
