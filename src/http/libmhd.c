#include "http/libmhd.h"

#include <dlfcn.h>
#include <stdbool.h>

struct libmhd libmhd;

int libmhd_load(struct error *err)
{
    void *library = dlopen("libmicrohttpd.so.12", RTLD_NOW);
    bool is_complete = library;
#define FIND(name) is_complete = is_complete && (libmhd.name = dlsym(library, "MHD_" #name));
    LIBMHD_FUNCTIONS(FIND)
    return is_complete
               ? 0
               : fail(err, ERR_UNAVAILABLE,
                      "Cannot load libmicrohttpd: %s. Install it (libmicrohttpd12).", dlerror());
}
