/* E2B: its API makes and ends machines, and envd, a daemon on each, runs commands there. */
#include <endian.h>
#include <stdio.h>

#include "backends/common/labels.h"
#include "backends/common/worker.h"
#include "backends/hosted/gc.h"
#include "backends/hosted/hosted.h"
#include "backends/hosted/lifecycle.h"
#include "backends/hosted/provider.h"
#include "base/base64.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/embedded.h"
#include "wire/protocol.h"

#define ENVD_PORT "49983"
#define USUAL_DOMAIN "e2b.app"
/* Each of Connect's streamed messages has a flag byte and a length before it. */
#define ENVELOPE_SIZE 5
#define ENVELOPE_IS_LAST 2

static int sign_in(struct account *account, struct error *err)
{
    if (account_variable("E2B_API_KEY", &account->key, err) < 0 ||
        account_variable("E2B_DOMAIN", &account->domain, err) < 0 ||
        account_variable("E2B_API_URL", &account->api_url, err) < 0 ||
        account_variable("E2B_SANDBOX_URL", &account->machines_url, err) < 0)
        return -1;
    account->domain = account->domain ?: xstrdup(USUAL_DOMAIN);
    account->api_url = account->api_url ?: xasprintf("https://api.%s", account->domain);
    if (account->key)
        return 0;
    return fail(
        err, ERR_UNAVAILABLE,
        "E2B_API_KEY is not set. Put a key from E2B's dashboard in the server's environment.");
}

/* A team that is out of credit is "blocked", and a sandbox that is being paused is a conflict. */
static enum trouble read_trouble(long status, const char *message, enum trouble usual)
{
    if (status == 403)
        return strstr(message, "blocked") ? TROUBLE_QUOTA : TROUBLE_REFUSED;
    return status == 409 ? TROUBLE_PASSING : usual;
}

/* The API */

static json_t *with_timeout(const struct rental *rental, json_t *body)
{
    json_set_count(body, "timeout", (rental->spec->host->hosted_timeout_ms + 999) / 1000);
    return body;
}

static const char *domain_of(const struct caller *caller, const struct rental *rental)
{
    const char *domain = json_get_string(rental->details, "domain", "");
    return *domain ? domain : caller->account.domain;
}

static int take_details(struct caller *caller, struct rental *rental, json_t *reply)
{
    if (!reply)
        return -1;
    json_decref(rental->details);
    rental->details = reply;
    const char *id = json_get_string(reply, "sandboxID", "");
    if (!caller_takes_id(id) || strpbrk(json_get_string(reply, "envdAccessToken", ""), "\r\n"))
        return caller_fail(caller, TROUBLE_REFUSED, "describe the sandbox",
                           "its reply is not E2B's");
    snprintf(rental->id, sizeof rental->id, "%s", id);
    return 0;
}

static int create(struct caller *caller, struct rental *rental)
{
    bool is_public = rental->spec->host->public_urls;
    auto_fetch struct fetch fetch = { .method = "POST" };
    json_t *body =
        json_pack("{s:s, s:O, s:b, s:b, s:{s:b}}", "templateID", rental->spec->image, "metadata",
                  rental->labels, "autoPause", false, "allow_internet_access", false, "network",
                  "allowPublicTraffic", is_public);
    if (take_details(caller, rental,
                     caller_ask_api(caller, &fetch, with_timeout(rental, body), "create a sandbox",
                                    "/v2/sandboxes")) < 0)
        return -1;
    rental->public_urls = is_public ? json_array() : NULL;
    for (int i = 0; is_public && i < GUEST_PUBLIC_PORTS; i++)
        json_array_append_new(rental->public_urls,
                              json_sprintf("https://%d-%s.%s", GUEST_FIRST_PUBLIC_PORT + i,
                                           rental->id, domain_of(caller, rental)));
    return 0;
}

/* As "2026-01-31T14:00:00.123Z", in milliseconds since 1970; 0 if it is not. */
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

/* The deadline is by E2B's own clock, with which this machine's may disagree. */
static json_t *look_up(struct caller *caller, struct rental *rental)
{
    auto_fetch struct fetch fetch = { .method = "GET" };
    json_t *reply =
        caller_ask_api(caller, &fetch, NULL, "describe the sandbox", "/sandboxes/%s", rental->id);
    int64_t end_ms = parse_time(json_get_string(reply, "endAt", ""));
    if (end_ms > 0)
        rental->deadline_ms =
            rental_clock() + (uint64_t)MAX(end_ms - http_client_date(&fetch) * 1000, 0);
    return reply;
}

/* The template has fixed its size. */
static int measure(struct caller *caller, struct rental *rental)
{
    json_auto_t *reply = look_up(caller, rental);
    lodging_fit(&rental->terms, (unsigned)json_get_count(reply, "cpuCount", 0),
                json_get_count(reply, "memoryMB", 0));
    return reply ? 0 : -1;
}

/* One that passes the plan's longest life is cut short without a word. */
static int renew(struct caller *caller, struct rental *rental)
{
    auto_fetch struct fetch fetch = { .method = "POST" };
    uint64_t asked_ms = rental_clock() + rental->spec->host->hosted_timeout_ms;
    json_auto_t *done = caller_ask_api(caller, &fetch, with_timeout(rental, json_object()),
                                       "renew the time-out", "/sandboxes/%s/timeout", rental->id);
    if (!done)
        return -1;
    rental->deadline_ms = asked_ms;
    json_auto_t *reply = look_up(caller, rental);
    return reply ? 0 : -1;
}

static int pause_machine(struct caller *caller, const struct rental *rental)
{
    auto_fetch struct fetch fetch = { .method = "POST" };
    json_auto_t *done = caller_ask_api(caller, &fetch, json_object(), "pause the sandbox",
                                       "/sandboxes/%s/pause", rental->id);
    return done ? 0 : -1;
}

static int resume(struct caller *caller, struct rental *rental)
{
    auto_fetch struct fetch fetch = { .method = "POST" };
    json_t *reply = caller_ask_api(caller, &fetch, with_timeout(rental, json_object()),
                                   "resume the sandbox", "/v2/sandboxes/%s/connect", rental->id);
    return take_details(caller, rental, reply);
}

static int list_page(struct caller *caller, const char *owner, json_t *found, struct buffer *next)
{
    auto_fetch struct fetch fetch = { .method = "GET" };
    json_auto_t *page = caller_ask_api(caller, &fetch, NULL, "list sandboxes",
                                       "/v2/sandboxes?metadata=" LABEL_OWNER "%%3D%s%s%s", owner,
                                       next->length ? "&nextToken=" : "", buffer_text(next));
    for (size_t i = 0; i < json_array_size(page); i++)
        machines_note_found(found, owner, json_get_string(json_array_get(page, i), "sandboxID", ""),
                            json_object_get(json_array_get(page, i), "metadata"));
    auto_free char *token = http_client_header(&fetch, "X-Next-Token");
    buffer_clear(next);
    append_percent_encoded(next, token ?: "");
    return page ? 0 : -1;
}

static int remove_machine(struct caller *caller, const char *id)
{
    auto_fetch struct fetch fetch = { .method = "DELETE" };
    json_auto_t *done =
        caller_ask_api(caller, &fetch, NULL, "remove the sandbox", "/sandboxes/%s", id);
    return done ? 0 : -1;
}

/* envd. It has a token of its own, and never sees the key. */

static char *envd_url(const struct caller *caller, const struct rental *rental, const char *path)
{
    const char *domain = domain_of(caller, rental);
    if (caller->account.machines_url)
        return xasprintf("%s%s", caller->account.machines_url, path);
    if (streq(domain, USUAL_DOMAIN))
        return xasprintf("https://sandbox.%s%s", domain, path);
    return xasprintf("https://" ENVD_PORT "-%s.%s%s", rental->id, domain, path);
}

/* The fetch has its Content-Type as the first header. */
static int tell_envd(struct caller *caller, const struct rental *rental, const char *path,
                     struct fetch *fetch, const char *doing)
{
    auto_free char *url = envd_url(caller, rental, path);
    auto_free char *id = xasprintf("E2b-Sandbox-Id: %s", rental->id);
    auto_free char *token =
        xasprintf("X-Access-Token: %s", json_get_string(rental->details, "envdAccessToken", ""));
    const char *const headers[] = { id,
                                    token,
                                    ("E2b-Sandbox-Port: " ENVD_PORT),
                                    "Connect-Protocol-Version: 1",
                                    "Keepalive-Ping-Interval: 50",
                                    "Authorization: Basic cm9vdDo=" /* as root */ };
    memcpy(fetch->headers + 1, headers, sizeof headers);
    fetch->method = "POST";
    return caller_fetch(caller, url, fetch, doing);
}

static int upload(struct caller *caller, const struct rental *rental)
{
    const struct embedded *agent = embedded_get("sandpit-agent");
    const char *boundary = rental->terms.directory + strlen("/."); /* it is random */
    auto_free char *program = lodging_program(&rental->terms);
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
    auto_fetch struct fetch fetch = { .headers = { type }, .body = &form };
    return tell_envd(caller, rental, path.data, &fetch, "take the agent");
}

struct listening {
    const struct command_events *events;
    void *ctx;
    json_t *last; /* the message that ends the stream */
    bool has_exited;
};

static void pass_on(const json_t *data, const char *name,
                    void (*take)(void *, const char *, size_t), void *ctx)
{
    const char *text = json_get_string(data, name, "");
    auto_buffer struct buffer bytes = { 0 };
    if (*text && base64_decode(&bytes, text, strlen(text)))
        take(ctx, bytes.data, bytes.length);
}

static void take_event(struct listening *listening, const json_t *event)
{
    const json_t *start = json_object_get(event, "start"), *data = json_object_get(event, "data");
    if (start) {
        auto_free char *pid = xasprintf("%u", (unsigned)json_get_count(start, "pid", 0));
        listening->events->started(listening->ctx, pid);
    }
    pass_on(data, "stdout", listening->events->output, listening->ctx);
    pass_on(data, "stderr", listening->events->complaint, listening->ctx);
    listening->has_exited |= json_object_get(event, "end") != NULL;
}

static void take_messages(void *ctx, struct buffer *reply)
{
    struct listening *listening = ctx;
    for (uint32_t length; reply->length >= ENVELOPE_SIZE;
         buffer_drop(reply, ENVELOPE_SIZE + length)) {
        memcpy(&length, reply->data + 1, sizeof length);
        length = be32toh(length);
        if (reply->length - ENVELOPE_SIZE < length)
            return;
        json_auto_t *message = json_parse_object(reply->data + ENVELOPE_SIZE, length);
        take_event(listening, json_object_get(message, "event"));
        if (reply->data[0] & ENVELOPE_IS_LAST && !listening->last)
            listening->last = json_incref(message);
    }
}

static void put_start_request(const struct rental *rental, struct buffer *into)
{
    json_auto_t *args = lodging_command(&rental->terms);
    json_auto_t *request = json_pack("{s:{s:O, s:O}, s:b}", "process", "cmd",
                                     json_array_get(args, 0), "args", args, "stdin", true);
    json_array_remove(args, 0);
    auto_free char *text = json_dumps(request, JSON_COMPACT);
    uint32_t length = htobe32((uint32_t)strlen(text));
    buffer_append(into, "", 1);
    buffer_append(into, &length, sizeof length);
    buffer_puts(into, text);
}

static int run(struct caller *caller, const struct rental *rental,
               const struct command_events *events, void *ctx)
{
    struct listening listening = { .events = events, .ctx = ctx };
    auto_buffer struct buffer request = { 0 };
    put_start_request(rental, &request);
    auto_fetch struct fetch fetch = { .headers = { "Content-Type: application/connect+json" },
                                      .body = &request,
                                      .take = take_messages,
                                      .ctx = &listening };
    int result = tell_envd(caller, rental, "/process.Process/Start", &fetch, "run the agent");
    json_auto_t *last = listening.last;
    const json_t *error = json_object_get(last, "error");
    if (listening.has_exited || result < 0)
        return listening.has_exited ? 0 : -1;
    bool is_refused = streq(json_get_string(error, "code", ""), "invalid_argument");
    return caller_fail(caller, is_refused ? TROUBLE_REFUSED : TROUBLE_PASSING, "run the agent",
                       json_get_string(error, "message", "its stream broke off"));
}

static int feed(struct caller *caller, const struct rental *rental, const struct batch *batch)
{
    auto_buffer struct buffer body = { 0 };
    buffer_printf(&body, "{\"process\":{\"pid\":%s},\"input\":{\"stdin\":\"", batch->command_id);
    base64_encode(&body, batch->text.data, batch->text.length);
    buffer_puts(&body, "\"}}");
    auto_fetch struct fetch fetch = { .headers = { "Content-Type: application/json" },
                                      .body = &body };
    return tell_envd(caller, rental, "/process.Process/SendInput", &fetch, "reach the agent");
}

static const struct provider e2b = {
    .landlord = { "E2B", "E2B_API_KEY" },
    .key_header = "X-API-Key: ",
    .sign_in = sign_in,
    .read_trouble = read_trouble,
    .create = create,
    .measure = measure,
    .upload = upload,
    .run = run,
    .feed = feed,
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
    .probe = rental_probe,
    .launch = rental_launch,
    .destroy = worker_destroy,
    .suspend = worker_suspend,
    .tidy = machines_tidy,
};
