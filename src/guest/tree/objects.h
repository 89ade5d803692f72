/* Where stored bytes are. An object is a chunk of a file or a directory's listing, compressed on
 * its own. A pack is a file on the host with the objects that one save added. */
#pragma once

#include "archive/pack_range.h"
#include "guest/tree/node.h"

#define MAX_OBJECT_SIZE (256 * MIB)

struct location {
    char pack[PACK_ID_LENGTH];
    uint64_t offset;
    uint32_t length; /* 0 if the object is stored nowhere */
} __attribute__((packed));

struct object {
    struct content content;
    struct location location;
    bool is_used; /* by the snapshot at hand */
} __attribute__((packed));

struct content content_of(const void *bytes, size_t length);

static inline bool content_equals(struct content a, struct content b)
{
    return a.hash == b.hash && a.size == b.size;
}

/* The process has one table. A pointer into it is valid until the next objects_add. */
struct object *objects_add(struct content content); /* or returns the one that is there */
struct object *objects_find_stored(struct content content);

/* Marks those of a tree's chunks and listings that are stored. */
void objects_mark_used(const struct node *tree);

/* Returns the first object if `previous` is NULL, and NULL after the last. */
struct object *objects_next(struct object *previous);

void objects_reserve(size_t count);
void objects_clear(void);
