/* What a driver says about a cell beside its output: lines for the result, and pictures. */
#pragma once

#include "base/json.h"

/* All zeroes is an empty one. */
struct cell_extras {
    struct buffer notes, images; /* lines */
    uint64_t image_count;        /* with those that were not kept */
};

void cell_extras_add_note(struct cell_extras *cell_extras, const char *bytes, size_t length);
void cell_extras_add_image(struct cell_extras *cell_extras, const char *bytes, size_t length);

/* How much of a result's text they will take. */
size_t cell_extras_reserved_bytes(const struct cell_extras *cell_extras);

/* Moves them to the reply's "notes", "pictures" and "picture_count". */
void cell_extras_take(struct cell_extras *cell_extras, json_t *reply);

/* Takes them out of a reply. False if it had none. */
bool cell_extras_remove(json_t *reply);

void cell_extras_clear(struct cell_extras *cell_extras);
