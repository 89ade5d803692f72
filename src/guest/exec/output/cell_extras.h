/* What a driver reports about a cell besides its output: notes for the result, and images'
 * paths. */
#pragma once

#include "base/json.h"

/* A zeroed one is empty. */
struct cell_extras {
    struct buffer notes, images; /* lines */
    uint64_t image_count;        /* including those whose paths were not kept */
};

void cell_extras_add_note(struct cell_extras *cell_extras, const char *bytes, size_t length);
void cell_extras_add_image(struct cell_extras *cell_extras, const char *bytes, size_t length);

/* How many bytes of a result's text the notes and images will take. */
size_t cell_extras_reserved_bytes(const struct cell_extras *cell_extras);

/* Moves everything to the reply's "notes", "pictures" and "picture_count". */
void cell_extras_take(struct cell_extras *cell_extras, json_t *reply);

/* Removes those members, and "findings", from a reply. Returns false if it had none. */
bool cell_extras_remove(json_t *reply);

void cell_extras_clear(struct cell_extras *cell_extras);
