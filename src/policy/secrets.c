#include "policy/secrets.h"

#include <ctype.h>
#include <strings.h>

#include "base/base64.h"
#include "base/memory.h"
#include "base/text.h"
#include "net/git_url.h"

#define BASIC "Basic "
#define MAX_VALUE (16 * KIB)

/* Trims whitespace, because a value that was read from a file often ends with a newline. */
static int load_value(struct secret *secret, bool must_be_set, struct error *err)
{
    secret->value = trim_whitespace(getenv(secret->name) ?: "");
    size_t length = strlen(secret->value);

    bool fits_header = length <= MAX_VALUE;
    for (size_t i = 0; i < length; i++)
        fits_header &= !iscntrl((unsigned char)secret->value[i]);
    if (!must_be_set || (length > 0 && fits_header))
        return 0;
    return fail(
        err, ERR_INVALID_ARGUMENT, "The variable that --secret names for %s %s.",
        secret->endpoint.host,
        length > 0
            ? "cannot go in a header. It must be one line of at most 16 KiB"
            : "is empty or not set. Some clients pass only the variables listed in their own "
              "settings for the server");
}

/* Error messages never quote `text`, in case the operator typed the secret instead of its name. */
int secret_load(struct secret *secret, const char *text, bool must_be_set, struct error *err)
{
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) || text[length] == '_')
        length++;
    if (length == 0 || text[length] != '@' || !endpoint_parse(text + length + 1, &secret->endpoint))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "--secret takes NAME@HOST[:PORT], where NAME is one of the server's "
                    "environment variables and "
                    "HOST is one host, such as GITHUB_TOKEN@github.com.");
    endpoint_unalias(&secret->endpoint);
    secret->name = xstrndup(text, length);
    secret->placeholder = xasprintf("sandpit-%s-placeholder", secret->name);
    return load_value(secret, must_be_set, err);
}

void secret_clear(struct secret *secret)
{
    free(secret->name);
    free(secret->placeholder);
    free(secret->value);
}

bool secret_is_for(const struct secret *secret, const struct endpoint *endpoint)
{
    return hosts_are_same(secret->endpoint.host, endpoint->host) &&
           port_matches(secret->endpoint.port, endpoint->port);
}

/* Replaces only the first occurrence, to bound the size of the request. */
static bool replace(struct buffer *text, const char *old, const char *new)
{
    const char *found = memmem(buffer_text(text), text->length, old, strlen(old));
    if (!found)
        return false;
    auto_buffer struct buffer before = buffer_take(text);
    size_t start = (size_t)(found - before.data), end = start + strlen(old);
    buffer_append(text, before.data, start);
    buffer_puts(text, new);
    buffer_append(text, before.data + end, before.length - end);
    return true;
}

/* git is given the placeholder as both user and password. That pair stands for the complete
 * credentials. */
static bool fill_in_credentials(const struct secret *secret, struct buffer *credentials)
{
    auto_free char *doubled = xasprintf("%s:%s", secret->placeholder, secret->placeholder);
    auto_free char *whole = git_credentials(secret->endpoint.host, NULL, secret->value);
    return replace(credentials, doubled, whole) ||
           replace(credentials, secret->placeholder, secret->value);
}

void secret_fill_in(const struct secret *secret, struct buffer *value)
{
    auto_buffer struct buffer credentials = { 0 };
    if (replace(value, secret->placeholder, secret->value) ||
        strncasecmp(buffer_text(value), BASIC, strlen(BASIC)) != 0 ||
        !base64_decode(&credentials, value->data + strlen(BASIC), value->length - strlen(BASIC)) ||
        !fill_in_credentials(secret, &credentials))
        return;
    buffer_truncate(value, strlen(BASIC));
    base64_encode(value, credentials.data, credentials.length);
}
