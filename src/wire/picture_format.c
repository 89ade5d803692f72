#include "wire/picture_format.h"

#include <string.h>

const char *const picture_mime_types[PICTURE_FORMATS] = { NULL, "image/png", "image/jpeg",
                                                          "image/gif", "image/webp" };

enum picture_format picture_format(const char *bytes, size_t length)
{
    if (length < PICTURE_MAGIC_SIZE)
        return PICTURE_NONE;
    if (memcmp(bytes, "\x89PNG\r\n\x1a\n", 8) == 0)
        return PICTURE_PNG;
    if (memcmp(bytes, "\xff\xd8\xff", 3) == 0)
        return PICTURE_JPEG;
    if (memcmp(bytes, "GIF87a", 6) == 0 || memcmp(bytes, "GIF89a", 6) == 0)
        return PICTURE_GIF;
    if (memcmp(bytes, "RIFF", 4) == 0 && memcmp(bytes + 8, "WEBP", 4) == 0)
        return PICTURE_WEBP;
    return PICTURE_NONE;
}
