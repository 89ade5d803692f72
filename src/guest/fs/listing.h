/* What `read` makes of a folder: its entries, sorted by name and paged as lines are. */
#pragma once

#include "guest/core/request.h"

/* As an op. Takes the open folder. The page is to fit in `room` bytes of a result. */
int listing_reply(struct request *request, const char *path, int opened, size_t room,
                  struct error *err);
