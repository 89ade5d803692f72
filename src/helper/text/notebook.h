/* Shows a Jupyter notebook as its cells, and edits the text of those. */
#pragma once

#include "base/json.h"
#include "text/replace.h"

/* Returns NULL unless the text is a notebook of format 4. */
json_t *notebook_parse(const struct buffer *text);

void notebook_render(const json_t *notebook, struct buffer *into);

/* Like text_replace, for the `text` from which the notebook was parsed. The old text is looked for
 * in the cells' sources, and failing that in the JSON. Everything else keeps its bytes. */
int notebook_replace(const json_t *notebook, const struct buffer *text,
                     const struct text_change *change, struct text_replaced *out,
                     struct error *err);
