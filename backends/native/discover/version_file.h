/* Reads the files in which version managers record a choice. They may come from an untrusted
 * repository, so a version is only ever compared with the names of installed ones.
 *
 * Each parser appends the versions that it finds, each followed by a space. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"

/* Replaces `text` with the content of a small regular file. Returns false if there is none. */
bool version_file_read(const char *directory, const char *name, struct buffer *text);

/* Parses lines of "TOOL VERSION...", as in .tool-versions. */
void version_file_table(const char *text, const char *tool, struct buffer *versions);

/* Parses as much of TOML as versions need. `key` includes its table, as in "tools.node". The value
 * is a string, a table with `version`, or an array of those. */
void version_file_toml(const char *text, const char *key, struct buffer *versions);
