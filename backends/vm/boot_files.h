/* The files that a VM boots from: the operator's kernel, and an initrd that holds the kernel
 * modules and the guest agent. */
#pragma once

#include "backends/vm/vm.h"

/* Writes the kernel and the initrd into the VM's directory. The bytes written are the ones checked
 * against --vm-kernel-sha256, even if the operator's files change meanwhile. */
int boot_files_write(const struct vm *vm, struct error *err);
