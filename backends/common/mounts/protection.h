/* Keeps code from using a sandbox's mounts against the host's git and the host's FIFOs.
 *
 * A launch scans the mounts and carries out the guards that result. The host goes on changing them:
 * `git config` replaces its file, which takes the read-only mount away with the old one. So the
 * server repeats the search, and adds the guards that are missing. Where the backend cannot do
 * that, the sandbox has to stop. A repository that appears while code runs is left unguarded, so
 * that code can go on working with it. One that appears between calls is guarded at once, if
 * the backend can. It is reported all the same, as a thread may have made it. A mere linked
 * worktree of the host's is always guarded, and is not reported.
 *
 * All but the first three functions block. Any thread may call them. */
#pragma once

#include "backends/common/mounts/guard.h"

struct protection;

/* Copies its arguments. `told` is the last `repositories` of an earlier launch, or NULL. */
struct protection *protection_new(const struct mount *mounts, size_t count, const json_t *told);
void protection_free(struct protection *protection);

/* Whether protection_check has anything to do. */
bool protection_needs_checks(const struct protection *protection);

/* For a launch. The guards are good until the first check. `has_landlock` says that code cannot
 * write to a read-only mount outside the sandbox's own directories, not even to a FIFO. */
int protection_start(const struct launch_spec *spec, bool has_landlock, struct guards *guards,
                     struct error *err);

/* For a backend that can add guards to a running sandbox. `add` returns -1 with errno. */
typedef int add_guards_fn(int pidfd, const struct guards *guards);
void protection_attach(struct protection *protection, add_guards_fn *add, int pidfd);

/* Once no process of the sandbox is left. It takes NULL. */
void protection_end(struct protection *protection);

/* Removes what killed servers left in the host's git directories, and returns in how many. Call it
 * after their containers are gone. */
size_t protection_remove_leftovers(const char *state_dir);

struct mount_check {
    bool scans;        /* else only what was found before is examined */
    bool code_has_run; /* since the last check, so what is new may be its work */

    json_t *news;         /* each is added to this array as {kind, path, host_path} */
    json_t *repositories; /* after a scan: a key for each one. The caller owns it. */
    struct error lost;    /* if its code is set, the sandbox must stop */
};

void protection_check(struct protection *protection, struct mount_check *check);
