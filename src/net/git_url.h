/* Where a repository is. A pure function of the text that names it. */
#pragma once

#include "net/hosts.h"

struct git_source {
    char *url; /* with no credentials in it; for a local one, its path as given */
    bool local;

    struct endpoint endpoint; /* always with a port */
    bool plain;               /* http */
    char *user, *password;    /* as typed into the URL, or NULL */
};

/* Takes https and http URLs, paths, and the spellings that stand for an https URL: git@host:path,
 * ssh://, host/path and GitHub's owner/name. No message repeats credentials. */
int git_source_parse(const char *text, struct git_source *out, struct error *err);

/* A submodule's URL, which may be relative to its parent's. Only a local parent may name a path. */
int git_source_parse_within(const struct git_source *parent, const char *text,
                            struct git_source *out, struct error *err);

void git_source_clear(struct git_source *source);
#define auto_source __attribute__((cleanup(git_source_clear)))

/* USER:PASSWORD for a secret that is either that or a token. `user` may be NULL. The caller frees
 * it. */
char *git_login(const char *host, const char *user, const char *secret);
