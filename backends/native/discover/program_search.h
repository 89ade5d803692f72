/* The state of a search for the host's programs, and the ways to show them in a sandbox. */
#pragma once

#include <glob.h>

#include "backends/native/rootfs/mount_plan.h"
#include "base/json.h"

#define SYSTEM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* How many symlinks are followed from a program on PATH. */
#define MAX_LINKS 8

#define auto_glob __attribute__((cleanup(globfree)))

struct search {
    const char *const *private_directories; /* real paths; the state directory first, NULL last */
    bool runs_as_other_user; /* code runs as a user that owns none of the host's files */
    struct mount_plan *mount_plan;
    json_t *checks; /* for `sandpit doctor` */

    /* ":DIRECTORY" for each one that goes before or after SYSTEM_PATH. */
    struct buffer path_before, path_after;
    struct buffer variables; /* an array of allocated "NAME=value" strings */
};

/* Returns the sandbox's environment, ending with `others` and NULL. It is never freed. */
char **search_finish(struct search *search, char *const *others);

/* The first call for a directory, or for a variable, wins. */
void search_add_to_path(struct search *search, const char *directory, bool is_after_system);
void search_set_variable(struct search *search, const char *name, const char *value);
bool search_has_on_path(const struct search *search, const char *directory);

/* These return why a resolved installation prefix must not be mounted, or NULL. Its programs are
 * in `bin`, or for the second function in PREFIX/bin. */
const char *search_check(const struct search *search, const char *prefix, const char *bin);
const char *search_check_prefix(const struct search *search, const char *prefix);

/* Adds a warning for `sandpit doctor`. */
void search_skip(const struct search *search, const char *name, const char *path,
                 const char *reason);

/* Whether the host's resolved path is already visible in the sandbox. */
bool search_is_visible(const struct search *search, const char *path);

/* Whether so many mounts are planned that the rest must be kept for interpreters and Chromium. */
bool search_is_full(const struct search *search);

/* Forgets all but the first `count` entries of the mount plan. */
void search_undo(struct search *search, size_t count);

/* Mounts the path read-only, if it exists. A symlink stays a symlink, and exposes nothing. */
void expose_path(struct search *search, const char *path);
void expose_link(struct search *search, const char *path, const char *target);

/* Exposes what matches `parts`, which are space-separated patterns relative to `prefix`. */
void expose_parts(struct search *search, const char *prefix, const char *parts);

/* Exposes the parts of a Unix installation prefix that hold programs and libraries. */
void expose_prefix(struct search *search, const char *prefix);

/* Puts a file with this text in place of the host's, unless its directory is visible. */
void expose_replacement(struct search *search, const char *directory, const char *name,
                        const char *text);

/* Lists what matches the space-separated patterns in `directory`, which is taken literally. */
glob_t glob_in(const char *directory, const char *patterns);

bool exists_in(const char *directory, const char *name);

/* Returns the resolved path of `name` in `directory`, or NULL. The caller frees the result. */
char *realpath_in(const char *directory, const char *name);

/* Returns the resolved directory that the server's variable names, by default `in_home` in the
 * home directory, or NULL. The caller frees the result. */
char *directory_from_variable(const char *variable, const char *in_home);

bool is_executable_file(const char *path);

/* Tells an executable from a wrapper script. */
bool is_elf_file(const char *path);
