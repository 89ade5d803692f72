/* Checks a message against the headers that Streamable HTTP requires. Does no I/O. */
#pragma once

#include "base/json.h"

/* Each member is NULL if its header was not sent. */
struct mcp_headers {
    const char *version, *method, *name;
};

bool mcp_headers_mean_modern(const struct mcp_headers *headers, const json_t *message);

/* Returns the error to send with status 400, or NULL if the message may be served. */
json_t *mcp_headers_check(const struct mcp_headers *headers, const json_t *message);
