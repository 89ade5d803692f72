/* Finds the toolchains and interpreters on the server's PATH, without running anything. */
#pragma once

#include "backends/native/discover/program_search.h"

/* Adds their files to the mount plan, their directories to the sandbox's PATH, and a line about
 * each to the checks. */
void toolchains_find(struct search *search);
