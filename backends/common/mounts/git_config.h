/* Reads the text of a git configuration file. It goes on past what git would refuse, since its
 * callers want every setting that might take effect. */
#pragma once

#include <stddef.h>

/* `name` is "section.key" in lower case, without any subsection. A key alone has the value "true".
 */
typedef void git_setting_cb(void *ctx, const char *name, const char *value);

void git_config_parse(const char *text, size_t length, git_setting_cb *visit, void *ctx);
