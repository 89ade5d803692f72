#include "guest/proc/maps.h"

#include <stdlib.h>
#include <string.h>

static char *skip_fields(char *line, unsigned count)
{
    for (; count > 0; count--) {
        line += strcspn(line, " ");
        line += strspn(line, " ");
    }
    return line;
}

static void unescape_newlines(char *path)
{
    for (char *at; (at = strstr(path, "\\012")); path = at + 1) {
        *at = '\n';
        memmove(at + 1, at + 4, strlen(at + 4) + 1);
    }
}

/* A line is "START-END rwxs OFFSET DEVICE INODE PATH". */
bool maps_parse_line(char *line, struct open_file *file)
{
    char *at;
    file->start = strtoull(line, &at, 16);
    file->end = strtoull(at + (*at == '-'), NULL, 16);
    const char *access = skip_fields(line, 1);
    if (strlen(access) < 4)
        return false;
    file->kind = access[3] == 's' ? OPEN_SHARED_MAPPING : OPEN_PRIVATE_MAPPING;
    file->is_writable = access[1] == 'w';
    file->is_read_write = file->is_writable && file->kind == OPEN_SHARED_MAPPING;
    file->offset = strtoull(skip_fields(line, 2), NULL, 16);
    file->inode = strtoull(skip_fields(line, 4), NULL, 10);
    file->path = skip_fields(line, 5);
    unescape_newlines(file->path);
    return true;
}
