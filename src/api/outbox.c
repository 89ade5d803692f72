/* A copy out without a host path goes to the outbox (store/outbox.h), in four stages:
 *
 * 1. Wait for the sandbox's earlier copies. Each may use all the room that is left, so running
 *    them together would let the sandbox exceed its limit several times over.
 * 2. On the thread pool, make the directory and measure the room.
 * 3. Have the helper fill it, as it would a share. For a download, it makes a zip of a directory.
 * 4. On the thread pool, commit the copy, or remove it if any stage has failed. */
#include "api/outbox.h"

#include <limits.h>

#include "api/core/operation_private.h"
#include "base/utf8.h"
#include "store/outbox.h"

struct delivery {
    struct operation *op;
    struct copy_request request;
    api_copy_cb *done;
    void *ctx;
    TAILQ_ENTRY(delivery) link;

    struct outbox_copy copy;
    char *source, *name, *zip_name;
    char *origin; /* of the URL; NULL unless the client is on HTTP */
    char token[SECRET_SIZE];
    uv_work_t work;
    json_t *written;
    struct error err;
};

/* In order of arrival. Of each sandbox's, only the first is running. */
static TAILQ_HEAD(, delivery) deliveries = TAILQ_HEAD_INITIALIZER(deliveries);

static struct delivery *first_of(const char *sandbox)
{
    struct delivery *each;
    TAILQ_FOREACH (each, &deliveries, link)
        if (streq(each->copy.sandbox, sandbox))
            break;
    return each;
}

static char *url_of(const struct delivery *delivery, const char *name)
{
    const struct outbox_copy *copy = &delivery->copy;
    auto_buffer struct buffer path = { 0 };
    outbox_link_format(&(struct outbox_link){ copy->principal, copy->sandbox, copy->token, name },
                       &path);
    return xasprintf("%s%s", delivery->origin, path.data);
}

/* Answers, and frees the delivery, which must have left the queue. */
static void finish_delivery(struct delivery *delivery)
{
    struct outbox_copy *copy = &delivery->copy;
    const struct error *err = delivery->err.code ? &delivery->err : NULL;
    bool is_zip = json_get_flag(delivery->written, "zipped");
    const char *name = is_zip ? delivery->zip_name : delivery->name;
    auto_free char *url = !err && copy->token ? url_of(delivery, name) : NULL;
    auto_free char *path = !err && !copy->token ? xasprintf("%s/%s", copy->files, name) : NULL;
    struct copy_result result = { .host_path = path,
                                  .url = url,
                                  .is_zip = is_zip,
                                  .dropped_copies = copy->replaced,
                                  .retention_ms = outbox_retention_ms(&copy->outbox) };
    reply_decode_copy(delivery->written, &result.report);
    if (err && err->code == ERR_LIMIT && copy->next_expiry_ms > 0 &&
        copy->next_expiry_ms <= result.retention_ms) {
        delivery->op->has_retry_after = true;
        delivery->op->retry_after_ms = copy->next_expiry_ms;
    }
    outbox_clear(copy);
    delivery->done(delivery->ctx, &result, err);

    json_decref(delivery->written);
    free(delivery->source);
    free(delivery->name);
    free(delivery->zip_name);
    free(delivery->origin);
    free(delivery);
}

static void start_delivery(struct delivery *delivery);

static void commit_or_abandon(uv_work_t *work)
{
    struct delivery *delivery = container_of(work, struct delivery, work);
    if (delivery->err.code || outbox_commit(&delivery->copy, &delivery->err) < 0)
        outbox_abandon(&delivery->copy);
}

static void after_commit(uv_work_t *work, int status)
{
    struct delivery *delivery = container_of(work, struct delivery, work);
    TAILQ_REMOVE(&deliveries, delivery, link);
    struct delivery *next = first_of(delivery->copy.sandbox);
    if (next)
        start_delivery(next);
    finish_delivery(delivery);
}

static void on_filled(void *ctx, json_t *written, json_t *clone, const struct error *err)
{
    struct delivery *delivery = ctx;
    delivery->written = json_incref(written);
    if (err && json_get_flag(written, "is_full"))
        outbox_fail_as_full(&delivery->copy, &delivery->err);
    else if (err)
        delivery->err = *err;
    uv_queue_work(delivery->op->manager->loop, &delivery->work, commit_or_abandon, after_commit);
}

static void begin(uv_work_t *work)
{
    struct delivery *delivery = container_of(work, struct delivery, work);
    outbox_begin(&delivery->copy, &delivery->err);
}

static void after_begin(uv_work_t *work, int status)
{
    struct delivery *delivery = container_of(work, struct delivery, work);
    struct operation *op = delivery->op;
    if (delivery->err.code || op->is_cancelled) {
        on_filled(delivery, NULL, NULL, op->is_cancelled ? &error_cancelled : NULL);
        return;
    }
    auto_free char *path = xasprintf("%s/%s", delivery->copy.files, delivery->name);
    json_t *job = json_pack("{s:s}", "kind", "outbox");
    json_set_string(job, "directory", delivery->copy.files);
    json_set_string(job, "name", delivery->name);
    json_set_count(job, "room", delivery->copy.room);
    if (delivery->copy.token)
        json_set_string(job, "zip", delivery->zip_name);
    operation_transfer(
        op, &(struct transfer_spec){ .job = job,
                                     .op = "pack",
                                     .args = copy_guest_args(op, &delivery->request, path),
                                     .outward = true,
                                     .done = on_filled,
                                     .ctx = delivery });
}

static void start_delivery(struct delivery *delivery)
{
    operation_on_cancel(delivery->op, NULL, NULL);
    uv_queue_work(delivery->op->manager->loop, &delivery->work, begin, after_begin);
}

static void do_nothing(uv_work_t *work)
{
}

static void after_cancel(uv_work_t *work, int status)
{
    finish_delivery(container_of(work, struct delivery, work));
}

/* The answer comes on a later turn of the loop, since whoever cancels still uses the operation. */
static void cancel_waiting(void *ctx)
{
    struct delivery *delivery = ctx;
    operation_on_cancel(delivery->op, NULL, NULL);
    TAILQ_REMOVE(&deliveries, delivery, link);
    delivery->err = error_cancelled;
    uv_queue_work(delivery->op->manager->loop, &delivery->work, do_nothing, after_cancel);
}

/* Spells the path one way, so that copies of the same file can be recognized. */
static char *normalize_source(const char *path)
{
    bool is_in_home = streq(path, "~") || starts_with(path, "~/");
    const char *base = is_in_home ? GUEST_HOME : *path == '/' ? "" : GUEST_WORKSPACE;
    auto_free char *absolute = xasprintf("%s/%s", base, is_in_home ? path + 1 : path);
    return path_normalize(absolute);
}

static char *name_for(const char *source, const char *suffix)
{
    const char *name = strrchr(source, '/') + 1;
    if (!*name || streq(name, ".."))
        name = "files";
    size_t length = utf8_fit_start(name, strlen(name), NAME_MAX - strlen(suffix));
    return xasprintf("%.*s%s", (int)length, name, suffix);
}

static char *origin_of(const struct client *client)
{
    if (!*client->reached_at.host)
        return NULL;
    auto_free char *authority = endpoint_format(&client->reached_at);
    return xasprintf("%s://%s", client->is_reached_by_tls ? "https" : "http", authority);
}

void copy_to_outbox(struct operation *op, const struct copy_request *request, api_copy_cb *done,
                    void *ctx)
{
    const struct manager *manager = op->manager;
    struct delivery *delivery = xmalloc(sizeof *delivery);
    *delivery = (struct delivery){ .op = op, .request = *request, .done = done, .ctx = ctx };
    delivery->source = normalize_source(request->path);
    delivery->name = name_for(delivery->source, "");
    delivery->zip_name = name_for(delivery->source, ".zip");
    delivery->origin = origin_of(op->client);
    secret_generate(delivery->token);
    delivery->copy = (struct outbox_copy){
        .outbox = { &manager->store, manager->options.retention },
        .principal = op->client->principal,
        .sandbox = op->sandbox_id,
        .source = delivery->source,
        .token = delivery->origin ? delivery->token : NULL,
        .sandbox_limit = sandbox_spec(op->box)->limits.disk_mb * MIB,
        .principal_limit = manager->options.limits.disk_mb * MIB,
        .may_replace = request->overwrite == OVERWRITE_ALL,
    };
    TAILQ_INSERT_TAIL(&deliveries, delivery, link);
    if (first_of(op->sandbox_id) == delivery)
        start_delivery(delivery);
    else
        operation_on_cancel(op, cancel_waiting, delivery);
}
