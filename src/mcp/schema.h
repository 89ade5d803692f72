/* A tool's file in schemas/ is the one source of its listing and of its argument checks.
 * docs/contributing.md describes the keywords. */
#pragma once

#include "base/json.h"

/* The tool as tools/list shows it: only keywords that every host accepts. */
json_t *schema_publish(json_t *tool);

/* Reads arguments the way models send them, and returns them as the schema describes them: under
 * their own names, of their own types, and with defaults. `given` may be NULL. */
json_t *schema_check(json_t *tool, json_t *given, struct error *err);
