/* Works out what a pyenv shim would run, by pyenv's own rules but without its shell scripts. */
#pragma once

#include <stdbool.h>

/* Whether this folder of PATH holds pyenv's shims. */
bool pyenv_owns(const char *directory);

/* The program that the shim stands for, or NULL if no chosen version has it. The caller frees it.
 */
char *pyenv_resolve(const char *shims, const char *name);
