#pragma once

#include <stdatomic.h>

/* Removes a folder that hostile code has filled, and that no process uses any more. It follows no
 * link, enters no other mount, and needs two descriptors at any depth. It stops early once
 * `cancelled`, if not NULL, is set, and leaves alone a folder that another server is removing. */
void tree_remove(int dir, const char *name, const atomic_bool *cancelled);
