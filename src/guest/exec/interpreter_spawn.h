/* The start of an interpreter's process: its driver's files, descriptors and command line. */
#pragma once

#include "guest/exec/interpreter.h"

/* Fills in its process, tap and sockets. Returns -1 with errno, and leaves those for it to free. */
int interpreter_spawn(struct interpreter *interpreter, const struct interpreter_spec *spec);
