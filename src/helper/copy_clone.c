/* The job that clones a repository into a sandbox. */
#include "base/memory.h"
#include "helper/git/clone.h"
#include "helper/jail.h"
#include "helper/jobs.h"
#include "helper/tree_sender.h"
#include "os/confine.h"
#include "os/fd.h"

/* A small repository can expand to any size in memory. */
#define CLONE_MEMORY (4096 * MIB)

static int prepare_to_clone(const json_t *job, const struct git_source *source, struct error *err)
{
    const char *scratch = json_get_string(job, "scratch", "");
    /* A local .git can refer to other host paths in too many ways to check, so rely on Landlock. */
    if (source->local && !landlock_usable_version())
        return fail(err, ERR_UNAVAILABLE,
                    "Cloning from a shared folder needs Landlock, which this kernel lacks. Use "
                    "copy_files instead.");
    if (mkdir(scratch, 0700) < 0)
        return fail(err, error_code_for_errno(errno),
                    "Cannot make a folder in the state folder: %m.");
    jail_limit_memory(CLONE_MEMORY);
    if (clone_init(err) < 0)
        return -1;

    json_auto_t *readable = source->local ? jail_shares(job) : NULL;
    return jail_enter(readable, scratch, NULL, err);
}

json_t *copy_clone(const json_t *job)
{
    struct packer *packer = tree_sender_start(job);
    struct git_source source;
    struct clone clone = { .scratch = json_get_string(job, "scratch", ""),
                           .shares = json_object_get(job, "shares"),
                           .packer = packer,
                           .report = json_object() };
    if (git_source_parse(json_get_string(job, "repo", ""), &source, &packer->err) == 0 &&
        prepare_to_clone(job, &source, &packer->err) == 0)
        clone_run(&clone, &source, json_get_string(job, "ref", NULL));
    return tree_sender_finish(packer, clone.report);
}
