/* Parses /proc/PID/maps, whose paths are chosen by the sandbox's code. */
#pragma once

#include "guest/proc/open_files.h"

/* Modifies the line, and leaves the entry's path pointing into it. False if the line is
 * malformed. */
bool maps_parse_line(char *line, struct open_file *file);
