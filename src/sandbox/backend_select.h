/* Which of the operator's back ends a sandbox goes to. */
#pragma once

#include "backends/backend.h"

#define MAX_OFFERS 16

struct manager;

/* The back ends that the operator allows, in the order of fallback. */
struct offers {
    struct offer {
        const struct backend *backend;
        struct prices prices;
    } list[MAX_OFFERS];
    size_t count;
};

/* For each offer: a failure, after which others are tried first for a while. */
struct cool_downs {
    struct cool_down {
        uint64_t until_ms;
        struct error why;
    } of[MAX_OFFERS];
};

/* One new sandbox's way down the list. */
struct choice {
    const struct backend *named; /* the only one that may be used, or NULL */
    unsigned tried;              /* a bit for each offer */
    json_t *passed_over;         /* NULL, or the reasons by back end, in order */
    bool all_are_denied;
};

/* NULL if the operator does not allow it. */
const struct offer *offers_find(const struct offers *offers, const struct backend *backend);

/* Fails unless the operator allows the back end of this name, and it meets --min-isolation. */
const struct backend *choice_allowed(const struct manager *manager, const char *name,
                                     struct error *err);

/* The first that has not been tried and that can meet the record's "image", "gpu" and "mounts". If
 * there is none and none has been tried, `err` is set; else it has the last failure already, to
 * which the earlier ones are added. */
const struct backend *choice_next(struct choice *choice, struct manager *manager,
                                  const json_t *record, struct error *err);

/* How a launch went; `err` is NULL for success. */
void choice_note_launch(struct choice *choice, struct manager *manager,
                        const struct launch_spec *spec, const struct error *err);

void choice_clear(struct choice *choice);
