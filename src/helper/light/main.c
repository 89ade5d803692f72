/* sandpit-light-helper runs the jobs that need none of the other helper's libraries. Like that one,
 * it is confined and runs one job. */
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/text.h"
#include "helper/light/jobs.h"
#include "wire/helper_control.h"

int main(void)
{
    int file;
    prctl(PR_SET_NAME, "sandpit-helper");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    json_t *job = helper_control_receive_job(&file);
    json_t *report =
        streq(json_get_string(job, "kind", ""), "in") ? copy_in(job) : snapshot_job(job, file);
    _exit(helper_control_send(HELPER_CONTROL_FD, report, -1) < 0);
}
