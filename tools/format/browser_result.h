/* A browser test's report, as a tool's result. */
#pragma once

#include "tools/table.h"

/* The `done` of a test whose `ctx` is the call. */
void browser_result_answer(void *ctx, json_t *report, const struct error *err);
