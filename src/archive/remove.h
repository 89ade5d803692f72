/* Recursive removal that is safe on a hostile directory tree. */
#pragma once

#include <stdatomic.h>

/* Removes a directory that no process uses any more. This follows no symlinks, enters no other
 * mount, and needs two descriptors at any depth. It stops early if `cancelled`, which may be
 * NULL, is set. A directory that another server is removing is left alone. */
void tree_remove(int dir, const char *name, const atomic_bool *cancelled);
