/* The sandbox's side of attaching, comparing and updating a project. It runs in a child of the
 * guest agent, and does only what the helper asks: the baseline and all decisions stay on the host.
 */
#pragma once

#include <stdio.h>

#include "base/json.h"

/* Serves requests until the input ends. `unpack` reads an archive into the directory, and returns
 * the report. */
void project_serve(const char *directory, FILE *in, json_t *(*unpack)(const json_t *args),
                   const json_t *args);
