/* The default back end: Linux namespaces, seccomp and Landlock, on the host's own kernel. */
#pragma once

#include "backends/backend.h"

extern const struct backend backend_native;
