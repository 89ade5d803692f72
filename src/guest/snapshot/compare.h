/* Compares the sandbox's files with a snapshot's. Files are read only if nothing else tells. */
#pragma once

#include "guest/tree/node.h"

/* For anything but directories: the same type and bytes. The second also compares hard links. */
bool compare_bytes(struct node *current, struct node *wanted);
bool compare_content(struct node *current, struct node *wanted);

/* The same owner and mode. */
bool compare_access(const struct node *current, const struct node *wanted);

/* Both of those, throughout. Times and sockets do not count. Either may be NULL. In overlay
 * layers, neither do directories that have no files. */
bool compare_trees(struct node *current, struct node *wanted, bool are_layers);
