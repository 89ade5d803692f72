#include "image/reference.h"

#include <ctype.h>
#include <stdio.h>

#include "base/memory.h"
#include "base/text.h"

#define HUB "docker.io/"

bool image_reference_is_valid(const char *text)
{
    for (const char *at = text; *at; at++)
        if (!isalnum((unsigned char)*at) && (at == text || !strchr("._-/:@", *at)))
            return false;
    return *text && strlen(text) <= MAX_IMAGE_REFERENCE && !strstr(text, "..") &&
           !strstr(text, "//") && !strstr(text, "/.");
}

/* A colon before the last slash introduces a port, not a tag. */
static size_t length_before_tag(const char *text)
{
    size_t length = strcspn(text, "@");
    const char *last = memrchr(text, '/', length) ?: text;
    const char *colon = memchr(last, ':', length - (size_t)(last - text));
    return colon ? (size_t)(colon - text) : length;
}

static bool starts_with_registry(const char *path)
{
    size_t length = strcspn(path, "/");
    for (size_t i = 0; path[length] && i < length; i++)
        if (strchr(".:", path[i]) || isupper((unsigned char)path[i]))
            return true;
    return starts_with(path, "localhost/");
}

struct image_reference image_reference_parse(const char *text)
{
    struct image_reference name = { 0 };
    size_t length = length_before_tag(text);
    if (text[length] == ':')
        snprintf(name.tag, sizeof name.tag, "%.*s", (int)strcspn(text + length + 1, "@"),
                 text + length + 1);
    if (strchr(text, '@'))
        snprintf(name.digest, sizeof name.digest, "%s", strchr(text, '@') + 1);

    auto_free char *whole = xstrndup(text, length);
    const char *path = whole + (starts_with(whole, "index." HUB) ? strlen("index.") : 0);
    bool is_on_hub = starts_with(path, HUB) || !starts_with_registry(path);
    path += starts_with(path, HUB) ? strlen(HUB) : 0;
    snprintf(name.repository, sizeof name.repository, "%s%s%s", is_on_hub ? HUB : "",
             strchr(path, '/') ? "" : "library/", path);
    return name;
}

char *image_reference_canonical(const char *text)
{
    struct image_reference name = image_reference_parse(text);
    if (*name.digest && !*name.tag)
        return xasprintf("%s@%s", name.repository, name.digest);
    return xasprintf("%s:%s", name.repository, *name.tag ? name.tag : "latest");
}

char *image_reference_pin(const char *text, const char *digest)
{
    return xasprintf("%.*s@%s", (int)length_before_tag(text), text, digest);
}
