/* Validates one job's code. Bash is parsed here. For other languages the driver parses the code and
 * sends candidates: the commands, paths and addresses in it. docs/wire.md has their format, under
 * `sightings`. */
#pragma once

#include "validate/analysis.h"

/* A zeroed one is ready for use. */
struct validation {
    struct findings findings;
    size_t reported;
    struct buffer unfinished; /* a candidate whose end has not arrived */
};

void validation_check_script(struct validation *validation, const char *code);
void validation_add_candidates(struct validation *validation, const char *bytes, size_t length);

/* Whether the findings keep the code from running. */
bool validation_rejects(const struct validation *validation);

/* Sets the reply's "findings", unless there is none that an earlier reply lacked. */
void validation_report(struct validation *validation, json_t *reply);

void validation_clear(struct validation *validation);
