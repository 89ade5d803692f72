/* A row of the table in toolchains.c, and the functions that rows name. */
#pragma once

#include "backends/native/discover/program_search.h"

/* A directory on PATH that a row has matched. */
struct match {
    const struct toolchain *toolchain;
    const char *directory;
    const char *root; /* the part of `directory` that the row's pattern matched */
    char *bin;        /* the result: an allocated directory for the sandbox's PATH, or NULL */
};

/* A directory is compared with the rows of each kind in this order. */
enum toolchain_kind {
    KIND_SHIMS,     /* a version manager's shims; only the first row that matches is used */
    KIND_MANAGED,   /* anywhere in what a manager installed; likewise */
    KIND_PROGRAM,   /* any directory with a certain program in it */
    KIND_INSTALLED, /* where a toolchain puts the programs that it installs */
};

struct toolchain {
    enum toolchain_kind kind;
    const char *name;

    /* The row applies if `pattern` matches the directory or, for KIND_MANAGED, one of its parents,
     * and `marker` exists there. In a pattern, "*" matches any text and a final "?" the rest of one
     * component. "$NAME" matches the directory that the server's variable names. */
    const char *pattern, *marker;

    /* Shims have `resolve`, which appends ":DIRECTORY" for each one whose programs they would run.
     * Other rows have `expose`, which returns the reason for a failure, or NULL. */
    void (*resolve)(const struct search *search, const struct match *match,
                    struct buffer *directories);
    const char *(*expose)(struct search *search, struct match *match);

    /* For shims: the variable and the space-separated files that select a version. */
    const char *variable, *version_files;

    const char *parts;   /* what else to mount, as patterns below the parent of bin */
    const char *own_bin; /* where it installs programs, in the sandbox's home directory */
};

/* shims.c */
void resolve_pyenv(const struct search *search, const struct match *match,
                   struct buffer *directories);
void resolve_asdf(const struct search *search, const struct match *match,
                  struct buffer *directories);
void resolve_volta(const struct search *search, const struct match *match,
                   struct buffer *directories);

/* toolchain_mounts.c */
const char *expose_release(struct search *search, struct match *match);
const char *expose_bin(struct search *search, struct match *match);
const char *expose_scripts(struct search *search, struct match *match);
const char *expose_program(struct search *search, struct match *match);
const char *expose_go(struct search *search, struct match *match);
const char *expose_rustup(struct search *search, struct match *match);
const char *expose_homebrew(struct search *search, struct match *match);

/* nix.c */
const char *expose_nix(struct search *search, struct match *match);

#define REASON_UNRESOLVED "its path cannot be resolved"
#define REASON_FULL "a sandbox has no room for more mounts (put it earlier on PATH)"
