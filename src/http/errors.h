/* HTTP error replies. The body is a JSON-RPC error, so that an MCP client displays the message. */
#pragma once

#include "base/json.h"
#include "http/server.h"

PRINTF_LIKE(3)
void http_refuse(struct httpd_request *request, unsigned status, const char *format, ...);

/* Takes the reference to `message`. */
void http_reply_json(struct httpd_request *request, unsigned status, json_t *message);

/* The metrics label for a status of 400 or more. */
const char *http_error_reason(unsigned status);
