/* Finds the host's Chromium, and adds it to the mount plan if it is outside /usr. */
#pragma once

#include "backends/native/discover/program_search.h"

/* `setting` is --chromium, or NULL to search PATH. Returns the program's path, or NULL. */
char *chromium_find(const struct search *search, const char *setting);
