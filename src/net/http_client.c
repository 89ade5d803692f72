#include "net/http_client.h"

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"

#define MAX_REPLY (64 * MIB)

/* libcurl is loaded on first use, because linking it would add milliseconds to every start. */

// clang-format off
#define LIBCURL_FUNCTIONS(X) \
    X(global_init) X(easy_init) X(easy_cleanup) X(easy_reset) X(easy_setopt) X(easy_getinfo) \
    X(easy_perform) X(easy_send) X(easy_recv) X(easy_strerror) X(slist_append) X(slist_free_all)
// clang-format on

/* Each member points to the libcurl function of that name, without its "curl_" prefix. */
static struct {
#define MEMBER(name) __typeof__(curl_##name) *name; /* NOLINT(bugprone-macro-parentheses) */
    LIBCURL_FUNCTIONS(MEMBER)
#undef MEMBER
} libcurl;

static struct error load_error;

static void load_once(void)
{
    void *library = dlopen("libcurl.so.4", RTLD_NOW);
    bool is_complete = library;
#define FIND(name) is_complete = is_complete && (libcurl.name = dlsym(library, "curl_" #name));
    LIBCURL_FUNCTIONS(FIND)
    if (!is_complete || libcurl.global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        error_set(&load_error, ERR_UNAVAILABLE, "Cannot load libcurl: %s. Install it (libcurl4).",
                  dlerror() ?: "it failed to initialize");
}

/* Thread-safe, and loads the library only once. */
static int libcurl_load(struct error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    *err = load_error;
    return load_error.code ? -1 : 0;
}

/* The state of one request, for libcurl's callbacks. */
struct transfer {
    struct http_service *service;
    struct http_client_request *request;
    uint64_t began_ms, active_ms;
    curl_off_t moved;
};

static int on_progress(void *ctx, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                       curl_off_t sent)
{
    struct transfer *transfer = ctx;
    if (got + sent != transfer->moved)
        transfer->active_ms = monotonic_ms();
    transfer->moved = got + sent;
    return timeout_expired(transfer->service->timeout, transfer->began_ms, transfer->active_ms);
}

static size_t on_header(const char *bytes, size_t one, size_t length, void *ctx)
{
    struct transfer *transfer = ctx;
    struct http_client_request *request = transfer->request;
    transfer->active_ms = monotonic_ms(); /* "102 Processing" counts as activity */
    buffer_append(&request->head, bytes, length);
    return request->head.length > MAX_REPLY ? 0 : length;
}

static size_t on_body(const char *bytes, size_t one, size_t length, void *ctx)
{
    const struct transfer *transfer = ctx;
    struct http_client_request *request = transfer->request;
    struct buffer *reply = &request->reply;
    buffer_append(reply, bytes, length);
    libcurl.easy_getinfo(transfer->service->handle, CURLINFO_RESPONSE_CODE, &request->status);
    for (const char *end; request->line && request->status == 200 &&
                          (end = memchr(buffer_text(reply), '\n', reply->length));) {
        request->line(request->ctx, reply->data, (size_t)(end - reply->data));
        buffer_drop(reply, (size_t)(end - reply->data) + 1);
    }
    if (request->take && request->status == 200)
        request->take(request->ctx, reply);
    return reply->length > MAX_REPLY ? 0 : length;
}

static void use_certificate_file(const struct http_service *service, CURLoption option,
                                 const char *name)
{
    auto_free char *path = xasprintf("%s/%s", service->cert_dir, name);
    if (option == CURLOPT_CAINFO || access(path, F_OK) == 0)
        libcurl.easy_setopt(service->handle, option, path);
}

static int prepare(struct http_service *service, const char *path, struct transfer *transfer,
                   struct error *err)
{
    if (libcurl_load(err) < 0)
        return -1;
    CURL *handle = service->handle = service->handle ?: libcurl.easy_init();
    auto_free char *url = xasprintf("%s%s", service->base_url, path);
    *transfer = (struct transfer){ service, NULL, monotonic_ms(), monotonic_ms(), 0 };
    libcurl.easy_reset(handle);
    libcurl.easy_setopt(handle, CURLOPT_URL, url);
    libcurl.easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
    libcurl.easy_setopt(handle, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    libcurl.easy_setopt(handle, CURLOPT_NOPROXY, service->is_remote ? NULL : "*");
    libcurl.easy_setopt(handle, CURLOPT_TCP_KEEPALIVE, 1L);
    libcurl.easy_setopt(handle, CURLOPT_UNIX_SOCKET_PATH, service->socket_path);
    libcurl.easy_setopt(handle, CURLOPT_NOPROGRESS, 0L);
    libcurl.easy_setopt(handle, CURLOPT_XFERINFOFUNCTION, on_progress);
    libcurl.easy_setopt(handle, CURLOPT_XFERINFODATA, transfer);
    if (service->cert_dir) {
        use_certificate_file(service, CURLOPT_CAINFO, "ca.pem");
        use_certificate_file(service, CURLOPT_SSLCERT, "cert.pem");
        use_certificate_file(service, CURLOPT_SSLKEY, "key.pem");
    }
    return 0;
}

static int perform(struct http_service *service, struct error *err)
{
    char detail[CURL_ERROR_SIZE] = "";
    libcurl.easy_setopt(service->handle, CURLOPT_ERRORBUFFER, detail);
    CURLcode code = libcurl.easy_perform(service->handle);
    libcurl.easy_setopt(service->handle, CURLOPT_ERRORBUFFER, NULL);
    libcurl.easy_setopt(service->handle, CURLOPT_NOPROGRESS, 1L);
    service->has_timed_out = code == CURLE_ABORTED_BY_CALLBACK;
    if (code == CURLE_OK)
        return 0;
    if (service->has_timed_out)
        return fail(err, ERR_UNAVAILABLE,
                    "%s has not answered for %.15g s. %s, or raise --backend-wait.", service->name,
                    ms_to_seconds(service->timeout.ms),
                    service->is_remote ? "Try again" : "Restart it");
    return fail(err, ERR_UNAVAILABLE, "Cannot talk to %s: %s. %s.", service->name,
                *detail && code != CURLE_COULDNT_CONNECT ? detail : libcurl.easy_strerror(code),
                service->is_remote ? "Check the network" : "Check that it is running");
}

int http_client_run(struct http_service *service, struct http_client_request *request,
                    struct error *err)
{
    struct transfer transfer;
    if (prepare(service, request->path, &transfer, err) < 0)
        return -1;
    transfer.request = request;
    CURL *handle = service->handle;
    struct curl_slist *headers = libcurl.slist_append(NULL, "Expect:");
    for (size_t i = 0; i < ARRAY_LEN(request->headers); i++)
        if (request->headers[i])
            headers = libcurl.slist_append(headers, request->headers[i]);
    libcurl.easy_setopt(handle, CURLOPT_HTTPHEADER, headers);
    libcurl.easy_setopt(handle, CURLOPT_CUSTOMREQUEST, request->method);
    if (request->body) {
        libcurl.easy_setopt(handle, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body->length);
        libcurl.easy_setopt(handle, CURLOPT_POSTFIELDS, buffer_text(request->body));
    }
    libcurl.easy_setopt(handle, CURLOPT_HEADERFUNCTION, on_header);
    libcurl.easy_setopt(handle, CURLOPT_HEADERDATA, &transfer);
    libcurl.easy_setopt(handle, CURLOPT_WRITEFUNCTION, on_body);
    libcurl.easy_setopt(handle, CURLOPT_WRITEDATA, &transfer);

    int result = perform(service, err);
    libcurl.easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &request->status);
    curl_off_t retry_after_s = 0;
    libcurl.easy_getinfo(handle, CURLINFO_RETRY_AFTER, &retry_after_s);
    request->retry_after_ms = (uint64_t)MIN(MAX(retry_after_s, 0), INT32_MAX) * 1000;
    libcurl.slist_free_all(headers);
    return result;
}

void http_client_clear(struct http_client_request *request)
{
    buffer_clear(&request->head);
    buffer_clear(&request->reply);
}

char *http_client_header(const struct http_client_request *request, const char *name)
{
    auto_free char *start = xasprintf("\n%s:", name);
    const char *value = strcasestr(buffer_text(&request->head), start);
    if (!value)
        return NULL;
    value += strlen(start) + strspn(value + strlen(start), " \t");
    return xstrndup(value, strcspn(value, "\r\n"));
}

time_t http_client_date(const struct http_client_request *request)
{
    auto_free char *text = http_client_header(request, "Date");
    struct tm date = { 0 };
    return text && strptime(text, "%a, %d %b %Y %T", &date) ? timegm(&date) : time(NULL);
}

int http_service_connect(struct http_service *service, struct error *err)
{
    struct transfer transfer;
    curl_socket_t fd = -1;
    if (prepare(service, "/", &transfer, err) < 0)
        return -1;
    libcurl.easy_setopt(service->handle, CURLOPT_CONNECT_ONLY, 1L);
    if (perform(service, err) < 0)
        return -1;
    libcurl.easy_getinfo(service->handle, CURLINFO_ACTIVESOCKET, &fd);
    return fd >= 0 ? fd : fail(err, ERR_UNAVAILABLE, "%s hung up. Try again.", service->name);
}

int http_service_send(struct http_service *service, struct buffer *queue)
{
    CURLcode code = CURLE_OK;
    for (size_t sent = 0; code == CURLE_OK && queue->length > 0; buffer_drop(queue, sent)) {
        sent = 0;
        code = libcurl.easy_send(service->handle, queue->data, queue->length, &sent);
    }
    return code == CURLE_OK || code == CURLE_AGAIN ? 0 : -1;
}

int http_service_receive(struct http_service *service, struct buffer *into, size_t most)
{
    while (into->length < most) {
        size_t count = 0, room = most - into->length;
        CURLcode code =
            libcurl.easy_recv(service->handle, buffer_reserve(into, room), room, &count);
        buffer_commit(into, count);
        if (count == 0)
            return code == CURLE_AGAIN ? 0 : -1;
    }
    return 0;
}

void http_service_close(struct http_service *service)
{
    if (service->handle)
        libcurl.easy_cleanup(service->handle);
    service->handle = NULL;
}
