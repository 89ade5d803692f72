/* Starts an interpreter's process, with its driver's files, descriptors and command line. */
#pragma once

#include "guest/exec/interpreter.h"

/* Fills in the interpreter's process, pipes and sockets. On failure it returns -1 with errno, and
 * the caller frees whatever was opened. */
int interpreter_spawn(struct interpreter *interpreter, const struct interpreter_spec *spec);
