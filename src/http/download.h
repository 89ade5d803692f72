/* Serves the files in the outbox (store/outbox.h). The token in the URL is the only credential. */
#pragma once

#include "http/routes.h"

/* Answers a GET or a HEAD. */
void download_begin(struct routes *routes, struct httpd_request *request);

/* Answers a DELETE, which only the principal who made the copy may send. */
void download_delete(struct routes *routes, const struct principal *principal,
                     struct httpd_request *request);
