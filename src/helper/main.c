/* sandpit-helper does the host's side of a copy out or a clone, and decodes images and text. It
 * runs as a confined process, so that the server can kill it and hostile input can do little harm.
 * It is a separate executable so that the server need not load its libraries. */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "archive/unpack.h"
#include "base/text.h"
#include "helper/jail.h"
#include "helper/jobs.h"
#include "helper/text/job.h"
#include "os/fd.h"
#include "wire/helper_control.h"

#define PICTURE_MEMORY (512 * MIB)
#define TEXT_MEMORY (1024 * MIB)
#define DECODING_CPU_S 30

static int confine_decoder(rlim_t memory, struct error *err)
{
    jail_limit_memory(memory);
    setrlimit(RLIMIT_CPU, &(struct rlimit){ DECODING_CPU_S, DECODING_CPU_S });
    return jail_enter(NULL, NULL, NULL, err);
}

static json_t *fit_pictures(const json_t *job)
{
    struct error err;
    return confine_decoder(PICTURE_MEMORY, &err) < 0
               ? report_of_error(&err)
               : pictures_fit_all(json_get_count(job, "count", 0));
}

static json_t *convert_text(const json_t *job, int input)
{
    struct error err;
    struct codec codec;
    if (text_job_load_tables(job, &codec, &err) < 0 || confine_decoder(TEXT_MEMORY, &err) < 0)
        return report_of_error(&err);
    return text_job(job, &codec, input);
}

static json_t *run_job(const char *kind, const json_t *job, int file)
{
    if (streq(kind, "out"))
        return copy_out(job, file);
    if (streq(kind, "outbox"))
        return copy_out_to_outbox(job);
    if (streq(kind, "project"))
        return project_job(job, file);
    if (streq(kind, "pictures"))
        return fit_pictures(job);
    if (streq(kind, "text"))
        return convert_text(job, file);
    return copy_clone(job);
}

int main(void)
{
    prctl(PR_SET_NAME, "sandpit-helper");
    int file;
    json_t *job = helper_control_receive_job(&file);
    const char *kind = json_get_string(job, "kind", "");
    /* A job that writes to the host must survive to finish or clean up. It sees EOF instead. */
    if (!streq(kind, "out") && !streq(kind, "project"))
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    json_t *report = run_job(kind, job, file);
    _exit(helper_control_send(HELPER_CONTROL_FD, report, -1) < 0);
}
