/* Prints JSON and table cells safely to a terminal. */
#pragma once

#include <jansson.h>

/* Escapes everything but ASCII, because a terminal would interpret some other characters. */
void output_json(const json_t *value);

/* Prints a table cell without control characters. NULL or "" prints as a dash. */
void output_cell(const char *text, int width);
