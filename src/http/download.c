/* A download alternates between the thread pool, which opens the file and reads it a part at a
 * time, and the connection, which asks for the next part when it has sent the last. So the loop
 * never waits for the disk, and a download holds one part in memory however slow its client is.
 *
 * Anyone can ask for a URL, so lookups are bounded in all. Once a token has proved valid, the
 * download counts against its principal instead, and delays a drain as a call does. */
#include "http/download.h"

#include "http/errors.h"
#include "os/fd.h"
#include "store/outbox.h"

#define PART_SIZE (256 * KIB)
#define MAX_LOOKUPS 256
#define MAX_PER_PRINCIPAL 32

/* Freed once the request is gone and the thread pool has closed the file. */
struct download {
    struct routes *routes;
    struct httpd_request *request; /* NULL once the request is gone */
    struct principal *owner;       /* NULL until the reply has begun */
    bool is_delete;
    char *path; /* holds the link's strings */
    struct outbox_link link;

    uv_work_t work;
    bool is_working;
    int fd, error;
    uint64_t unread;
    struct buffer part;
};

static void refuse_as_unknown(struct httpd_request *request)
{
    http_refuse(request, 404,
                "There is no such download. It may have expired; copy the file out again.");
}

static void start_work(struct download *download, uv_work_cb work, uv_after_work_cb after)
{
    download->is_working = true;
    uv_queue_work(download->routes->manager->loop, &download->work, work, after);
}

/* Closing a large file that has been deleted can block. */
static void close_file(uv_work_t *work)
{
    closep(&container_of(work, struct download, work)->fd);
}

static void after_close(uv_work_t *work, int status)
{
    auto_free struct download *download = container_of(work, struct download, work);
    free(download->path);
    buffer_clear(&download->part);
    if (!download->owner)
        return;
    download->owner->downloads--;
    routes_end_request(download->routes);
}

/* Returns whether the request is still there. */
static bool end_work(struct download *download)
{
    download->is_working = false;
    if (!download->request)
        start_work(download, close_file, after_close);
    return download->request;
}

static void on_gone(void *ctx)
{
    struct download *download = ctx;
    download->request = NULL;
    if (!download->is_working)
        start_work(download, close_file, after_close);
}

/* Sending */

static void read_part(uv_work_t *work)
{
    struct download *download = container_of(work, struct download, work);
    size_t wanted = MIN(download->unread, PART_SIZE);
    ssize_t count = read(download->fd, buffer_reserve(&download->part, wanted), wanted);
    buffer_commit(&download->part, (size_t)MAX(count, 0));
    /* After an error the reply ends short of its Content-Length, which tells the client. */
    download->unread = count > 0 ? download->unread - (uint64_t)count : 0;
}

static void after_read(uv_work_t *work, int status)
{
    struct download *download = container_of(work, struct download, work);
    if (end_work(download))
        httpd_write(download->request, &download->part, download->unread == 0);
}

static void on_writable(void *ctx)
{
    struct download *download = ctx;
    if (!download->is_working)
        start_work(download, read_part, after_read);
}

/* RFC 6266: the exact name percent-encoded, after a plain one for clients such as curl. */
static void append_disposition(struct buffer *into, const char *name)
{
    buffer_puts(into, "attachment; filename=\"");
    for (const unsigned char *at = (const void *)name; *at; at++)
        buffer_printf(into, "%c", *at < ' ' || *at > '~' || strchr("\"\\%;", *at) ? '_' : *at);
    buffer_puts(into, "\"; filename*=UTF-8''");
    append_percent_encoded(into, name);
}

/* The file is the sandbox's, so a browser must never run it as a page of this origin. */
static void begin_reply(struct download *download)
{
    struct httpd_request *request = download->request;
    auto_buffer struct buffer disposition = { 0 };
    append_disposition(&disposition, download->link.name);
    httpd_open_sized_stream(request, "application/octet-stream", download->unread);
    httpd_add_header(request, "Content-Disposition", disposition.data);
    httpd_add_header(request, "X-Content-Type-Options", "nosniff");
    httpd_add_header(request, "Content-Security-Policy", "sandbox; default-src 'none'");
    httpd_add_header(request, "Cross-Origin-Resource-Policy", "same-origin");
    httpd_add_header(request, "Referrer-Policy", "no-referrer");
}

static void admit(struct download *download)
{
    struct principal *owner = routes_principal(download->routes, download->link.principal);
    download->request->principal = owner->name;
    if (owner->downloads >= MAX_PER_PRINCIPAL) {
        http_refuse(download->request, 429,
                    "%d downloads are under way. Try again when some have ended.",
                    MAX_PER_PRINCIPAL);
        return;
    }
    download->owner = owner;
    owner->downloads++;
    download->routes->load.requests++;
    begin_reply(download);
}

/* Finding the file */

static void look_up(uv_work_t *work)
{
    struct download *download = container_of(work, struct download, work);
    const struct manager *manager = download->routes->manager;
    struct outbox outbox = { &manager->store, manager->options.retention };
    download->fd = outbox_open(&outbox, &download->link, &download->unread);
    download->error = download->fd < 0 ? errno : 0;
    if (download->fd >= 0 && download->is_delete)
        outbox_remove(&outbox, &download->link);
}

static void after_look_up(uv_work_t *work, int status)
{
    struct download *download = container_of(work, struct download, work);
    struct httpd_request *request = download->request;
    download->routes->download_lookups--;
    if (!end_work(download))
        return;
    if (download->error == ENOENT)
        refuse_as_unknown(request);
    else if (download->error)
        http_refuse(request, 500, "Cannot open the file: %s. Try again, or tell the operator.",
                    strerror(download->error));
    else if (download->is_delete)
        httpd_reply(request, 204, NULL, &(struct buffer){ 0 });
    else
        admit(download);
}

static void on_end(void *ctx)
{
    struct download *download = ctx;
    struct routes *routes = download->routes;
    if (routes->is_draining) {
        http_refuse(download->request, 503, "The server is closing. Try again shortly.");
    } else if (routes->download_lookups >= MAX_LOOKUPS) {
        http_refuse(download->request, 429, "Too many downloads are starting. Try again shortly.");
    } else {
        routes->download_lookups++;
        start_work(download, look_up, after_look_up);
    }
}

/* A request with a body is refused before it gets a reader: otherwise anyone could hold connections
 * open with bodies that never end. */
static void begin(struct routes *routes, const struct principal *deleter,
                  struct httpd_request *request)
{
    static const struct httpd_reader reader = { .end = on_end,
                                                .gone = on_gone,
                                                .writable = on_writable };
    auto_free char *path = xstrdup(request->path);
    struct outbox_link link;
    if (httpd_body_length(request) > 0 || httpd_header(request, "Transfer-Encoding")) {
        http_refuse(request, 400, "Send this request without a body.");
        return;
    }
    if (!outbox_link_parse(path, &link) || (deleter && !streq(deleter->name, link.principal))) {
        refuse_as_unknown(request);
        return;
    }
    struct download *download = xmalloc(sizeof *download);
    *download = (struct download){ .routes = routes,
                                   .request = request,
                                   .is_delete = deleter,
                                   .path = path,
                                   .link = link,
                                   .fd = -1 };
    path = NULL;
    httpd_read(request, &reader, download);
}

void download_begin(struct routes *routes, struct httpd_request *request)
{
    begin(routes, NULL, request);
}

void download_delete(struct routes *routes, const struct principal *principal,
                     struct httpd_request *request)
{
    begin(routes, principal, request);
}
