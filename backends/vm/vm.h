/* A microVM for each sandbox. This module is what QEMU and Firecracker (the "monitors") share, and
 * src/guest/init/vm_init.c is the guest's side.
 *
 * Theory of operation
 *
 * The guest agent is the VM's init. The VM has the image's disk (read-only), a data disk for the
 * sandbox's files, and no network device. Its stream runs over vsock or a virtio serial port.
 *
 * A worker thread launches the VM in this order: lock the image, lock the data disk, write the boot
 * files, start the monitor, connect to the guest, and check the boot report. The thread then relays
 * the stream (transport.c) until one side closes it:
 *
 * - If the server closes it, the guest agent flushes its files and powers off. The monitor is
 *   killed if that takes too long.
 * - If the guest closes it, the VM has died. The thread reports the cause from the console, and
 *   keeps the server's stream open until destroy, so that the cause arrives before the end of the
 *   stream.
 *
 * Two VMs must never write to one data disk, and a VM must not outlive its server. supervise.sh
 * ensures both: it holds the disk's lock, and kills the monitor shortly after the server dies.
 *
 * The monitor's output must be read in every wait, or its pipe would fill and stall the VM. */
#pragma once

#include "backends/common/guest_config.h"
#include "backends/common/worker.h"
#include "image/image_store.h"
#include "os/subprocess.h"

/* File names in the VM's directory, which is the monitor's working directory. */
#define VM_KERNEL "kernel"
#define VM_INITRD "initrd"

#define VM_VSOCK_PORT 52

struct vm {
    const struct launch_spec *spec;
    const struct monitor *monitor;
    struct timeout timeout;
    struct guest_config config;
    struct image image;

    char *directory, *root_disk, *data_disk; /* `directory` is removed when the VM ends */
    int disk_lock;
    unsigned cpus, uid; /* a root server runs the monitor as `uid` */
    uint64_t memory_mb;
    struct buffer kernel_arguments; /* the kernel's command line */

    struct subprocess program;
    struct console {
        struct buffer line, last_message; /* `last_message` best explains why the VM ended */
        bool has_cause; /* `last_message` names the failure, and is not replaced */
    } console;
    /* The directory of the monitor's sockets. Its path may be too long for a socket address. */
    int socket_dir;
    int guest; /* the stream to the guest agent */
};

/* The program that runs a VM: QEMU or Firecracker. */
struct monitor {
    bool has_vsock; /* otherwise a virtio serial port */

    /* Starts the monitor and sets `socket_dir` and `guest`, using the functions below. */
    int (*start)(struct vm *vm, struct error *err);

    /* Optional. Returns false if the state did not change. */
    bool (*set_paused)(struct vm *vm, bool paused);
};

/* Checks that this user can use KVM, by creating a VM. If not, `err` has the cause and remedy. */
int vm_check_kvm(struct error *err);

/* For doctor: warns if the kernel may be unable to mount the overlays that apt needs. */
void vm_check_overlay(const struct backend_options *host, json_t *checks);

/* Reads the output of the guest's kernel and the monitor, waiting up to `timeout_ms` for some.
 * Returns false once the monitor has exited. */
bool vm_read_console(struct vm *vm, int timeout_ms);

/* Starts the monitor under supervise.sh. Takes the reference to `argv`. */
int vm_run_monitor(struct vm *vm, json_t *argv, struct error *err);

/* One step of a polling loop: sleeps briefly, and fails if the monitor has exited or the boot has
 * timed out. */
int vm_wait(struct vm *vm, struct error *err);

/* Connects to one of the monitor's sockets. Returns -1 if it is not listening yet. */
int vm_connect(const struct vm *vm, const char *name);

/* Reads one line and no further. Returns 1, or 0 at the end of the stream, or -1 on failure. */
int vm_read_line(struct vm *vm, int stream, struct buffer *line, struct error *err);

/* Probing and launching, for any backend whose `variant` is a struct monitor. */
int vm_probe(const char *program, const char *package, struct error *err);
struct instance *vm_launch(uv_loop_t *loop, const struct launch_spec *spec, launch_cb *done,
                           void *ctx);
