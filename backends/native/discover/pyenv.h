/* Resolves a pyenv shim by pyenv's own rules, without running its shell scripts. */
#pragma once

#include <stdbool.h>

/* Whether this directory on PATH holds pyenv's shims. */
bool pyenv_owns(const char *directory);

/* Returns the program that the shim would run, or NULL if no selected version has it. The caller
 * frees the result. */
char *pyenv_resolve(const char *shims, const char *name);
