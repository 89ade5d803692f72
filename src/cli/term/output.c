#include "cli/term/output.h"

#include <stdio.h>

#include "base/error.h"
#include "base/memory.h"

void output_json(const json_t *value)
{
    json_dumpf(value, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
    putchar('\n');
}

void output_cell(const char *text, int width)
{
    auto_free char *safe = xstrdup(text && *text ? text : "-");
    strip_controls(safe);
    printf("%-*s", width, safe);
}
