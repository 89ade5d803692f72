#include "backends/vm/kvm.h"

#include <linux/kvm.h>
#include <sys/ioctl.h>

#include "os/fd.h"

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
