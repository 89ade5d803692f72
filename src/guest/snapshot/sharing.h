/* The parts of a snapshot that its children share (archive/system_layers.h). A save arranges them.
 * Before the first child starts, a sandbox that runs no code extracts them, and the server keeps
 * the result. */
#pragma once

#include "base/json.h"
#include "guest/tree/node.h"

/* Returns the directory TOP_SHARED for a snapshot's tree, with the parts that are large enough. */
struct node *sharing_arrange(const struct node *tree);

/* Fetches the parts that `args` names into the directory SHARED_DRAFTS in `files`, and syncs them.
 */
int sharing_extract(const json_t *args, struct error *err);
