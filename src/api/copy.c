#include "api/copy.h"

#include <inttypes.h>

#include "api/core/operation_private.h"
#include "api/outbox.h"
#include "archive/checksum.h"
#include "policy/shares.h"
#include "store/replaced.h"

struct copy {
    struct operation *op;
    char *host_path;
    struct replaced replaced; /* has a path only if host files may be replaced */
    api_copy_cb *done;
    void *ctx;
};

static void on_copied(void *ctx, json_t *written, json_t *clone, const struct error *err)
{
    auto_free struct copy *copy = ctx;
    auto_free char *host_path = copy->host_path;
    auto_free char *backup_path = copy->replaced.path ? replaced_end(&copy->replaced) : NULL;
    struct copy_result result = { .host_path = host_path,
                                  .backup_path = backup_path,
                                  .retention_ms = copy->op->manager->options.retention.ms };
    reply_decode_copy(written, &result.report);
    copy->done(copy->ctx, &result, err);
}

static json_t *helper_job(bool outward, const struct host_path *host)
{
    json_t *job = json_pack("{s:s, s:o, s:o}", "kind", outward ? "out" : "in", "path",
                            json_from_text(host->path), "share", json_from_text(host->share->path));
    if (outward)
        json_set_string(job, "backup_name", REPLACED_FILES);
    return job;
}

/* The guest needs only to tell host paths apart, so it gets a checksum and not the path. */
json_t *copy_guest_args(const struct operation *op, const struct copy_request *request,
                        const char *host_path)
{
    auto_free char *host = xasprintf("%" PRIx64, checksum_path(0, host_path));
    json_t *args = json_pack("{s:o, s:s, s:b, s:b}", "path", json_from_text(request->path), "host",
                             host, "overwrite", request->overwrite != OVERWRITE_NONE,
                             "spare_changes", request->overwrite == OVERWRITE_DEFAULT);
    json_set_count(args, "limit", sandbox_spec(op->box)->limits.disk_mb * MIB);
    return args;
}

static int resolve_host_path(const struct manager *manager, const struct copy_request *request,
                             struct host_path *out, struct error *err)
{
    struct error why;
    if (!request->host_path)
        return fail(err, ERR_INVALID_ARGUMENT,
                    "A copy in needs host_path: the file or folder to copy, in a shared host "
                    "folder (see list_sandboxes). To make a file from text, use write_file.");
    if (shares_resolve(manager->options.policy, manager->store.path, request->host_path,
                       request->outward, out, &why) == 0)
        return 0;
    return fail(err, why.code, "%s%s", why.message,
                request->outward ? " To just hand it to the user, leave out host_path." : "");
}

void api_copy(struct operation *op, const struct copy_request *request, api_copy_cb *done,
              void *ctx)
{
    if (request->outward && !request->host_path) {
        copy_to_outbox(op, request, done, ctx);
        return;
    }
    const struct manager *manager = op->manager;
    bool keeps_backup = request->outward && request->overwrite == OVERWRITE_ALL;
    struct host_path host = { 0 };
    struct replaced replaced = { 0 };
    struct error err;
    if (resolve_host_path(manager, request, &host, &err) < 0 ||
        (keeps_backup && replaced_begin(&manager->store, host.path, manager->options.retention.ms,
                                        &replaced, &err) < 0)) {
        free(host.path);
        done(ctx, &(struct copy_result){ .host_path = request->host_path }, &err);
        return;
    }
    struct copy *copy = xmalloc(sizeof *copy);
    *copy = (struct copy){ op, host.path, replaced, done, ctx };
    operation_transfer(op, &(struct transfer_spec){ .job = helper_job(request->outward, &host),
                                                    .op = request->outward ? "pack" : "unpack",
                                                    .args = copy_guest_args(op, request, host.path),
                                                    .outward = request->outward,
                                                    .file = replaced.dir,
                                                    .done = on_copied,
                                                    .ctx = copy });
}

void api_copy_in_unchecked(struct operation *op, const char *host_path, const char *path,
                           api_copy_cb *done, void *ctx)
{
    struct copy *copy = xmalloc(sizeof *copy);
    *copy = (struct copy){ .op = op, .host_path = xstrdup(host_path), .done = done, .ctx = ctx };
    json_t *job = json_pack("{s:s, s:o}", "kind", "in", "path", json_from_text(host_path));
    operation_transfer(op, &(struct transfer_spec){
                               .job = job, .guest_path = path, .done = on_copied, .ctx = copy });
}
