/* A tool's file in schemas/ is the one source of its listing and of its argument checks.
 * docs/contributing.md describes the keywords. */
#pragma once

#include "base/json.h"

/* The tool as tools/list shows it: only keywords that every host accepts. */
json_t *schema_publish(json_t *tool);

/* Some hosts send an object or an array as a string of JSON. This replaces each such argument with
 * its value, and comes before schema_check. It only reads the tool, so any thread may call it. */
void schema_parse_quoted(json_t *tool, json_t *given);

/* Reads arguments the way models send them, and returns them as the schema describes them: under
 * their own names, of their own types, and with defaults. `given` may be NULL. */
json_t *schema_check(json_t *tool, json_t *given, struct error *err);
