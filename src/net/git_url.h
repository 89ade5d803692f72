/* Parses the location of a git repository. Does no I/O. */
#pragma once

#include "net/hosts.h"

struct git_source {
    char *url; /* without credentials; for a local repository, its path as given */
    bool local;

    struct endpoint endpoint; /* always with a port */
    bool plain;               /* http rather than https */
    char *user, *password;    /* from the URL, or NULL */
};

/* Accepts https and http URLs, local paths, and shorthands that are converted to https:
 * git@host:path, ssh://, host/path and GitHub's owner/name. Error messages never include
 * credentials. */
int git_source_parse(const char *text, struct git_source *out, struct error *err);

/* Parses a submodule's URL, which may be relative to its parent's. Only a local parent may have a
 * local submodule. */
int git_source_parse_within(const struct git_source *parent, const char *text,
                            struct git_source *out, struct error *err);

void git_source_clear(struct git_source *source);
#define auto_source __attribute__((cleanup(git_source_clear)))

/* Returns USER:PASSWORD for a secret that is either in that form already or a bare token. `user`
 * may be NULL. The caller frees the result. */
char *git_credentials(const char *host, const char *user, const char *secret);
