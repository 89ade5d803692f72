#include "backends/vm/vm.h"

#include <glob.h>
#include <linux/kvm.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "archive/remove.h"
#include "backends/vm/boot_files.h"
#include "backends/vm/transport.h"
#include "base/hash.h"
#include "base/memory.h"
#include "base/text.h"
#include "image/disk.h"
#include "os/embedded.h"
#include "os/fd.h"
#include "wire/protocol.h"

/* The number is the version of the format: ext4, with the sandbox's volumes under "files". */
#define DATA_DISK "disk-1.ext4"
#define MAX_CPUS 32
/* Memory for the guest's kernel and the guest agent, on top of a sixteenth of the limit. */
#define GUEST_OVERHEAD_MB 160
#define RETRY_MS 5
#define MAX_CONSOLE_LINE 400
/* How long the guest gets to flush its files and power off. */
#define SHUTDOWN_TIMEOUT_MS 10000
/* Above the range of ids that the native backend maps sandboxes to. */
#define FIRST_MONITOR_UID 0x70010000U
#define MONITOR_UID_COUNT 0x1000000U

/* The guest kernel writes dirty pages back within a second or two, because killing the monitor
 * loses the rest. Overcommit is unrestricted, so that the memory limit behaves as on a large
 * host. */
#define KERNEL_ARGUMENTS                                                                   \
    "console=ttyS0 quiet panic=-1 cryptomgr.notests sysctl.vm.dirty_expire_centisecs=100 " \
    "sysctl.vm.dirty_writeback_centisecs=100 sysctl.vm.overcommit_memory=1"

int vm_probe(const char *program, const char *package, struct error *err)
{
    if (!streq(IMAGE_ARCHITECTURE, "amd64"))
        return fail(err, ERR_UNAVAILABLE, "sandpit's microVMs are for x86-64. Use gvisor or kata.");
    if (!subprocess_exists(program))
        return fail(err, ERR_UNAVAILABLE, "The server's PATH has no %s. Install %s.", program,
                    package);
    return 0;
}

int vm_check_kvm(struct error *err)
{
    auto_fd int kvm = open("/dev/kvm", O_RDWR | O_CLOEXEC);
    if (kvm < 0 && errno == ENOENT)
        return fail(
            err, ERR_UNAVAILABLE,
            "There is no /dev/kvm. Turn on virtualization in the firmware and load kvm_intel or "
            "kvm_amd; in a VM, turn on nested virtualization; in a container, pass the device in.");
    if (kvm < 0 && (errno == EACCES || errno == EPERM))
        return fail(err, ERR_UNAVAILABLE,
                    "This user may not open /dev/kvm. Add it to the group kvm, and log in again.");
    auto_fd int probe_fd = kvm < 0 ? -1 : (int)TEMP_FAILURE_RETRY(ioctl(kvm, KVM_CREATE_VM, 0UL));
    if (probe_fd < 0)
        return fail(err, ERR_UNAVAILABLE,
                    "/dev/kvm does not work: %m. Another hypervisor may be running.");
    if (access("/sys/module/kvm_pvm", F_OK) == 0)
        return fail(
            err, ERR_UNAVAILABLE,
            "This /dev/kvm is PVM's, which boots only kernels that were built for it. Use a "
            "host with hardware virtualization.");
    return 0;
}

/* The console */

/* Keeps the latest console line, until the kernel or the guest agent reports a failure. That line
 * is kept for good, because later ones are only its consequences. */
static void finish_console_line(struct console *console)
{
    const char *line = buffer_text(&console->line);
    const char *cause = strstr(line, "Kernel panic") ?: strstr(line, "sandpit: ");
    if (!cause)
        cause = strstr(line, "\"error\":");
    if (!console->has_cause && *line) {
        buffer_clear(&console->last_message);
        buffer_puts(&console->last_message, cause ?: line);
        strip_controls(console->last_message.data);
        console->has_cause = cause;
    }
    buffer_truncate(&console->line, 0);
}

bool vm_read_console(struct vm *vm, int timeout_ms)
{
    char bytes[16 * KIB];
    int *console = &vm->program.errors;
    if (*console < 0 ||
        poll(&(struct pollfd){ .fd = *console, .events = POLLIN }, 1, timeout_ms) <= 0)
        return *console >= 0;
    ssize_t count = read(*console, bytes, sizeof bytes);
    for (ssize_t i = 0; i < count; i++)
        if (bytes[i] == '\n' || bytes[i] == '\r')
            finish_console_line(&vm->console);
        else if (vm->console.line.length < MAX_CONSOLE_LINE)
            buffer_append(&vm->console.line, &bytes[i], 1);
    if (count == 0) {
        finish_console_line(&vm->console);
        closep(console);
    }
    return count != 0;
}

/* Helpers for the monitors */

int vm_run_monitor(struct vm *vm, json_t *argv, struct error *err)
{
    json_auto_t *owned = argv;
    json_auto_t *all = json_pack("[sssso]", "/bin/sh", "-c", embedded_get("supervise.sh")->data,
                                 "sandpit", json_string_nocheck(vm->directory));
    json_array_extend(all, owned);
    if (subprocess_start_bare(&vm->program, all, vm->disk_lock, vm->timeout) < 0)
        return fail(err, ERR_UNAVAILABLE, "Cannot start the VM's monitor: %m.");
    return 0;
}

static int fail_to_boot(struct vm *vm, const char *what, struct error *err)
{
    return fail(err, ERR_UNAVAILABLE,
                "The VM %s%s%.500s. Check the kernel and its modules; docs/microvms.md lists what "
                "they need.",
                what, vm->console.last_message.length ? ": " : "",
                buffer_text(&vm->console.last_message));
}

int vm_wait(struct vm *vm, struct error *err)
{
    if (!vm_read_console(vm, RETRY_MS))
        return fail_to_boot(vm, "did not boot", err);
    if (!timeout_expired(vm->timeout, vm->program.began_ms, vm->program.began_ms))
        return 0;
    auto_free char *what =
        xasprintf("has not booted in %.15g s (--backend-wait)", ms_to_seconds(vm->timeout.ms));
    return fail_to_boot(vm, what, err);
}

int vm_connect(const struct vm *vm, const char *name)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s", vm->socket_dir,
             name);
    auto_fd int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    return connect(fd, (struct sockaddr *)&address, sizeof address) < 0 ? -1 : take_fd(&fd);
}

int vm_read_line(struct vm *vm, int stream, struct buffer *line, struct error *err)
{
    for (char byte = 0; byte != '\n' && line->length < MAX_BOOT_REPORT;) {
        ssize_t count = read(stream, &byte, 1);
        if (count == 0 || (count < 0 && errno != EAGAIN))
            return 0;
        if (count < 0 && vm_wait(vm, err) < 0)
            return -1;
        buffer_append(line, &byte, (size_t)MAX(count, 0));
    }
    return 1;
}

/* Launching */

static int find_root_disk(struct vm *vm, struct error *err)
{
    if (image_store_take(vm->spec->host->image_dir, vm->spec->image, &vm->image, err) < 0)
        return -1;
    vm->root_disk = xasprintf("%s/" IMAGE_DISK, vm->image.directory);
    if (access(vm->root_disk, R_OK) == 0)
        return 0;
    return fail(err, ERR_NOT_FOUND,
                "The image %.200s has no disk for microVMs yet. The operator can make one with "
                "`sandpit image disk %.200s`.",
                vm->spec->image, vm->spec->image);
}

/* Waits for the lock, because a killed server's VM may still be writing to the disk. */
static int lock_data_disk(struct vm *vm, struct error *err)
{
    vm->data_disk = xasprintf("%s/" DATA_DISK, vm->spec->files);
    mkdir(vm->spec->files, 0700);
    if (disk_make_empty(vm->data_disk, vm->spec->limits.disk_mb * 2 + 1024, vm->timeout, err) < 0)
        return -1;
    vm->disk_lock = open(vm->data_disk, O_RDONLY | O_CLOEXEC);
    for (uint64_t began_ms = monotonic_ms(); flock(vm->disk_lock, LOCK_EX | LOCK_NB) < 0;
         usleep(RETRY_MS * 1000))
        if (errno != EWOULDBLOCK || timeout_expired(vm->timeout, began_ms, began_ms))
            return fail(err, ERR_UNAVAILABLE, "The sandbox's disk %s is still in use. Try again.",
                        vm->data_disk);
    return 0;
}

static int make_directory(struct vm *vm, struct error *err)
{
    vm->directory = xasprintf("%s/vm", vm->spec->files);
    tree_remove(AT_FDCWD, vm->directory, NULL);
    if (mkdir(vm->directory, 0700) < 0)
        return fail(err, error_code_for_errno(errno), "Cannot make %s: %m. Free some disk space.",
                    vm->directory);
    return boot_files_write(vm, err);
}

static int start_monitor(struct vm *vm, struct error *err)
{
    return vm->monitor->start(vm, err);
}

static int read_boot_report(struct vm *vm, struct error *err)
{
    auto_buffer struct buffer boot_report = { 0 };
    vm->spec->report->engine_answered = true;
    int result = vm_read_line(vm, vm->guest, &boot_report, err);
    while (result == 0) /* the VM has died; wait for the console to say why */
        result = vm_wait(vm, err);
    if (result < 0 || guest_config_check_boot_report(&vm->config, &boot_report, err) < 0)
        return -1;
    vm->spec->report->isolation = NULL;
    return 0;
}

static int (*const steps[])(struct vm *, struct error *) = { find_root_disk, lock_data_disk,
                                                             make_directory, start_monitor,
                                                             read_boot_report };

static int launch(struct vm *vm, int ends[static 2], struct error *err)
{
    for (size_t i = 0; i < ARRAY_LEN(steps); i++)
        if (worker_check_cancelled(vm->timeout, err) < 0 || steps[i](vm, err) < 0)
            return -1;
    return worker_open_stream(ends, err);
}

static unsigned count_cpus(const struct limits *limits)
{
    cpu_set_t all;
    unsigned available = sched_getaffinity(0, sizeof all, &all) < 0 ? 1 : (unsigned)CPU_COUNT(&all);
    return MIN(MIN(limits_whole_cpus(limits) ?: available, available), MAX_CPUS);
}

/* The guest need not confirm the isolation level, because we start the monitor ourselves. */
static struct vm vm_new(struct worker *worker)
{
    const struct launch_spec *spec = worker->spec;
    struct vm vm = { .spec = spec,
                     .monitor = spec->backend->variant,
                     .timeout = worker->timeout,
                     .config = guest_config_new(spec),
                     .cpus = count_cpus(&spec->limits),
                     .uid = FIRST_MONITOR_UID +
                            (unsigned)(hash_bytes(spec->id, strlen(spec->id)) % MONITOR_UID_COUNT),
                     .memory_mb =
                         (spec->limits.memory_mb * 17 / 16 + GUEST_OVERHEAD_MB + 1) / 2 * 2,
                     .program = { .stream = -1, .errors = -1 },
                     .disk_lock = -1,
                     .socket_dir = -1,
                     .guest = -1 };
    strcpy(vm.config.directory, GUEST_VM_DIRECTORY);
    vm.config.isolation = NULL;
    vm.config.lease_ms = 0;
    vm.config.has_cpu_quota = spec->limits.cpus <= 0;
    vm.config.makes_own_namespaces = true;
    buffer_printf(&vm.kernel_arguments, KERNEL_ARGUMENTS " %s", spec->host->vm.arguments ?: "");
    return vm;
}

/* Shutting down */

/* When its stream closes, the guest agent flushes its files and powers the machine off. */
static void await_shutdown(struct vm *vm)
{
    closep(&vm->guest);
    uint64_t give_up_ms = monotonic_ms() + SHUTDOWN_TIMEOUT_MS;
    while (monotonic_ms() < give_up_ms && vm_read_console(vm, TIMEOUT_TICK_MS))
        ;
}

static void report_death(struct vm *vm, struct worker *worker)
{
    const char *last_message = buffer_text(&vm->console.last_message);
    struct error why;
    error_set(&why, ERR_UNAVAILABLE,
              "%s%s%.500s. Its files are kept, except for changes in the last few seconds, and a "
              "call starts it again.",
              starts_with(last_message, "Kernel panic") ? "The VM's kernel panicked"
                                                        : "The VM has ended",
              *last_message ? ": " : "", last_message);
    worker_report_ending(worker, &why, false);
    /* Keep the stream open, or the server could see it end before learning why. */
    worker_await_destroy(worker);
}

static void vm_clear(struct vm *vm)
{
    subprocess_end(&vm->program);
    closep(&vm->guest);
    closep(&vm->socket_dir);
    if (vm->directory)
        tree_remove(AT_FDCWD, vm->directory, NULL);
    closep(&vm->disk_lock);
    image_release(&vm->image);
    buffer_clear(&vm->kernel_arguments);
    buffer_clear(&vm->console.line);
    buffer_clear(&vm->console.last_message);
    free(vm->directory);
    free(vm->root_disk);
    free(vm->data_disk);
}

static void run(struct worker *worker)
{
    __attribute__((cleanup(vm_clear))) struct vm vm = vm_new(worker);
    struct error err;
    int ends[2] = { -1, -1 };
    bool is_up = launch(&vm, ends, &err) == 0;
    auto_fd int stream = ends[1];
    worker_launch_done(worker, ends[0], &err);
    if (!is_up)
        return;
    bool has_died = vm_transport_relay(&vm, worker, stream);
    if (!has_died)
        shutdown(stream, SHUT_RDWR);
    await_shutdown(&vm);
    if (has_died)
        report_death(&vm, worker);
}

void vm_check_overlay(const struct backend_options *host, json_t *checks)
{
    auto_free char *pattern = xasprintf("%s/*" GUEST_OVERLAY_MODULE, host->vm.modules ?: "");
    __attribute__((cleanup(globfree))) glob_t found = { 0 };
    if (host->vm.modules && glob(pattern, 0, NULL, &found) != 0)
        backend_add_check(checks, "apt", VERDICT_WARN,
                          "--vm-modules has no " GUEST_OVERLAY_MODULE ", so sudo and apt work only "
                          "if the kernel has overlayfs built in. Run scripts/vm-kernel again.");
}

struct instance *vm_launch(uv_loop_t *loop, const struct launch_spec *spec, launch_cb *done,
                           void *ctx)
{
    return worker_launch(loop, spec, done, ctx, run);
}
