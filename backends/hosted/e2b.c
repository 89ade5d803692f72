/* The e2b backend. E2B's API creates and removes machines, and envd, a daemon on each machine, runs
 * commands there. Tested only against mocks. */
#include <endian.h>
#include <stdio.h>

#include "backends/common/labels.h"
#include "backends/common/worker.h"
#include "backends/hosted/gc.h"
#include "backends/hosted/lifecycle.h"
#include "backends/hosted/provider.h"
#include "backends/table.h"
#include "base/base64.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/embedded.h"
#include "wire/protocol.h"

#define ENVD_PORT "49983"
#define DEFAULT_DOMAIN "e2b.app"
/* In the Connect protocol, each streamed message is preceded by a flag byte and a length. */
#define ENVELOPE_SIZE 5
#define ENVELOPE_IS_LAST 2

static int load_account(struct account *account, struct error *err)
{
    if (account_getenv("E2B_API_KEY", &account->key, err) < 0 ||
        account_getenv("E2B_DOMAIN", &account->domain, err) < 0 ||
        account_getenv("E2B_API_URL", &account->api_url, err) < 0 ||
        account_getenv("E2B_SANDBOX_URL", &account->machines_url, err) < 0)
        return -1;
    account->domain = account->domain ?: xstrdup(DEFAULT_DOMAIN);
    account->api_url = account->api_url ?: xasprintf("https://api.%s", account->domain);
    if (account->key)
        return 0;
    return fail(
        err, ERR_UNAVAILABLE,
        "E2B_API_KEY is not set. Put a key from E2B's dashboard in the server's environment.");
}

/* E2B answers 403 "blocked" for a team without credit, and 409 while a sandbox is being paused. */
static enum api_error classify_error(long status, const char *message, enum api_error fallback)
{
    if (status == 403)
        return strstr(message, "blocked") ? API_QUOTA : API_REFUSED;
    return status == 409 ? API_TRANSIENT : fallback;
}

/* E2B's API */

static json_t *with_timeout(const struct machine *machine, json_t *body)
{
    json_set_count(body, "timeout", (machine->spec->host->hosted_timeout_ms + 999) / 1000);
    return body;
}

static const char *domain_of(const struct api_client *client, const struct machine *machine)
{
    const char *domain = json_get_string(machine->details, "domain", "");
    return *domain ? domain : client->account.domain;
}

static int store_details(struct api_client *client, struct machine *machine, json_t *reply)
{
    if (!reply)
        return -1;
    json_decref(machine->details);
    machine->details = reply;
    const char *id = json_get_string(reply, "sandboxID", "");
    if (!api_id_is_valid(id) || strpbrk(json_get_string(reply, "envdAccessToken", ""), "\r\n"))
        return api_client_fail(client, API_REFUSED, "describe the sandbox",
                               "its reply is not E2B's");
    snprintf(machine->id, sizeof machine->id, "%s", id);
    return 0;
}

static int create(struct api_client *client, struct machine *machine)
{
    bool is_public = machine->spec->host->public_urls;
    auto_http_client_request struct http_client_request fetch = { .method = "POST" };
    json_t *body =
        json_pack("{s:s, s:O, s:b, s:b, s:{s:b}}", "templateID", machine->spec->image, "metadata",
                  machine->labels, "autoPause", false, "allow_internet_access", false, "network",
                  "allowPublicTraffic", is_public);
    if (store_details(client, machine,
                      api_client_call(client, &fetch, with_timeout(machine, body),
                                      "create a sandbox", "/v2/sandboxes")) < 0)
        return -1;
    machine->public_urls = is_public ? json_array() : NULL;
    for (int i = 0; is_public && i < GUEST_PUBLIC_PORTS; i++)
        json_array_append_new(machine->public_urls,
                              json_sprintf("https://%d-%s.%s", GUEST_FIRST_PUBLIC_PORT + i,
                                           machine->id, domain_of(client, machine)));
    return 0;
}

/* Converts "2026-01-31T14:00:00.123Z" to milliseconds since 1970. Returns 0 if malformed. */
static int64_t parse_time(const char *text)
{
    struct tm time = { 0 };
    char *rest = strptime(text, "%Y-%m-%dT%T", &time);
    double fraction = rest && *rest == '.' ? strtod(rest, &rest) : 0;
    if (!rest || !strptime(rest, "%z", &time))
        return 0;
    long offset = time.tm_gmtoff;
    return (timegm(&time) - offset) * 1000 + (int64_t)(fraction * 1000);
}

/* E2B's clock may differ from ours, so the deadline is taken relative to the reply's Date
 * header. */
static json_t *fetch_status(struct api_client *client, struct machine *machine)
{
    auto_http_client_request struct http_client_request fetch = { .method = "GET" };
    json_t *reply =
        api_client_call(client, &fetch, NULL, "describe the sandbox", "/sandboxes/%s", machine->id);
    int64_t end_ms = parse_time(json_get_string(reply, "endAt", ""));
    if (end_ms > 0)
        machine->deadline_ms =
            machine_clock_ms() + (uint64_t)MAX(end_ms - http_client_date(&fetch) * 1000, 0);
    return reply;
}

/* The template determines the machine's size. */
static int read_size(struct api_client *client, struct machine *machine)
{
    json_auto_t *reply = fetch_status(client, machine);
    bootstrap_fit_machine(&machine->config, (unsigned)json_get_count(reply, "cpuCount", 0),
                          json_get_count(reply, "memoryMB", 0));
    return reply ? 0 : -1;
}

/* E2B silently shortens a timeout that exceeds the plan's maximum lifetime, so read it back. */
static int renew(struct api_client *client, struct machine *machine)
{
    auto_http_client_request struct http_client_request fetch = { .method = "POST" };
    uint64_t asked_ms = machine_clock_ms() + machine->spec->host->hosted_timeout_ms;
    json_auto_t *done = api_client_call(client, &fetch, with_timeout(machine, json_object()),
                                        "renew the timeout", "/sandboxes/%s/timeout", machine->id);
    if (!done)
        return -1;
    machine->deadline_ms = asked_ms;
    json_auto_t *reply = fetch_status(client, machine);
    return reply ? 0 : -1;
}

static int pause_machine(struct api_client *client, const struct machine *machine)
{
    auto_http_client_request struct http_client_request fetch = { .method = "POST" };
    json_auto_t *done = api_client_call(client, &fetch, json_object(), "pause the sandbox",
                                        "/sandboxes/%s/pause", machine->id);
    return done ? 0 : -1;
}

static int resume(struct api_client *client, struct machine *machine)
{
    auto_http_client_request struct http_client_request fetch = { .method = "POST" };
    json_t *reply = api_client_call(client, &fetch, with_timeout(machine, json_object()),
                                    "resume the sandbox", "/v2/sandboxes/%s/connect", machine->id);
    return store_details(client, machine, reply);
}

static int list_page(struct api_client *client, const char *owner, json_t *found,
                     struct buffer *next)
{
    auto_http_client_request struct http_client_request fetch = { .method = "GET" };
    json_auto_t *page = api_client_call(client, &fetch, NULL, "list sandboxes",
                                        "/v2/sandboxes?metadata=" LABEL_OWNER "%%3D%s%s%s", owner,
                                        next->length ? "&nextToken=" : "", buffer_text(next));
    for (size_t i = 0; i < json_array_size(page); i++)
        hosted_gc_add_found(found, owner, json_get_string(json_array_get(page, i), "sandboxID", ""),
                            json_object_get(json_array_get(page, i), "metadata"));
    auto_free char *token = http_client_header(&fetch, "X-Next-Token");
    buffer_clear(next);
    append_percent_encoded(next, token ?: "");
    return page ? 0 : -1;
}

static int remove_machine(struct api_client *client, const char *id)
{
    auto_http_client_request struct http_client_request fetch = { .method = "DELETE" };
    json_auto_t *done =
        api_client_call(client, &fetch, NULL, "remove the sandbox", "/sandboxes/%s", id);
    return done ? 0 : -1;
}

/* envd, which has its own access token and is never sent the API key */

static char *envd_url(const struct api_client *client, const struct machine *machine,
                      const char *path)
{
    const char *domain = domain_of(client, machine);
    if (client->account.machines_url)
        return xasprintf("%s%s", client->account.machines_url, path);
    if (streq(domain, DEFAULT_DOMAIN))
        return xasprintf("https://sandbox.%s%s", domain, path);
    return xasprintf("https://" ENVD_PORT "-%s.%s%s", machine->id, domain, path);
}

/* The caller puts the Content-Type in the first header slot. */
static int post_to_envd(struct api_client *client, const struct machine *machine, const char *path,
                        struct http_client_request *fetch, const char *doing)
{
    auto_free char *url = envd_url(client, machine, path);
    auto_free char *id = xasprintf("E2b-Sandbox-Id: %s", machine->id);
    auto_free char *token =
        xasprintf("X-Access-Token: %s", json_get_string(machine->details, "envdAccessToken", ""));
    const char *const headers[] = { id,
                                    token,
                                    ("E2b-Sandbox-Port: " ENVD_PORT),
                                    "Connect-Protocol-Version: 1",
                                    "Keepalive-Ping-Interval: 50",
                                    "Authorization: Basic cm9vdDo=" /* user root */ };
    memcpy(fetch->headers + 1, headers, sizeof headers);
    fetch->method = "POST";
    return api_client_fetch(client, url, fetch, doing);
}

static int upload(struct api_client *client, const struct machine *machine)
{
    const struct embedded *agent = embedded_get("sandpit-agent");
    /* The directory's name is random, so it makes a safe boundary. */
    const char *boundary = machine->config.directory + strlen("/.");
    auto_free char *program = bootstrap_agent_path(&machine->config);
    auto_free char *type = xasprintf("Content-Type: multipart/form-data; boundary=%s", boundary);
    auto_buffer struct buffer path = { 0 }, form = { 0 };
    buffer_puts(&path, "/files?username=root&path=");
    append_percent_encoded(&path, program);
    buffer_printf(&form,
                  "--%s\r\nContent-Disposition: form-data; name=\"file\"; filename=\"%s\"\r\n"
                  "Content-Type: application/octet-stream\r\n\r\n",
                  boundary, program);
    buffer_append(&form, agent->data, agent->length);
    buffer_printf(&form, "\r\n--%s--\r\n", boundary);
    auto_http_client_request struct http_client_request fetch = { .headers = { type },
                                                                  .body = &form };
    return post_to_envd(client, machine, path.data, &fetch, "upload the guest agent");
}

struct output_reader {
    const struct command_events *events;
    void *ctx;
    json_t *last; /* the end-of-stream message */
    bool has_exited;
};

static void forward_output(const json_t *data, const char *name,
                           void (*take)(void *, const char *, size_t), void *ctx)
{
    const char *text = json_get_string(data, name, "");
    auto_buffer struct buffer bytes = { 0 };
    if (*text && base64_decode(&bytes, text, strlen(text)))
        take(ctx, bytes.data, bytes.length);
}

static void handle_event(struct output_reader *reader, const json_t *event)
{
    const json_t *start = json_object_get(event, "start"), *data = json_object_get(event, "data");
    if (start) {
        auto_free char *pid = xasprintf("%u", (unsigned)json_get_count(start, "pid", 0));
        reader->events->on_started(reader->ctx, pid);
    }
    forward_output(data, "stdout", reader->events->on_stdout, reader->ctx);
    forward_output(data, "stderr", reader->events->on_stderr, reader->ctx);
    reader->has_exited |= json_object_get(event, "end") != NULL;
}

static void handle_messages(void *ctx, struct buffer *reply)
{
    struct output_reader *reader = ctx;
    for (uint32_t length; reply->length >= ENVELOPE_SIZE;
         buffer_drop(reply, ENVELOPE_SIZE + length)) {
        memcpy(&length, reply->data + 1, sizeof length);
        length = be32toh(length);
        if (reply->length - ENVELOPE_SIZE < length)
            return;
        json_auto_t *message = json_parse_object(reply->data + ENVELOPE_SIZE, length);
        handle_event(reader, json_object_get(message, "event"));
        if (reply->data[0] & ENVELOPE_IS_LAST && !reader->last)
            reader->last = json_incref(message);
    }
}

static void append_start_request(const struct machine *machine, struct buffer *into)
{
    json_auto_t *args = bootstrap_command(&machine->config);
    json_auto_t *request = json_pack("{s:{s:O, s:O}, s:b}", "process", "cmd",
                                     json_array_get(args, 0), "args", args, "stdin", true);
    json_array_remove(args, 0);
    auto_free char *text = json_dumps(request, JSON_COMPACT);
    uint32_t length = htobe32((uint32_t)strlen(text));
    buffer_append(into, "", 1);
    buffer_append(into, &length, sizeof length);
    buffer_puts(into, text);
}

static int run(struct api_client *client, const struct machine *machine,
               const struct command_events *events, void *ctx)
{
    struct output_reader reader = { .events = events, .ctx = ctx };
    auto_buffer struct buffer request = { 0 };
    append_start_request(machine, &request);
    auto_http_client_request struct http_client_request fetch = {
        .headers = { "Content-Type: application/connect+json" },
        .body = &request,
        .take = handle_messages,
        .ctx = &reader
    };
    int result =
        post_to_envd(client, machine, "/process.Process/Start", &fetch, "run the guest agent");
    json_auto_t *last = reader.last;
    const json_t *error = json_object_get(last, "error");
    if (reader.has_exited || result < 0)
        return reader.has_exited ? 0 : -1;
    bool is_refused = streq(json_get_string(error, "code", ""), "invalid_argument");
    return api_client_fail(client, is_refused ? API_REFUSED : API_TRANSIENT, "run the guest agent",
                           json_get_string(error, "message", "its stream was interrupted"));
}

static int write_stdin(struct api_client *client, const struct machine *machine,
                       const struct stdin_batch *batch)
{
    auto_buffer struct buffer body = { 0 };
    buffer_printf(&body, "{\"process\":{\"pid\":%s},\"input\":{\"stdin\":\"", batch->command_id);
    base64_encode(&body, batch->text.data, batch->text.length);
    buffer_puts(&body, "\"}}");
    auto_http_client_request struct http_client_request fetch = {
        .headers = { "Content-Type: application/json" }, .body = &body
    };
    return post_to_envd(client, machine, "/process.Process/SendInput", &fetch,
                        "reach the guest agent");
}

static const struct provider e2b = {
    .info = { "E2B", "E2B_API_KEY" },
    .key_header = "X-API-Key: ",
    .load_account = load_account,
    .classify_error = classify_error,
    .create = create,
    .read_size = read_size,
    .upload = upload,
    .run = run,
    .write_stdin = write_stdin,
    .renew = renew,
    .pause = pause_machine,
    .resume = resume,
    .list_page = list_page,
    .remove = remove_machine,
};

const struct backend backend_e2b = {
    .name = "e2b",
    .variant = &e2b,
    .capabilities = { .isolation = "vm",
                      .hosted = true,
                      .files = FILES_IN_INSTANCE,
                      .images = IMAGES_WITHOUT_DIGEST },
    .default_image = "base",
    .caveat = HOSTED_CAVEAT,
    .prices.of = { [PER_VCPU_HOUR] = 0.0504, [PER_GIB_HOUR] = 0.0162 },
    .probe = hosted_probe,
    .launch = hosted_launch,
    .destroy = worker_destroy,
    .suspend = worker_suspend,
    .gc = hosted_gc,
};
