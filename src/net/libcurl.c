#include "net/libcurl.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>

struct libcurl libcurl;

static struct error failure;

static void load(void)
{
    void *library = dlopen("libcurl.so.4", RTLD_NOW);
    bool is_complete = library;
#define FIND(name) is_complete = is_complete && (libcurl.name = dlsym(library, "curl_" #name));
    LIBCURL_FUNCTIONS(FIND)
    if (!is_complete || libcurl.global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        error_set(&failure, ERR_UNAVAILABLE, "Cannot load libcurl: %s. Install it (libcurl4).",
                  dlerror() ?: "it would not start");
}

int libcurl_load(struct error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    *err = failure;
    return failure.code ? -1 : 0;
}
