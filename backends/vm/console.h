/* What a VM's kernel and its monitor print. One line is kept, to tell why it has ended. */
#pragma once

#include "backends/vm/vm.h"

/* Waits up to that long, and takes what has come. False once the monitor has ended. */
bool vm_read_console(struct vm *vm, int timeout_ms);
