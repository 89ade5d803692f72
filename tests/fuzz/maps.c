/* Input: a line of /proc/PID/maps. Checks that the path points into the line, and that only a
 * shared mapping counts as writing to a file. */
#include "guest/proc/maps.h"
#include "tests/fuzz/fuzz.h"

void fuzz(struct buffer input)
{
    auto_free char *line = take_line(&input);
    const char *end = line + strlen(line);
    struct open_file file = { 0 };
    if (!maps_parse_line(line, &file))
        return;
    check(file.path >= line && file.path + strlen(file.path) <= end);
    check(!file.is_read_write || file.kind == OPEN_SHARED_MAPPING);
}
