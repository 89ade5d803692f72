#include "e2b/uploads.h"

#include <inttypes.h>
#include <openssl/crypto.h>

#include "e2b/handlers.h"
#include "os/fd.h"

#define KEEP_MS 3600000
#define MAX_UPLOADS 256
#define MAX_WAITING MIB

struct upload {
    struct principal *principal;
    char token[SECRET_SIZE], hash[128];
    int fd; /* -1 until it begins */
    uint64_t size, offered_ms;
    bool is_complete, is_busy;
    LIST_ENTRY(upload) link;
};

static void upload_free(struct upload *upload)
{
    LIST_REMOVE(upload, link);
    closep(&upload->fd);
    free(upload);
}

/* Drops those that are old, and the principal's oldest beyond the limits. Returns what theirs take.
 */
static uint64_t prune(struct e2b *e2b, const struct principal *principal)
{
    uint64_t bytes = 0, count = 0, limit = e2b->manager->options.limits.disk_mb * MIB;
    for (struct upload *each = LIST_FIRST(&e2b->uploads), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        bool is_theirs = each->principal == principal;
        bool is_extra = is_theirs && (++count > MAX_UPLOADS || bytes + each->size > limit);
        if (!each->is_busy && (is_extra || uv_now(e2b->manager->loop) - each->offered_ms > KEEP_MS))
            upload_free(each);
        else if (is_theirs)
            bytes += each->size;
    }
    return bytes;
}

void uploads_clear(struct e2b *e2b)
{
    for (struct upload *each = LIST_FIRST(&e2b->uploads), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        upload_free(each);
    }
}

static struct upload *find_by_token(const struct e2b *e2b, const char *token)
{
    struct upload *upload;
    LIST_FOREACH (upload, &e2b->uploads, link)
        if (upload->fd < 0 && strlen(token) == SECRET_SIZE - 1 &&
            CRYPTO_memcmp(token, upload->token, SECRET_SIZE) == 0)
            break;
    return upload;
}

struct principal *uploads_find_owner(const struct e2b *e2b, const char *token)
{
    const struct upload *upload = find_by_token(e2b, token);
    return upload && !upload->principal->is_revoked ? upload->principal : NULL;
}

int uploads_open(const struct e2b *e2b, const struct principal *principal, const char *hash)
{
    const struct upload *upload;
    LIST_FOREACH (upload, &e2b->uploads, link)
        if (upload->is_complete && upload->principal == principal && streq(upload->hash, hash))
            return fcntl(upload->fd, F_DUPFD_CLOEXEC, 0);
    return -1;
}

void e2b_offer_upload(struct e2b_call *call)
{
    struct upload *upload = xmalloc(sizeof *upload);
    *upload = (struct upload){ call->principal, .fd = -1,
                               .offered_ms = uv_now(call->e2b->manager->loop) };
    secret_generate(upload->token);
    snprintf(upload->hash, sizeof upload->hash, "%s", e2b_word(call, 1));
    bool is_secure = call->e2b->routes->options->key ||
                     starts_with(httpd_header(call->request, "X-Forwarded-Proto") ?: "", "https");
    auto_free char *url = xasprintf("%s://%s" UPLOAD_PATH_PREFIX "%s", is_secure ? "https" : "http",
                                    httpd_header(call->request, "Host"), upload->token);
    LIST_INSERT_HEAD(&call->e2b->uploads, upload, link);
    prune(call->e2b, call->principal);
    e2b_reply(call, 201, json_pack("{s:b, s:o}", "present", false, "url", json_from_text(url)));
}

/* Receiving */

struct receiving {
    struct e2b_call *call;
    struct upload *upload;
    uv_work_t work;
    struct buffer writing; /* not empty while the thread pool has it */
    int error;
};

static void on_input(struct e2b_call *call);

static void write_part(uv_work_t *work)
{
    struct receiving *receiving = container_of(work, struct receiving, work);
    if (write_all(receiving->upload->fd, receiving->writing.data, receiving->writing.length) < 0)
        receiving->error = errno;
}

static void on_part_written(uv_work_t *work, int status)
{
    struct receiving *receiving = container_of(work, struct receiving, work);
    buffer_clear(&receiving->writing);
    on_input(receiving->call);
}

static void on_input(struct e2b_call *call)
{
    struct receiving *receiving = call->state;
    struct upload *upload = receiving->upload;
    uint64_t limit_mb = call->e2b->manager->options.limits.disk_mb;
    e2b_pause_input(call, call->received.length > MAX_WAITING && receiving->writing.length > 0);
    if (receiving->writing.length > 0)
        return;
    upload->size += call->received.length;
    if (!call->request || receiving->error || prune(call->e2b, call->principal) > limit_mb * MIB) {
        upload_free(upload);
        e2b_fail_with(call, ERR_LIMIT,
                      "The files cannot be stored: %s. They may take %" PRIu64 " MB (--disk-mb).",
                      strerrordesc_np(receiving->error ?: EFBIG), limit_mb);
    } else if (call->received.length > 0) {
        receiving->writing = buffer_take(&call->received);
        uv_queue_work(call->e2b->manager->loop, &receiving->work, write_part, on_part_written);
    } else if (call->has_body_ended) {
        upload->is_complete = true;
        upload->is_busy = false;
        e2b_reply(call, 200, NULL);
    }
}

void e2b_receive_upload(struct e2b_call *call)
{
    static const struct e2b_hooks hooks = { .input = on_input, .cancel = on_input };
    struct receiving *receiving = e2b_set_state(call, sizeof *receiving, &hooks);
    struct upload *upload = find_by_token(call->e2b, e2b_word(call, 0));
    auto_free char *path = xasprintf("%s/.upload-XXXXXX", call->e2b->manager->store.path);
    upload->is_busy = true;
    upload->fd = mkostemp(path, O_CLOEXEC);
    *receiving = (struct receiving){ call, upload, .error = upload->fd < 0 ? errno : 0 };
    unlink(path);
}
