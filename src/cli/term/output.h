/* What the commands print for a person or a script. */
#pragma once

#include <jansson.h>

/* As ASCII, since a terminal would obey some other characters. */
void output_json(const json_t *value);

/* A cell of a table, with nothing in it that a terminal would obey. NULL or "" shows as a dash. */
void output_cell(const char *text, int width);
