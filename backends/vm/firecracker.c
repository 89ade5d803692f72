/* The firecracker backend, driven through Firecracker's API socket. A server that runs as root
 * starts Firecracker through its jailer. Tested only against mocks. */
#include <poll.h>
#include <stdio.h>
#include <sys/statvfs.h>

#include "backends/table.h"
#include "backends/vm/vm.h"
#include "base/memory.h"
#include "base/text.h"
#include "net/http_client.h"
#include "os/fd.h"

#define PACKAGE "it from Firecracker's releases"
#define API_SOCKET "api"
#define VSOCK_SOCKET "vsock"
#define GUEST_CID 3
#define CONNECT_TIMEOUT_MS 1000

static int probe(const struct backend *backend, struct error *err)
{
    if (vm_probe("firecracker", PACKAGE, err) < 0)
        return -1;
    return geteuid() == 0 ? vm_probe("jailer", PACKAGE, err) : 0;
}

/* Takes the reference to `body`, which may be NULL. Returns the reply, or NULL on failure. */
static json_t *api_request(const struct vm *vm, const char *method, const char *path, json_t *body,
                           struct error *err)
{
    json_auto_t *owned = body;
    auto_buffer struct buffer text = { 0 };
    auto_free char *socket_path = xasprintf("/proc/self/fd/%d/" API_SOCKET, vm->socket_dir);
    struct http_service service = { "Firecracker", "http://localhost", socket_path,
                                    .timeout = { vm->timeout.ms, NULL } };
    auto_http_client_request struct http_client_request fetch = {
        method, path, { "Content-Type: application/json" }, .body = owned ? &text : NULL
    };
    if (owned)
        json_append_dump(&text, owned);
    int result = http_client_run(&service, &fetch, err);
    http_service_close(&service);
    json_auto_t *reply = json_parse_object(buffer_text(&fetch.reply), fetch.reply.length);
    if (result == 0 && fetch.status / 100 == 2)
        return reply ? json_incref(reply) : json_null();
    if (result == 0)
        error_set(err, ERR_UNAVAILABLE, "Firecracker refused %s %s: %.500s", method, path,
                  json_get_string(reply, "fault_message", "it gave no reason"));
    return NULL;
}

static int put(const struct vm *vm, const char *path, json_t *body, struct error *err)
{
    json_auto_t *reply = api_request(vm, "PUT", path, body, err);
    return reply ? 0 : -1;
}

/* The jailer chroots to this directory and drops to `vm->uid`, which must be able to open the
 * files. */
static int prepare_jail(struct vm *vm, const char *program, struct error *err)
{
    auto_free char *root =
        xasprintf("%s/%s/%s/root", vm->directory, strrchr(program, '/') + 1, vm->spec->id);
    auto_free char *kernel = xasprintf("%s/" VM_KERNEL, vm->directory),
                   *initrd = xasprintf("%s/" VM_INITRD, vm->directory);
    const char *const files[][2] = { { kernel, VM_KERNEL },
                                     { initrd, VM_INITRD },
                                     { vm->root_disk, "root" },
                                     { vm->data_disk, "own" } };
    make_directories(root, 0700);
    vm->socket_dir = open(root, O_PATH | O_CLOEXEC);
    for (size_t i = 0; i < ARRAY_LEN(files); i++)
        if (linkat(AT_FDCWD, files[i][0], vm->socket_dir, files[i][1], 0) < 0 ||
            (files[i][0] == vm->root_disk ? chmod(files[i][0], 0444)
                                          : chown(files[i][0], vm->uid, vm->uid)) < 0)
            return fail(err, ERR_UNAVAILABLE,
                        "Cannot put %s into the jail: %m. --image-dir must be on the state "
                        "folder's file system.",
                        files[i][0]);
    return 0;
}

static int run_monitor(struct vm *vm, bool is_jailed, struct error *err)
{
    auto_free char *program = subprocess_find("firecracker"),
                   *jailer = is_jailed ? subprocess_find("jailer") : NULL;
    auto_free char *id = xasprintf("%u", vm->uid);
    if (!program || (is_jailed && !jailer))
        return probe(NULL, err);
    if (!is_jailed) {
        vm->socket_dir = open(vm->directory, O_PATH | O_CLOEXEC);
        return vm_run_monitor(vm, json_pack("[sss]", program, "--api-sock", API_SOCKET), err);
    }
    if (prepare_jail(vm, program, err) < 0)
        return -1;
    return vm_run_monitor(vm,
                          json_pack("[s ss ss ss ss so s ss]", jailer, "--id", vm->spec->id,
                                    "--exec-file", program, "--uid", id, "--gid", id,
                                    "--chroot-base-dir", json_string_nocheck(vm->directory), "--",
                                    "--api-sock", API_SOCKET),
                          err);
}

/* No drive is the root device, because the guest agent in the initrd mounts them itself. */
static int put_drive(const struct vm *vm, const char *id, const char *path, bool is_writable,
                     struct error *err)
{
    auto_free char *route = xasprintf("/drives/%s", id);
    return put(vm, route,
               json_pack("{s:s, s:s, s:b, s:b, s:s}", "drive_id", id, "path_on_host", path,
                         "is_root_device", false, "is_read_only", !is_writable, "cache_type",
                         is_writable ? "Writeback" : "Unsafe"),
               err);
}

static int boot(const struct vm *vm, bool is_jailed, struct error *err)
{
    if (put(vm, "/machine-config",
            json_pack("{s:i, s:I}", "vcpu_count", vm->cpus, "mem_size_mib",
                      (json_int_t)vm->memory_mb),
            err) < 0 ||
        put(vm, "/boot-source",
            json_pack("{s:s, s:s, s:s+}", "kernel_image_path", VM_KERNEL, "initrd_path", VM_INITRD,
                      "boot_args", "reboot=k ", vm->kernel_arguments.data),
            err) < 0 ||
        put_drive(vm, "root", is_jailed ? "root" : vm->root_disk, false, err) < 0 ||
        put_drive(vm, "own", is_jailed ? "own" : vm->data_disk, true, err) < 0 ||
        put(vm, "/vsock", json_pack("{s:i, s:s}", "guest_cid", GUEST_CID, "uds_path", VSOCK_SOCKET),
            err) < 0)
        return -1;
    return put(vm, "/actions", json_pack("{s:s}", "action_type", "InstanceStart"), err);
}

/* Retries, because Firecracker hangs up while nothing listens in the guest, and stays silent until
 * the guest's vsock driver has started. The final newline tells the guest agent that this
 * connection is not one of the abandoned attempts. */
static int connect_to_guest(struct vm *vm, struct error *err)
{
    vm->spec->report->engine_answered = true;
    for (;;) {
        auto_fd int stream = vm_connect(vm, VSOCK_SOCKET);
        auto_buffer struct buffer answer = { 0 };
        if (stream >= 0 && dprintf(stream, "CONNECT %d\n", VM_VSOCK_PORT) > 0 &&
            poll(&(struct pollfd){ .fd = stream, .events = POLLIN }, 1, CONNECT_TIMEOUT_MS) > 0 &&
            vm_read_line(vm, stream, &answer, err) < 0)
            return -1;
        if (starts_with(buffer_text(&answer), "OK ") && dprintf(stream, "\n") > 0) {
            vm->guest = take_fd(&stream);
            return 0;
        }
        if (vm_wait(vm, err) < 0)
            return -1;
    }
}

static int await_api(struct vm *vm, struct error *err)
{
    for (int probe_fd; (probe_fd = vm_connect(vm, API_SOCKET)) < 0 || close(probe_fd) < 0;)
        if (vm_wait(vm, err) < 0)
            return -1;
    return 0;
}

/* Adds the cause of two failures for which Firecracker's own messages are unhelpful. */
static int explain_failure(const struct vm *vm, bool is_jailed, struct error *err)
{
    struct error kvm, own = *err;
    struct statvfs directory;
    if (vm_check_kvm(&kvm) < 0)
        return fail(err, ERR_UNAVAILABLE,
                    "Firecracker needs KVM; the qemu backend works without it. %.400s (%.400s)",
                    kvm.message, own.message);
    if (is_jailed && statvfs(vm->directory, &directory) == 0 &&
        directory.f_flag & (ST_NODEV | ST_NOEXEC))
        return fail(
            err, ERR_UNAVAILABLE,
            "The jailer needs a --state-dir that is mounted without nodev and noexec. (%.600s)",
            own.message);
    return -1;
}

static int start(struct vm *vm, struct error *err)
{
    bool is_jailed = geteuid() == 0;
    if (run_monitor(vm, is_jailed, err) < 0)
        return -1;
    return await_api(vm, err) < 0 || boot(vm, is_jailed, err) < 0 || connect_to_guest(vm, err) < 0
               ? explain_failure(vm, is_jailed, err)
               : 0;
}

/* In these two versions of Firecracker, vsock stops delivering to a guest after a resume. */
static bool can_pause(const struct vm *vm)
{
    json_auto_t *reply = api_request(vm, "GET", "/version", NULL, &(struct error){ 0 });
    const char *version = json_get_string(reply, "firecracker_version", NULL);
    return version && !streq(version, "1.16.0") && !streq(version, "1.16.1");
}

static bool set_paused(struct vm *vm, bool paused)
{
    struct error err;
    if (paused && !can_pause(vm))
        return false;
    json_auto_t *reply = api_request(
        vm, "PATCH", "/vm", json_pack("{s:s}", "state", paused ? "Paused" : "Resumed"), &err);
    if (!reply)
        log_line("%s: %s", vm->spec->id, err.message);
    return reply;
}

const struct backend backend_firecracker = {
    .name = "firecracker",
    .variant =
        &(const struct monitor){ .has_vsock = true, .start = start, .set_paused = set_paused },
    .capabilities = { .isolation = "vm", .images = IMAGES_IN_STORE },
    .default_image = DEFAULT_IMAGE,
    .caveat =
        "This backend is tested only against mocks of Firecracker and its jailer. docs/microvms.md "
        "explains how to run the tests against the real ones, on a host with KVM.",
    .probe = probe,
    .launch = vm_launch,
    .destroy = worker_destroy,
    .suspend = worker_suspend,
    .doctor = vm_check_overlay,
};
