/* libcurl is loaded on first use, because linking it would add milliseconds to every start. */
#pragma once

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>

#include "base/error.h"

// clang-format off
#define LIBCURL_FUNCTIONS(X) \
    X(global_init) X(easy_init) X(easy_cleanup) X(easy_reset) X(easy_setopt) X(easy_getinfo) \
    X(easy_perform) X(easy_send) X(easy_recv) X(easy_strerror) X(slist_append) X(slist_free_all)
// clang-format on

/* Each member points to the libcurl function of that name, without its "curl_" prefix. */
extern struct libcurl {
#define MEMBER(name) __typeof__(curl_##name) *name; /* NOLINT(bugprone-macro-parentheses) */
    LIBCURL_FUNCTIONS(MEMBER)
#undef MEMBER
} libcurl;

/* Thread-safe, and loads the library only once. */
int libcurl_load(struct error *err);
