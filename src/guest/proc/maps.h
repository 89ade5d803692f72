/* Parses /proc/PID/maps, whose paths are chosen by the sandbox's code. */
#pragma once

#include "guest/proc/open_files.h"

/* It changes the line, and the entry's path points into it. */
bool maps_parse_line(char *line, struct open_file *file);
