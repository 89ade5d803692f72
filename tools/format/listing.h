/* Words the result of list_sandboxes. */
#pragma once

#include "api/list.h"
#include "tools/format/result.h"

void listing_answer(struct call *call, const struct list_result *result);
