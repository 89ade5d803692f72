#include "backends/hosted/api_client.h"

#include <ctype.h>
#include <stdio.h>
#include <unistd.h>

#include "backends/hosted/provider.h"
#include "base/memory.h"
#include "base/text.h"

#define FIRST_BACKOFF_MS 100
#define MAX_BACKOFF_MS 3200
#define MAX_TRIES 7
#define TRIMMED_CHARACTERS " \t\r\n\"'"

int account_getenv(const char *name, char **value, struct error *err)
{
    const char *text = getenv(name) ?: "";
    text += strspn(text, TRIMMED_CHARACTERS);
    size_t length = 0;
    while (isgraph((unsigned char)text[length]) && !strchr(TRIMMED_CHARACTERS, text[length]))
        length++;
    if (text[length + strspn(text + length, TRIMMED_CHARACTERS)])
        return fail(err, ERR_UNAVAILABLE,
                    "The server's %s has a space, a line break or an invalid character in it. Set "
                    "it to the value alone.",
                    name);
    while (length > 0 && text[length - 1] == '/' && strstr(text, "://"))
        length--;
    *value = length > 0 ? xstrndup(text, length) : NULL;
    return 0;
}

bool api_id_is_valid(const char *id)
{
    size_t length = 0;
    while (isalnum((unsigned char)id[length]) || id[length] == '-' || id[length] == '_')
        length++;
    return length > 0 && length < MAX_PROVIDER_ID && !id[length];
}

int api_client_open(struct api_client *client, const struct provider *provider,
                    const struct backend_options *host, struct timeout timeout)
{
    *client = (struct api_client){
        .provider = provider,
        .host = host,
        .service = { .name = provider->info.title, .is_remote = true, .timeout = timeout },
        .error_kind = API_BAD_KEY,
    };
    return provider->load_account(&client->account, &client->err);
}

void api_client_close(struct api_client *client)
{
    struct account *account = &client->account;
    http_service_close(&client->service);
    char *strings[] = { account->key,          account->api_url, account->domain,
                        account->machines_url, account->team,    account->project };
    for (size_t i = 0; i < ARRAY_LEN(strings); i++)
        free(strings[i]);
}

/* `doing` completes "could not ...", and `detail` comes from the provider. Returns -1. */
static int describe_error(const struct provider_info *info, enum api_error error_kind,
                          const char *doing, const char *detail, struct error *err)
{
    const char *title = info->title;
    switch (error_kind) {
    case API_BAD_KEY:
        return fail(err, ERR_UNAVAILABLE,
                    "%s rejected the key (%.400s). Put a valid one in the server's %s.", title,
                    detail, info->key_name);
    case API_THROTTLED:
    case API_QUOTA:
        return fail(err, ERR_LIMIT,
                    "The account's quota at %s is used up, so it refused to %s (%.400s). Kill a "
                    "sandbox or wait, or have the operator upgrade the plan.",
                    title, doing, detail);
    case API_LOCAL_SETUP:
        return fail(err, ERR_UNAVAILABLE, "%.900s", detail);
    case API_TRANSIENT:
        return fail(err, ERR_UNAVAILABLE, "%s could not %s (%.400s). Try again later.", title,
                    doing, detail);
    default:
        return fail(err, ERR_UNAVAILABLE,
                    "%s refused to %s (%.400s). Check the image, the limits and the account.",
                    title, doing, detail);
    }
}

/* Masks the key, because a provider may quote a key that it rejects. */
int api_client_fail(struct api_client *client, enum api_error error_kind, const char *doing,
                    const char *detail)
{
    const char *key = client->account.key;
    auto_buffer struct buffer text = { 0 };
    for (const char *found; key && (found = strstr(detail, key)); detail = found + strlen(key))
        buffer_printf(&text, "%.*s[key]", (int)(found - detail), detail);
    buffer_printf(&text, "%s", detail);
    strip_controls(text.data);

    struct provider_info info = client->provider->info;
    info.key_name = client->account.key_name ?: info.key_name;
    client->error_kind = error_kind;
    return describe_error(&info, error_kind, doing, text.data, &client->err);
}

static enum api_error classify_status(long status)
{
    switch (status) {
    case 401:
    case 403:
        return API_BAD_KEY;
    case 402:
        return API_QUOTA;
    case 404:
    case 410:
        return API_GONE;
    case 429:
        return API_THROTTLED;
    default:
        return status >= 500 || status == 408 ? API_TRANSIENT : API_REFUSED;
    }
}

static int fail_for_status(struct api_client *client, const struct http_client_request *fetch,
                           const char *doing)
{
    json_auto_t *reply = json_parse_object(buffer_text(&fetch->reply), fetch->reply.length);
    const char *message =
        json_get_string(json_object_get(reply, "error") ?: reply, "message", NULL);
    auto_buffer struct buffer detail = { 0 };
    buffer_printf(&detail, "%ld", fetch->status);
    if (fetch->retry_after_ms > 0)
        buffer_printf(&detail, ", retry after %.15g s", ms_to_seconds(fetch->retry_after_ms));
    if (message)
        buffer_printf(&detail, ": %s", message);
    enum api_error error_kind = classify_status(fetch->status);
    if (client->provider->classify_error)
        error_kind = client->provider->classify_error(fetch->status, message ?: "", error_kind);
    return api_client_fail(client, error_kind, doing,
                           error_kind == API_LOCAL_SETUP ? message ?: "" : detail.data);
}

int api_client_fetch(struct api_client *client, const char *url, struct http_client_request *fetch,
                     const char *doing)
{
    client->service.base_url = url;
    fetch->path = "";
    client->error_kind = API_TRANSIENT;
    int result = http_client_run(&client->service, fetch, &client->err);
    client->retry_after_ms = fetch->retry_after_ms;
    return result < 0 || fetch->status / 100 == 2 ? result : fail_for_status(client, fetch, doing);
}

json_t *api_client_fetch_json(struct api_client *client, const char *url,
                              struct http_client_request *fetch, json_t *body, const char *doing)
{
    json_auto_t *owned = body;
    auto_buffer struct buffer text = { 0 };
    if (owned) {
        json_append_dump(&text, owned);
        fetch->body = &text;
        fetch->headers[0] = "Content-Type: application/json";
    }
    int result = api_client_fetch(client, url, fetch, doing);
    fetch->body = NULL;
    if (result < 0)
        return NULL;
    return json_loadb(buffer_text(&fetch->reply), fetch->reply.length, 0, NULL) ?: json_null();
}

json_t *api_client_call(struct api_client *client, struct http_client_request *fetch, json_t *body,
                        const char *doing, const char *path, ...)
{
    const struct account *account = &client->account;
    auto_buffer struct buffer url = { 0 };
    buffer_puts(&url, account->api_url);
    va_list args;
    va_start(args, path);
    buffer_vprintf(&url, path, args);
    va_end(args);
    if (account->team)
        buffer_printf(&url, "%cteamId=%s", strchr(path, '?') ? '&' : '?', account->team);

    auto_free char *key = xasprintf("%s%s", client->provider->key_header, account->key);
    fetch->headers[1] = key;
    json_t *reply = api_client_fetch_json(client, url.data, fetch, body, doing);
    fetch->headers[1] = NULL;
    return reply;
}

bool api_client_may_retry(const struct api_client *client)
{
    return client->error_kind == API_TRANSIENT || client->error_kind == API_THROTTLED;
}

/* The clock adds jitter, so that sandboxes hit by the same outage do not retry together. */
uint64_t api_client_backoff_ms(const struct api_client *client, unsigned failures)
{
    uint64_t delay_ms = MIN((uint64_t)FIRST_BACKOFF_MS << MIN(failures - 1, 16), MAX_BACKOFF_MS);
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return MAX(client->retry_after_ms, delay_ms / 2) + (uint64_t)now.tv_nsec % (delay_ms / 2);
}

/* A request that timed out is not retried. It has used up the whole timeout, and waiting longer
 * would only delay the fallback to another backend. */
bool api_client_wait_to_retry(struct api_client *client, unsigned *failures)
{
    struct timeout timeout = client->service.timeout;
    uint64_t delay_ms = api_client_backoff_ms(client, ++*failures);
    if (!api_client_may_retry(client) || *failures == MAX_TRIES || delay_ms > timeout.ms ||
        client->service.has_timed_out)
        return false;
    for (uint64_t until_ms = monotonic_ms() + delay_ms;
         !timeout_is_cancelled(timeout) && monotonic_ms() < until_ms;)
        usleep(TIMEOUT_TICK_MS * 1000 / 5);
    return !timeout_is_cancelled(timeout);
}
