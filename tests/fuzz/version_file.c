/* Input: a line with a tool's name, and then a file. Checks that a version comes from the file. */
#include "backends/native/discover/version_file.h"

#include "tests/fuzz/fuzz.h"

void fuzz(struct buffer input)
{
    auto_free char *tool = take_line(&input), *text = xstrndup(buffer_text(&input), input.length);
    auto_buffer struct buffer versions = { 0 };
    version_file_table(text, tool, &versions);
    version_file_toml(text, tool, &versions);
    for (char *rest = versions.data, *version; (version = strsep(&rest, " "));)
        check(strstr(text, version));
}
