/* The qemu backend: QEMU's microvm machine, with KVM if available and emulation otherwise. */
#include <inttypes.h>

#include "backends/table.h"
#include "backends/vm/vm.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

#define PROGRAM "qemu-system-x86_64"
#define SOCKET "stream"
#define EMULATION_SLOWNESS 20
#define CALIBRATION_MS 20

static int probe(const struct backend *backend, struct error *err)
{
    return vm_probe(PROGRAM, "QEMU (qemu-system-x86)", err);
}

/* An emulated guest can fail to calibrate its TSC and then hang, so the host measures it. */
static uint64_t measure_tsc_khz(void)
{
#ifdef __x86_64__
    uint64_t began_ns = uv_hrtime(), began = __builtin_ia32_rdtsc();
    usleep(CALIBRATION_MS * 1000);
    return (__builtin_ia32_rdtsc() - began) * 1000000 / (uv_hrtime() - began_ns);
#else
    return 0;
#endif
}

static void add_arguments(json_t *argv, json_t *more)
{
    json_auto_t *owned = more;
    json_array_extend(argv, owned);
}

/* Emulated CPUs mostly wait for each other, so without KVM the default is one. */
static void add_cpus(struct vm *vm, json_t *argv)
{
    bool has_kvm = !vm->spec->host->vm.no_kvm && vm_check_kvm(&(struct error){ 0 }) == 0;
    if (!has_kvm && !vm->spec->host->vm.no_kvm && vm->spec->is_new)
        vm->spec->report->notice =
            "This VM is emulated, as the server cannot use KVM: it is slow, and its isolation is "
            "weaker than a real VM's. `sandpit doctor` tells the operator why.";
    if (!has_kvm) {
        vm->cpus = vm->spec->limits.cpus > 0 ? vm->cpus : 1;
        vm->spec->report->slowness = EMULATION_SLOWNESS;
        vm->timeout.ms *= 4;
        buffer_printf(&vm->kernel_arguments,
                      " no_timer_check mitigations=off tsc=reliable tsc_early_khz=%" PRIu64,
                      measure_tsc_khz());
    }
    add_arguments(argv, json_pack("[ss ss so]", "-accel", has_kvm ? "kvm" : "tcg", "-cpu",
                                  has_kvm ? "host" : "Nehalem,+rdrand,check=off", "-smp",
                                  json_sprintf("%u", vm->cpus)));
}

static void add_disk(json_t *argv, const char *id, const char *path, const char *options)
{
    auto_buffer struct buffer drive = { 0 };
    buffer_printf(&drive, "id=%s,if=none,format=raw,%s,file.driver=file,file.filename=", id,
                  options);
    for (const char *at = path; *at; at++)
        buffer_printf(&drive, "%c%s", *at, *at == ',' ? "," : "");
    add_arguments(argv, json_pack("[s o s s+]", "-drive", json_string_nocheck(drive.data),
                                  "-device", "virtio-blk-device,drive=", id));
}

/* Has QEMU drop root after opening its files. The option's name depends on QEMU's version. */
static void add_run_as(const struct vm *vm, json_t *argv)
{
    auto_buffer struct buffer help = { 0 };
    subprocess_run(json_pack("[ss]", PROGRAM, "-help"), vm->timeout, &help, &(struct error){ 0 });
    if (strstr(buffer_text(&help), "\n-runas"))
        add_arguments(argv, json_pack("[so]", "-runas", json_sprintf("%u:%u", vm->uid, vm->uid)));
    else
        add_arguments(argv,
                      json_pack("[so]", "-run-with", json_sprintf("user=%u:%u", vm->uid, vm->uid)));
}

static json_t *command_for(struct vm *vm)
{
    json_t *argv =
        json_pack("[s sss ss ss ss ss]", PROGRAM, "-nodefaults", "-no-user-config", "-no-reboot",
                  "-machine", "microvm,rtc=on", "-display", "none", "-serial", "stdio", "-sandbox",
                  "on,obsolete=deny,spawn=deny,resourcecontrol=deny");
    add_cpus(vm, argv);
    add_arguments(argv, json_pack("[so ss ss s s+]", "-m", json_sprintf("%" PRIu64, vm->memory_mb),
                                  "-kernel", VM_KERNEL, "-initrd", VM_INITRD, "-append",
                                  "reboot=t ", vm->kernel_arguments.data));
    add_disk(argv, "root", vm->root_disk, "readonly=on");
    add_disk(argv, "own", vm->data_disk, "discard=unmap");
    add_arguments(argv,
                  json_pack("[ss ss ss]", "-chardev",
                            "socket,id=stream,server=on,wait=on,path=" SOCKET, "-device",
                            "virtio-serial-device", "-device", "virtserialport,chardev=stream"));
    if (geteuid() == 0)
        add_run_as(vm, argv);
    return argv;
}

static int start(struct vm *vm, struct error *err)
{
    vm->socket_dir = open(vm->directory, O_PATH | O_CLOEXEC);
    if (vm_run_monitor(vm, command_for(vm), err) < 0)
        return -1;
    while ((vm->guest = vm_connect(vm, SOCKET)) < 0)
        if (vm_wait(vm, err) < 0)
            return -1;
    return 0;
}

static void doctor(const struct backend_options *host, json_t *checks)
{
    vm_check_overlay(host, checks);
    struct error why = { ERR_UNAVAILABLE, "The server has --no-kvm." };
    if (!host->vm.no_kvm && vm_check_kvm(&why) == 0)
        backend_add_check(checks, "kvm", VERDICT_OK, "in use");
    else
        backend_add_check(checks, "kvm", VERDICT_WARN,
                          "%s Without KVM, QEMU uses emulation, which is many times slower and "
                          "which QEMU's developers do not consider a security boundary.",
                          why.message);
}

const struct backend backend_qemu = {
    .name = "qemu",
    .variant = &(const struct monitor){ .start = start },
    .capabilities = { .isolation = "vm", .images = IMAGES_IN_STORE },
    .default_image = DEFAULT_IMAGE,
    .probe = probe,
    .launch = vm_launch,
    .destroy = worker_destroy,
    .doctor = doctor,
};
