/* The line that carries the stream to a running VM's agent. */
#pragma once

#include "backends/vm/vm.h"

/* Passes bytes between the server's stream and the guest, and pauses the VM when the errand may.
 * Returns whether it was the guest that broke off, before the server had begun to stop it. */
bool vm_transport_relay(struct vm *vm, struct worker *worker, int stream);
