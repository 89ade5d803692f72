/* The memento is the copy of the Python interpreter that goes with the latest snapshot. It sleeps
 * like a standby, but outlives its original, and leaves a copy of itself each time that it is
 * woken. */
#pragma once

#include "guest/exec/interpreter.h"

/* An interpreter's driver has answered a request for one. The pid is 0 if it could not. */
void checkpoint_take(struct interpreter *interpreter, pid_t pid);
