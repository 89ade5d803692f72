#include "backends/native/native.h"

const struct backend *const backends[] = { &backend_native, NULL };
