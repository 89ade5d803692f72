#include "e2b/parse.h"

#include <ctype.h>
#include <time.h>

#include "base/base64.h"
#include "base/memory.h"
#include "store/store.h"

bool parse_port_host(const char *host, struct port_host *out)
{
    char *rest;
    unsigned long port = strtoul(host, &rest, 10);
    if (!isdigit((unsigned char)*host) || port == 0 || port > UINT16_MAX || *rest++ != '-' ||
        strcspn(rest, ".") != ID_SIZE - 1 || !rest[ID_SIZE - 1])
        return false;
    const char *token = rest + ID_SIZE;
    *out = (struct port_host){ .port = (uint16_t)port };
    memcpy(out->sandbox, rest, ID_SIZE - 1);
    memcpy(out->token, token, MIN(strcspn(token, "."), sizeof out->token - 1));
    return id_is_valid(out->sandbox, SANDBOX_ID_PREFIX);
}

bool parse_path(const char *pattern, const char *path, json_t *words)
{
    json_array_clear(words);
    for (; *pattern; pattern++) {
        size_t length = *pattern == '*' ? strcspn(path, "/") : *pattern == *path;
        if (length == 0)
            return false;
        if (*pattern == '*')
            json_array_append_new(words, json_from_bytes(path, length));
        path += length;
    }
    return !*path;
}

static char *decode_twice(const char *text, size_t length)
{
    auto_free char *once = percent_decode(text, length);
    return once ? percent_decode(once, strlen(once)) : NULL;
}

json_t *parse_metadata_filter(const char *text)
{
    json_auto_t *filter = json_object();
    for (size_t length; *text; text += length + (text[length] == '&')) {
        length = strcspn(text, "&");
        size_t name_length = strcspn(text, "=&");
        if (name_length == length)
            return NULL;
        auto_free char *name = decode_twice(text, name_length);
        auto_free char *value = decode_twice(text + name_length + 1, length - name_length - 1);
        if (!name || !value || json_object_set_new(filter, name, json_string(value)) < 0)
            return NULL;
    }
    return json_incref(filter);
}

bool parse_time(const char *text, uint64_t *ms)
{
    struct tm parts = { 0 }, zone = { 0 };
    const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &parts);
    int64_t fraction = 0;
    if (rest && *rest == '.')
        for (int64_t scale = 100; isdigit((unsigned char)*++rest); scale /= 10)
            fraction += (*rest - '0') * scale;
    rest = rest ? strptime(rest, "%z", &zone) : NULL;
    *ms = (uint64_t)MAX((timegm(&parts) - zone.tm_gmtoff) * 1000 + fraction, 0);
    return rest && !*rest;
}

char *parse_user(const char *authorization)
{
    static const char scheme[] = "Basic ";
    auto_buffer struct buffer plain = { 0 };
    if (!starts_with(authorization, scheme) ||
        !base64_decode(&plain, authorization + strlen(scheme),
                       strlen(authorization) - strlen(scheme)))
        return NULL;
    return xstrndup(buffer_text(&plain), strcspn(buffer_text(&plain), ":"));
}
