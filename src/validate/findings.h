/* What validation looks for, and a list of what it has found in one piece of code. It is advice for
 * a model, and no boundary: docs/operators.md says what it misses. */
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

/* HAZARDS if there is none of that name. */
enum hazard hazard_find(const char *name);

struct findings {
    unsigned skipped; /* a bit for each hazard that is not to be reported */
    size_t count;
    struct finding {
        enum hazard hazard;
        uint64_t line;
    } items[MAX_FINDINGS];
};

void findings_add(struct findings *findings, enum hazard hazard, uint64_t line);

/* [{rule, line}] */
json_t *findings_describe(const struct findings *findings);
