/* MCP prompts, each from a Markdown file in prompts/. docs/contributing.md describes the format. */
#pragma once

#include "base/json.h"

/* Returns {name, description, arguments, text}. */
json_t *prompt_parse(const char *name, const char *file);

/* These build an entry of prompts/list, and the result of prompts/get. */
json_t *prompt_publish(json_t *prompt);
json_t *prompt_render(const json_t *prompt, json_t *arguments, struct error *err);
