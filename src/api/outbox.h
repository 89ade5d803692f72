/* The part of api_copy that hands the user a file when the request has no host path. */
#pragma once

#include "api/copy.h"

void copy_to_outbox(struct operation *op, const struct copy_request *request, api_copy_cb *done,
                    void *ctx);
