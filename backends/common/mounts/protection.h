/* Stops code from using a sandbox's mounts to attack the host. Git on the host runs whatever a
 * repository's configuration and hooks name, and a FIFO leads to a host process.
 *
 * protection_new and protection_free return at once. The other
 * functions block. Any thread may call them. */
#pragma once

#include "backends/common/mounts/guard.h"

struct protection;

/* Copies its arguments. `reported` is the last mount_check.repositories of an earlier launch, or
 * NULL. */
struct protection *protection_new(const struct mount *mounts, size_t count, const json_t *reported);
void protection_free(struct protection *protection);

/* Scans the mounts and plans the guards for a launch. They stay valid until the next start or
 * check. */
int protection_start(const struct launch_spec *spec, struct guards *guards, struct error *err);

/* For a backend that can add guards to a running sandbox. `add` returns -1 with errno. */
typedef int add_guards_fn(int pidfd, const struct guards *guards);
void protection_attach(struct protection *protection, add_guards_fn *add, int pidfd);

/* Call this once no process of the sandbox is left. Accepts NULL. */
void protection_end(struct protection *protection);

/* Removes the placeholders that killed servers left, and returns how many git directories had
 * any. Call this after those servers' containers are gone. */
size_t protection_remove_leftovers(const char *state_dir);

struct mount_check {
    bool scans;        /* rescan the mounts; otherwise check only earlier findings */
    bool code_has_run; /* since the last check, so code may have created what is new */

    json_t *news;         /* events are appended to this array as {kind, path, host_path} */
    json_t *repositories; /* after a scan, a key for each repository; the caller owns it */
    struct error lost;    /* if its code is set, the sandbox must stop */
};

void protection_check(struct protection *protection, struct mount_check *check);
