#include "api/copy.h"

#include <inttypes.h>

#include "api/core/operation_private.h"
#include "api/outbox.h"
#include "archive/checksum.h"
#include "os/fd.h"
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
                                  .encoded = written,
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
    if (!request->outward && request->name)
        json_set_string(args, "name", request->name);
    return args;
}

/* The helper is still confined, to the directory that the copy is in. The caller frees its path. */
static int resolve_users_path(const struct manager *manager, const struct copy_request *request,
                              struct share *share, struct host_path *out, struct error *err)
{
    struct stat status;
    auto_free char *given = path_resolve(request->host_path);
    bool is_directory = given && stat(given, &status) == 0 && S_ISDIR(status.st_mode);
    auto_free char *path = request->outward && is_directory && request->name
                               ? path_join(given, request->name)
                               : xstrdup(request->host_path);
    auto_free char *real = path_resolve(path) ?: xstrdup(path);
    bool is_its_own = is_directory && streq(real, given);
    *share = (struct share){ is_its_own ? xstrdup(real) : path_parent(real), true };
    if (access(request->outward ? share->path : real, F_OK) < 0)
        return fail(err, error_code_for_errno(errno), "Cannot find %.500s on the host: %m.",
                    request->outward ? share->path : real);
    return shares_resolve(&(struct policy){ .shares = share, .share_count = 1 },
                          manager->store.path, real, request->outward, out, err);
}

static int resolve_host_path(const struct manager *manager, const struct copy_request *request,
                             struct share *own_share, struct host_path *out, struct error *err)
{
    struct error why;
    if (request->is_from_user)
        return resolve_users_path(manager, request, own_share, out, err);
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
    struct share own_share = { 0 };
    int resolved = resolve_host_path(manager, request, &own_share, &host, &err);
    auto_free char *own_share_path = own_share.path;
    if (resolved < 0 ||
        (keeps_backup && replaced_begin(&manager->store, host.path, manager->options.retention.ms,
                                        &replaced, &err) < 0)) {
        free(host.path);
        done(ctx, &(struct copy_result){ .host_path = request->host_path }, &err);
        return;
    }
    struct copy *copy = xmalloc(sizeof *copy);
    *copy = (struct copy){ op, host.path, replaced, done, ctx };
    json_t *job = helper_job(request->outward, &host);
    if (own_share_path)
        json_object_set_new(job, "shares", json_pack("[o]", json_from_text(own_share_path)));
    operation_transfer(op, &(struct transfer_spec){ .job = job,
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
