/* Words the result of read_file: a heading that says how to get the next page, and the page. */
#pragma once

#include "api/files.h"
#include "tools/format/result.h"

/* How many bytes the page may have. */
size_t file_page_budget(const struct call *call);

void file_page_answer(struct call *call, const struct read_result *result);

/* The same in two steps, for a notebook. The first takes a page of its JSON, which is also the
 * answer's text if the cells cannot be read. */
int file_page_prepare(struct call *call, const struct read_result *result, struct error *err);
void file_page_answer_with_cells(struct call *call, const struct read_result *cells,
                                 const struct error *err);

/* Whether the call names an encoding or a range of bytes, and so wants the file as it is stored. */
bool file_page_wants_bytes(const struct call *call);

/* For all the file tools: the `encoding` that iconv is to handle, or NULL for UTF-8 and base64; and
 * whether `path` is that of a notebook. */
const char *file_charset(const struct call *call);
bool file_is_base64(const struct call *call);
bool file_is_notebook(const struct call *call);
