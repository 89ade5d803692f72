/* Gets a snapshot's objects from the helper (archive/pack_range.h), and verifies each. A process
 * has one such connection. */
#pragma once

#include "base/buffer.h"
#include "guest/tree/node.h"

void fetch_open(int tunnel);

/* Ends the requests, after which the report may be sent. */
void fetch_close(void);

/* Whether something that was fetched was not as it had been saved. */
bool fetch_found_damage(void);

/* Fills in a directory that has only its `listing`, and everything below it. Where `known`, which
 * may be NULL, has the same listing at the same path, its nodes are used instead. An entry at the
 * top that is called `skipped` is left out. Fails if the tree would take more than `limit` bytes.
 */
int fetch_tree(struct node *top, struct node *known, const char *skipped, uint64_t limit,
               struct error *err);

/* Asks for chunks: a list of struct content, which this takes. fetch_chunk then returns them, for a
 * tree_writer. */
int fetch_request(struct buffer *contents, struct error *err);
const char *fetch_chunk(struct content content, struct error *err);

/* Reads and verifies whatever is left of the last request. */
int fetch_finish(struct error *err);
