/* A page's downloads. Chromium saves each in GUEST_DOWNLOADS under a random id, as it would
 * otherwise overwrite a file of the same name. The guest agent then gives the file a free name. */
#pragma once

#include "browser/devtools.h"

struct downloads {
    struct devtools *devtools;
    const char *context;
    LIST_HEAD(, download) active;
    size_t announced, begun; /* since the last reset */
    json_t *saved;           /* {path, name} */
    struct error err;        /* the first */
};

/* `context` is the page's browser context, and must outlast the struct. */
void downloads_init(struct downloads *downloads, struct devtools *devtools, const char *context);
void downloads_clear(struct downloads *downloads);

/* Forgets what has been reported. */
void downloads_reset(struct downloads *downloads);

/* Takes any DevTools event, and ignores those of no interest. */
void downloads_add(struct downloads *downloads, const char *method, const json_t *params);

/* Whether one is under way, or the page has asked for one that has not begun. */
bool downloads_are_pending(const struct downloads *downloads);
