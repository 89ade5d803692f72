#include "base/embedded.h"

#include <stdlib.h>

#include "base/text.h"

const struct embedded *embedded_get(const char *name)
{
    for (const struct embedded *file = embedded_files; file->name; file++)
        if (streq(file->name, name))
            return file;
    log_line("%s was not built into this program", name);
    abort();
}
