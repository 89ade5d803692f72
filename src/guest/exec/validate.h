/* The validation of one job's code. Bash is read here. Other languages' drivers parse their own,
 * and send sightings: the commands, paths and addresses in it, in the form that docs/wire.md gives.
 */
#pragma once

#include "validate/analysis.h"

/* All zeroes is a new one. */
struct inspection {
    struct findings findings;
    size_t told;
    struct buffer unfinished; /* a sighting */
};

void inspection_read_script(struct inspection *inspection, const char *code);
void inspection_add_sightings(struct inspection *inspection, const char *bytes, size_t length);

/* Whether what has been found keeps the code from running. */
bool inspection_rejects(const struct inspection *inspection);

/* Sets the reply's "findings", unless an earlier reply has had them. */
void inspection_tell(struct inspection *inspection, json_t *reply);

void inspection_clear(struct inspection *inspection);
