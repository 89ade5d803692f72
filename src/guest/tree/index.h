/* An index is a cache: trees as they were last scanned, with their files' chunks, and the table of
 * objects. It spares the next save or restore from reading unchanged files. */
#pragma once

#include "guest/tree/node.h"

/* Returns a directory whose children are the trees, and adds to the table the objects that it
 * lacks. An index that is missing, damaged or of another version gives an empty directory. */
struct node *index_read(int dir, const char *name);
struct node *index_parse(const char *bytes, size_t length);

/* Returns -1 with errno. */
int index_write(int dir, const char *name, const struct node *trees);
