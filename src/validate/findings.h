/* The hazards that validation looks for, and a list of those found in one piece of code. Validation
 * is advice to the model, not a security boundary: docs/operators.md says what it misses. */
#pragma once

#include "base/json.h"

#define MAX_FINDINGS 10

enum hazard {
    HAZARD_DOWNLOAD,
    HAZARD_DECODED,
    HAZARD_REVERSE_SHELL,
    HAZARD_FORK_BOMB,
    HAZARD_WIPE,
    HAZARD_CREDENTIALS,
    HAZARD_METADATA,
    HAZARDS,
};

extern const struct hazard_rule {
    const char *name, *severity, *advice;
} hazard_rules[HAZARDS];

/* Returns HAZARDS if no rule has this name. */
enum hazard hazard_find(const char *name);

struct findings {
    unsigned skipped; /* a bit mask of hazards not to report */
    size_t count;
    struct finding {
        enum hazard hazard;
        uint64_t line;
    } items[MAX_FINDINGS];
};

void findings_add(struct findings *findings, enum hazard hazard, uint64_t line);

/* Returns [{rule, line}]. */
json_t *findings_describe(const struct findings *findings);
