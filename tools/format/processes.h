/* Shows what runs in a sandbox, in a few words each. Text is masked before it is cut, since part of
 * a secret would not be recognised. */
#pragma once

#include "tools/format/result.h"

/* Appends a description of the process. Returns its "pid", its "command" and, if kill can end it,
 * its "process_id". */
json_t *process_show(struct call *call, const struct guest_process *process, struct buffer *line);

/* Returns the start of a job's first line of code, as a string. */
json_t *process_summarize_code(struct call *call, const char *first_line);
