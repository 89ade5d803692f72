/* Publishes tool schemas, and checks arguments against them. A tool's file in schemas/ is the
 * single source for both. docs/contributing.md describes the keywords. */
#pragma once

#include "base/json.h"

/* The tool's entry in tools/list, with only the keywords that every MCP host accepts. */
json_t *schema_publish(json_t *tool);

/* Some MCP hosts send an object or an array as a string of JSON. This replaces each such argument
 * with its parsed value. Call it before schema_check. `tool` is only read, so any thread may call
 * it. */
void schema_parse_quoted(json_t *tool, json_t *given);

/* Checks arguments, tolerating the variations that models send. Returns them with canonical names,
 * the declared types, and defaults filled in, or NULL on failure. `given` may be NULL. */
json_t *schema_check(json_t *tool, json_t *given, struct error *err);
