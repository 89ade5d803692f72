#include "backends/hosted/api_client.h"

#include <ctype.h>
#include <stdio.h>
#include <unistd.h>

#include "backends/hosted/provider.h"
#include "base/memory.h"
#include "base/text.h"

#define FIRST_BACK_OFF_MS 100
#define LONGEST_BACK_OFF_MS 3200
#define MAX_TRIES 7
#define AROUND_VALUES " \t\r\n\"'"

int account_variable(const char *name, char **value, struct error *err)
{
    const char *text = getenv(name) ?: "";
    text += strspn(text, AROUND_VALUES);
    size_t length = 0;
    while (isgraph((unsigned char)text[length]) && !strchr(AROUND_VALUES, text[length]))
        length++;
    if (text[length + strspn(text + length, AROUND_VALUES)])
        return fail(
            err, ERR_UNAVAILABLE,
            "The server's %s has a space, a line break or an odd character in it. Set it to "
            "the value alone.",
            name);
    while (length > 0 && text[length - 1] == '/' && strstr(text, "://"))
        length--;
    *value = length > 0 ? xstrndup(text, length) : NULL;
    return 0;
}

bool caller_takes_id(const char *id)
{
    size_t length = 0;
    while (isalnum((unsigned char)id[length]) || id[length] == '-' || id[length] == '_')
        length++;
    return length > 0 && length < MAX_PROVIDERS_ID && !id[length];
}

int caller_open(struct caller *caller, const struct provider *provider,
                const struct backend_options *host, struct timeout timeout)
{
    *caller = (struct caller){
        .provider = provider,
        .host = host,
        .service = { .name = provider->landlord.title, .is_remote = true, .timeout = timeout },
        .trouble = TROUBLE_KEY,
    };
    return provider->sign_in(&caller->account, &caller->err);
}

void caller_close(struct caller *caller)
{
    struct account *account = &caller->account;
    service_close(&caller->service);
    char *strings[] = { account->key,          account->api_url, account->domain,
                        account->machines_url, account->team,    account->project };
    for (size_t i = 0; i < ARRAY_LEN(strings); i++)
        free(strings[i]);
}

/* A provider may quote the key that it rejects. */
int caller_fail(struct caller *caller, enum trouble trouble, const char *doing, const char *said)
{
    const char *key = caller->account.key;
    auto_buffer struct buffer words = { 0 };
    for (const char *found; key && (found = strstr(said, key)); said = found + strlen(key))
        buffer_printf(&words, "%.*s[key]", (int)(found - said), said);
    buffer_printf(&words, "%s", said);
    strip_controls(words.data);

    struct landlord landlord = caller->provider->landlord;
    landlord.key_name = caller->account.key_name ?: landlord.key_name;
    caller->trouble = trouble;
    return lodging_fail(&landlord, trouble, doing, words.data, &caller->err);
}

static enum trouble trouble_of(long status)
{
    switch (status) {
    case 401:
    case 403:
        return TROUBLE_KEY;
    case 402:
        return TROUBLE_QUOTA;
    case 404:
    case 410:
        return TROUBLE_GONE;
    case 429:
        return TROUBLE_THROTTLED;
    default:
        return status >= 500 || status == 408 ? TROUBLE_PASSING : TROUBLE_REFUSED;
    }
}

static int fail_for_status(struct caller *caller, const struct fetch *fetch, const char *doing)
{
    json_auto_t *reply = json_parse_object(buffer_text(&fetch->reply), fetch->reply.length);
    const char *message =
        json_get_string(json_object_get(reply, "error") ?: reply, "message", NULL);
    auto_buffer struct buffer said = { 0 };
    buffer_printf(&said, "%ld", fetch->status);
    if (fetch->retry_after_ms > 0)
        buffer_printf(&said, ", retry after %.15g s", ms_to_seconds(fetch->retry_after_ms));
    if (message)
        buffer_printf(&said, ": %s", message);
    enum trouble trouble = trouble_of(fetch->status);
    if (caller->provider->read_trouble)
        trouble = caller->provider->read_trouble(fetch->status, message ?: "", trouble);
    return caller_fail(caller, trouble, doing,
                       trouble == TROUBLE_SET_UP ? message ?: "" : said.data);
}

int caller_fetch(struct caller *caller, const char *url, struct fetch *fetch, const char *doing)
{
    caller->service.base_url = url;
    fetch->path = "";
    caller->trouble = TROUBLE_PASSING;
    int result = http_client_run(&caller->service, fetch, &caller->err);
    caller->retry_after_ms = fetch->retry_after_ms;
    return result < 0 || fetch->status / 100 == 2 ? result : fail_for_status(caller, fetch, doing);
}

json_t *caller_ask(struct caller *caller, const char *url, struct fetch *fetch, json_t *body,
                   const char *doing)
{
    json_auto_t *owned = body;
    auto_buffer struct buffer text = { 0 };
    if (owned) {
        json_append_dump(&text, owned);
        fetch->body = &text;
        fetch->headers[0] = "Content-Type: application/json";
    }
    int result = caller_fetch(caller, url, fetch, doing);
    fetch->body = NULL;
    if (result < 0)
        return NULL;
    return json_loadb(buffer_text(&fetch->reply), fetch->reply.length, 0, NULL) ?: json_null();
}

json_t *caller_ask_api(struct caller *caller, struct fetch *fetch, json_t *body, const char *doing,
                       const char *path, ...)
{
    const struct account *account = &caller->account;
    auto_buffer struct buffer url = { 0 };
    buffer_puts(&url, account->api_url);
    va_list args;
    va_start(args, path);
    buffer_vprintf(&url, path, args);
    va_end(args);
    if (account->team)
        buffer_printf(&url, "%cteamId=%s", strchr(path, '?') ? '&' : '?', account->team);

    auto_free char *key = xasprintf("%s%s", caller->provider->key_header, account->key);
    fetch->headers[1] = key;
    json_t *reply = caller_ask(caller, url.data, fetch, body, doing);
    fetch->headers[1] = NULL;
    return reply;
}

bool caller_may_retry(const struct caller *caller)
{
    return caller->trouble == TROUBLE_PASSING || caller->trouble == TROUBLE_THROTTLED;
}

/* The clock spreads out the sandboxes that one outage has hit together. */
uint64_t caller_back_off_ms(const struct caller *caller, unsigned failures)
{
    uint64_t delay_ms =
        MIN((uint64_t)FIRST_BACK_OFF_MS << MIN(failures - 1, 16), LONGEST_BACK_OFF_MS);
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return MAX(caller->retry_after_ms, delay_ms / 2) + (uint64_t)now.tv_nsec % (delay_ms / 2);
}

/* Silence has had all of the patience already, and a longer wait would only put off the fallback.
 */
bool caller_wait_to_retry(struct caller *caller, unsigned *failures)
{
    struct timeout timeout = caller->service.timeout;
    uint64_t delay_ms = caller_back_off_ms(caller, ++*failures);
    if (!caller_may_retry(caller) || *failures == MAX_TRIES || delay_ms > timeout.ms ||
        caller->service.has_timed_out)
        return false;
    for (uint64_t until_ms = monotonic_ms() + delay_ms;
         !timeout_is_cancelled(timeout) && monotonic_ms() < until_ms;)
        usleep(TIMEOUT_TICK_MS * 1000 / 5);
    return !timeout_is_cancelled(timeout);
}
