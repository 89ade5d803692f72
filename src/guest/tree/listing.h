/* A listing is a directory as a snapshot stores it. For each child, in the order of their names, it
 * has an entry (struct entry_header and the name), and then:
 *
 *   a regular file   for each chunk, its offset and its reference
 *   a directory      the reference to its listing; all zeroes if that is empty
 *   a symlink        its target
 *
 * A reference is a struct content and a struct location, so a snapshot needs no table of its
 * objects, and a listing's hash covers everything below it. Numbers are little-endian. A change to
 * any of this needs a new SNAPSHOT_VERSION. */
#pragma once

#include "base/buffer.h"
#include "guest/tree/objects.h"

struct reference {
    struct content content;
    struct location location;
} __attribute__((packed));

/* Bytes that are being parsed, and may be hostile. */
struct cursor {
    const char *next;
    size_t left;
};

/* Returns the next `length` bytes, or NULL if there are fewer. */
const void *cursor_take(struct cursor *cursor, uint64_t length);

/* An entry alone, with a symlink's target. `count` is stored as given. The index uses these too.
 * Parsing returns NULL if the entry is invalid. */
void entry_append(struct buffer *out, const struct node *node, uint32_t count);
struct node *entry_parse(struct cursor *cursor, uint32_t *count);

/* Appends a directory's listing. Returns false if it would refer to an object that is not stored.
 */
bool listing_encode(const struct node *directory, struct buffer *out);

/* Gives the directory its children, and adds their objects to the table. Subdirectories get only
 * their `listing`. Returns false if the bytes are invalid. */
bool listing_parse(struct node *directory, const char *bytes, size_t length);

/* Sets `listing` in each directory of the tree whose listing is stored already. */
void listing_find_stored(struct node *node);

/* A stored directory's reference as text, for the server to keep. The caller frees it. */
char *reference_format(const struct node *directory);

/* Returns a directory that has only its `listing`, or NULL. */
struct node *reference_parse(const char *text, const char *name);
