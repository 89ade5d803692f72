#include "helper/tree_sender.h"

#include "archive/unpack.h"
#include "os/fd.h"
#include "wire/helper_control.h"

struct packer *tree_sender_start(const json_t *job)
{
    static struct packer packer; /* a helper process runs only one job */
    pack_start(&packer, HELPER_TUNNEL_FD, json_get_count(job, "limit", 0));
    stat(json_get_string(job, "state_dir", ""), &packer.secret);
    return &packer;
}

/* Our own error takes precedence, unless the guest
 * caused it by failing first. */
json_t *tree_sender_finish(struct packer *packer, json_t *report)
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
