/* Words a browser test's report. */
#pragma once

#include "api/browser_test.h"
#include "tools/format/result.h"

void browser_result_answer(struct call *call, const struct browser_result *result);
