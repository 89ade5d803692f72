/* The `write` op, for a file that exists and `append`. */
#pragma once

#include "guest/core/request.h"

/* Either returns -1 or answers the request. */
int files_append(struct request *request, const char *path, struct error *err);
