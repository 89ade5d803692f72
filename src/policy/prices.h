/* The prices of a backend's sandboxes, in the operator's currency. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

enum price_unit {
    PER_HOUR,
    PER_CPU_HOUR,  /* CPU time actually used */
    PER_VCPU_HOUR, /* this and the next are charged on the sandbox's limits */
    PER_GIB_HOUR,
    PER_GB_OUT,
    PER_GPU_HOUR,
    PRICE_UNITS,
};

struct prices {
    double of[PRICE_UNITS];
};

/* Parses a list such as "hour=0.1,gb_out=0.09". Units that it omits keep their prices. */
int prices_parse(const char *list, struct prices *prices, struct error *err);

bool prices_are_zero(const struct prices *prices);
