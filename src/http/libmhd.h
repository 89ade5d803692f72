/* libmicrohttpd, loaded only by a server on HTTP: linking it and its GnuTLS would add milliseconds
 * to every start. */
#pragma once

#include <microhttpd.h>

#include "base/error.h"

// clang-format off
#define LIBMHD_FUNCTIONS(X) \
    X(start_daemon) X(stop_daemon) X(run) X(get_timeout) X(get_daemon_info) \
    X(get_connection_info) X(lookup_connection_value) X(suspend_connection) X(resume_connection) \
    X(create_response_from_buffer) X(create_response_from_callback) X(add_response_header) \
    X(queue_response) X(destroy_response)
// clang-format on

/* Each member points to the function of the same name, prefixed with "MHD_". */
extern struct libmhd {
#define MEMBER(name) __typeof__(MHD_##name) *name; /* NOLINT(bugprone-macro-parentheses) */
    LIBMHD_FUNCTIONS(MEMBER)
#undef MEMBER
} libmhd;

int libmhd_load(struct error *err);
