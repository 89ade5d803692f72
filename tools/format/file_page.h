/* Words the result of read_file: a heading that says how to get the next page, and the page. */
#pragma once

#include "api/files.h"
#include "tools/format/result.h"

/* How many bytes the page may have. */
size_t file_page_budget(const struct call *call);

void file_page_answer(struct call *call, const struct read_result *result);
