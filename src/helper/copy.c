/* The jobs that send a tree into a sandbox: copying from a share, and cloning a repository. */
#include "archive/unpack.h"
#include "base/text.h"
#include "helper/git/clone.h"
#include "helper/jail.h"
#include "helper/jobs.h"
#include "os/confine.h"
#include "os/fd.h"
#include "wire/helper_control.h"

/* A small repository can expand to any size in memory. */
#define CLONE_MEMORY (4096 * MIB)

static struct packer *start_sending(const json_t *job)
{
    static struct packer packer; /* a helper process runs only one job */
    pack_start(&packer, HELPER_TUNNEL_FD, json_get_count(job, "limit", 0));
    stat(json_get_string(job, "state_dir", ""), &packer.secret);
    return &packer;
}

/* Ends the stream and reads the guest's report. Our own error takes precedence, unless the guest
 * caused it by failing first. */
static json_t *finish_sending(struct packer *packer, json_t *report)
{
    bool was_cut_off = ferror(packer->out);
    pack_finish(packer);
    json_t *written = helper_control_read_guest_report();

    if (packer->err.code && !(was_cut_off && json_object_get(written, "error")))
        return report_of_error(&packer->err);
    if (!written)
        return report_of_error(
            &(struct error){ ERR_UNAVAILABLE, "The sandbox did not finish the copy. Try again." });
    return json_pack("{s:o, s:o*}", "written", written, "clone", report);
}

static int open_source(const char *path, struct error *err)
{
    /* Check the type with O_PATH first, because merely opening a FIFO or a device has side
     * effects. */
    auto_fd int handle = open_without_links(path, O_PATH);
    struct stat status;
    if (handle >= 0 && fstat(handle, &status) == 0 && !S_ISREG(status.st_mode) &&
        !S_ISDIR(status.st_mode))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "%.300s is a pipe, a socket or a device. Name a file or a folder.", path);
    int fd = handle < 0 ? -1 : open_without_links(path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return fail(err, errno == ELOOP ? ERR_DENIED : error_code_for_errno(errno),
                    "Cannot read %.300s on the host: %m. Check the path; links must stay in the "
                    "shared folder.",
                    path);
    return fd;
}

json_t *copy_in(const json_t *job)
{
    struct packer *packer = start_sending(job);
    if (jail_enter(json_object_get(job, "shares"), NULL, NULL, &packer->err) == 0) {
        int fd = open_source(json_get_string(job, "path", ""), &packer->err);
        if (fd >= 0)
            pack_opened(packer, fd);
    }
    return finish_sending(packer, NULL);
}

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
    struct packer *packer = start_sending(job);
    struct git_source source;
    struct clone clone = { .scratch = json_get_string(job, "scratch", ""),
                           .shares = json_object_get(job, "shares"),
                           .packer = packer,
                           .report = json_object() };
    if (git_source_parse(json_get_string(job, "repo", ""), &source, &packer->err) == 0 &&
        prepare_to_clone(job, &source, &packer->err) == 0)
        clone_run(&clone, &source, json_get_string(job, "ref", NULL));
    return finish_sending(packer, clone.report);
}
