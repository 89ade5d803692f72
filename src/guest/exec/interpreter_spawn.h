/* Starts an interpreter's process, with its driver's files, descriptors and command line. */
#pragma once

#include "guest/exec/interpreter.h"

/* Fills in the interpreter's process, pipes and sockets. On failure it returns -1 with errno, and
 * the caller frees whatever was opened. */
int interpreter_spawn(struct interpreter *interpreter, const struct interpreter_spec *spec);

struct driver_command {
    /* The program, two options of its own, the driver, the mode, five for the driver, and NULL. */
    char *argv[11];
    char *script, *preload;
};

void driver_command_init(struct driver_command *command, const char *program,
                         const struct interpreter_spec *spec);
void driver_command_clear(struct driver_command *command);
#define auto_driver_command __attribute__((cleanup(driver_command_clear)))
