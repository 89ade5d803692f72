/* Recognizes sensitive paths and addresses as they are written in source code. Does no I/O. */
#pragma once

#include <stdbool.h>

bool is_credential_path(const char *path);

/* `address` is a URL or a bare host. */
bool is_metadata_address(const char *address);

/* Whether the path is the root or a top-level system directory, or a glob of everything in one. */
bool is_system_directory(const char *path);
