/* The job that reads and changes text in any encoding but UTF-8, and notebooks. The guest agent
 * cannot: it is static, and iconv loads its tables as shared libraries.
 *
 * The tunnel brings a line of JSON that describes the file, and then its bytes. The job's "action"
 * says what to make of them, which goes to the server as `data` messages:
 *
 *   page    a page of its text (see page.h), or with "notebook" of its cells
 *   decode  all of its text
 *   edit    its new bytes; `input` has the old text, then the new
 *   write   the bytes for the text in `input`, to replace the file
 *   append  the same, to go at its end
 *
 * The server does any writing. */
#pragma once

#include "base/json.h"
#include "helper/text/codec.h"

/* Opens the job's "encoding". Call it before the process is confined. */
int text_job_load_tables(const json_t *job, struct codec *codec, struct error *err);

/* Returns the report. `input` is a file, or -1. The process exits next, so nothing is freed. */
json_t *text_job(const json_t *job, const struct codec *codec, int input);
