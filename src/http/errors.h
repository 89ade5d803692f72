/* Turning a request away, in a form that an MCP client shows. */
#pragma once

#include "base/json.h"
#include "http/server.h"

PRINTF_LIKE(3)
void http_refuse(struct httpd_request *request, unsigned status, const char *format, ...);

/* Takes the message. */
void http_reply_json(struct httpd_request *request, unsigned status, json_t *message);

/* A word for a status of 400 or more. */
const char *http_error_reason(unsigned status);
