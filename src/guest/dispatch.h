/* Routes everything that the server sends to the module that handles it. */
#pragma once

#include "guest/core/stream.h"

/* Connects the layers to each other, and starts the stream. See stream_start. */
void dispatch_start(const struct stream_options *options, struct buffer *boot_report);
