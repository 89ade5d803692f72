/* The validation of one job's code. Bash is read here. Other languages' drivers parse their own,
 * and send sightings: the commands, paths and addresses in it, in the form that docs/wire.md gives.
 */
#pragma once

#include "validate/analysis.h"

/* All zeroes is a new one. */
struct validation {
    struct findings findings;
    size_t reported;
    struct buffer unfinished; /* a sighting */
};

void validation_check_script(struct validation *validation, const char *code);
void validation_add_candidates(struct validation *validation, const char *bytes, size_t length);

/* Whether what has been found keeps the code from running. */
bool validation_rejects(const struct validation *validation);

/* Sets the reply's "findings", unless an earlier reply has had them. */
void validation_report(struct validation *validation, json_t *reply);

void validation_clear(struct validation *validation);
