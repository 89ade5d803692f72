/* Parses a git configuration file. Parsing continues past errors that git would reject, because
 * callers need every setting that might take effect. */
#pragma once

#include <stddef.h>

/* `name` is "section.key" in lower case, without any subsection. A bare key has the value
 * "true". */
typedef void git_setting_cb(void *ctx, const char *name, const char *value);

void git_config_parse(const char *text, size_t length, git_setting_cb *visit, void *ctx);
