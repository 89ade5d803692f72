/* Paths and addresses that code has no business with, as they are written in it. */
#pragma once

#include <stdbool.h>

bool is_credential_path(const char *path);

/* A URL, or a host alone. */
bool is_metadata_address(const char *address);

/* The root or one of the system's folders in it, or all that is in one of those. */
bool is_system_directory(const char *path);
