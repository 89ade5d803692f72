/* Prompts, each a Markdown file of prompts/. docs/contributing.md describes their form. */
#pragma once

#include "base/json.h"

/* Returns {name, description, arguments, text}. */
json_t *prompt_parse(const char *name, const char *file);

/* The entry of prompts/list, and the result of prompts/get. */
json_t *prompt_publish(json_t *prompt);
json_t *prompt_render(const json_t *prompt, json_t *arguments, struct error *err);
