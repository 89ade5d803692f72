/* Checks by trying, for the monitors' choice of emulation and for their messages. */
#pragma once

#include "base/error.h"

/* Whether this user can make a VM with KVM. If not, `err` has the cause and the remedy. */
int vm_check_kvm(struct error *err);
