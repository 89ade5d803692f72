#include "api/text_job.h"

#include <sys/mman.h>

#include "api/core/operation_private.h"
#include "base/base64.h"
#include "os/fd.h"

struct text_job {
    struct buffer output;
    bool is_damaged;
    text_job_cb *done;
    void *ctx;
};

static void on_data(void *ctx, const char *bytes, size_t length)
{
    struct text_job *job = ctx;
    if (job->output.length > PROTOCOL_MAX_BODY || !base64_decode(&job->output, bytes, length))
        job->is_damaged = true;
}

static void on_done(void *ctx, json_t *report, json_t *clone, const struct error *err)
{
    static const struct error damaged = { ERR_INTERNAL,
                                          "The helper sent damaged text. Try again." };
    auto_free struct text_job *job = ctx;
    auto_buffer struct buffer output = job->output;
    if (!err && (job->is_damaged || output.length != json_get_count(report, "length", 0)))
        err = &damaged;
    job->done(job->ctx, err ? NULL : report, &output, err);
}

void text_job_start(struct operation *op, const char *path, json_t *settings,
                    const struct buffer *input, text_job_cb *done, void *ctx)
{
    auto_fd int file = input ? memfd_create("text", MFD_CLOEXEC) : -1;
    if (input && (file < 0 || write_all(file, input->data, input->length) < 0)) {
        struct error err;
        error_set(&err, ERR_UNAVAILABLE, "Cannot pass the text to the helper: %m. Try again.");
        json_decref(settings);
        done(ctx, NULL, NULL, &err);
        return;
    }
    struct text_job *job = xmalloc(sizeof *job);
    *job = (struct text_job){ .done = done, .ctx = ctx };
    const char *action = json_get_string(settings, "action", "");
    bool may_be_absent = streq(action, "write") || streq(action, "append");
    json_set_string(settings, "kind", "text");
    operation_transfer(
        op, &(struct transfer_spec){ .job = settings,
                                     .op = "send_file",
                                     .args = json_pack("{s:o, s:b}", "path", json_from_text(path),
                                                       "may_be_absent", may_be_absent),
                                     .file = MAX(file, 0),
                                     .data = on_data,
                                     .done = on_done,
                                     .ctx = job });
}
