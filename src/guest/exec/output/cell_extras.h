/* What a driver says about a cell beside its output: lines for the result, and pictures. */
#pragma once

#include "base/json.h"

/* All zeroes is an empty one. */
struct remarks {
    struct buffer notes, pictures; /* lines */
    uint64_t picture_count;        /* with those that were not kept */
};

void remarks_add_note(struct remarks *remarks, const char *bytes, size_t length);
void remarks_add_picture(struct remarks *remarks, const char *bytes, size_t length);

/* How much of a result's text they will take. */
size_t remarks_room(const struct remarks *remarks);

/* Moves them to the reply's "notes", "pictures" and "picture_count". */
void remarks_take(struct remarks *remarks, json_t *reply);

/* Takes them out of a reply. False if it had none. */
bool remarks_remove(json_t *reply);

void remarks_clear(struct remarks *remarks);
