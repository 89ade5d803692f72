/* Relays the stream between the server and a running VM's guest agent. */
#pragma once

#include "backends/vm/vm.h"

/* Relays until either side closes, and pauses the VM when a suspend is requested. Returns true if
 * the guest closed first, before the server had begun to stop the sandbox. */
bool vm_transport_relay(struct vm *vm, struct worker *worker, int stream);
