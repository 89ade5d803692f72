/* Adds a Python, Node or Ruby from any installation prefix or virtual environment. */
#pragma once

#include "backends/native/discover/program_search.h"

/* Returns false, and warns, if the program cannot be used. */
bool interpreter_add(struct search *search, const char *program);
