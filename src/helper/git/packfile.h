/* Copies part of a git pack without recompressing it, which libgit2 cannot do: it would search for
 * deltas afresh, and take a hundred times as long. The formats are in gitformat-pack(5). */
#pragma once

#include "archive/pack.h"
#include "helper/git/libgit2.h"

struct packfile {
    char *path; /* without .pack or .idx */
    const unsigned char *index, *data;
    size_t index_size, data_size;
    uint32_t count;
    const git_oid *ids; /* sorted */
    bool *is_wanted;    /* for each of those; false at first */
};

/* Maps a pack and its index. Returns NULL if they cannot be read. */
struct packfile *packfile_open(const char *path);
void packfile_close(struct packfile *pack);

/* Sends a pack and an index of the wanted objects, if there are any. `odb` supplies those that are
 * stored as a delta against an unwanted one. */
int packfile_send(const struct packfile *pack, git_odb *odb, bool is_promisor,
                  struct packer *packer);
