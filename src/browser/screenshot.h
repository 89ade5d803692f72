/* A test's screenshots, which share one budget of bytes. */
#pragma once

#include "browser/page.h"

#define SCREENSHOT_MAX_IMAGES 6

struct screenshots {
    json_t *images; /* {data, mimeType}; borrowed */
    bool is_full_page;
    size_t planned; /* the screenshots that are still to be taken */
    /* `note` says what the screenshot lacks, or is empty. */
    void (*done)(struct screenshots *shots, const char *note);
    size_t budget;

    /* The one being taken. A full page may be split into parts, from top to bottom. */
    struct page *page;
    char session[DEVTOOLS_ID_SIZE];
    uint64_t width, part_height, part, part_count;
    size_t quality;
    const char *note;
};

void screenshots_init(struct screenshots *shots, json_t *images, bool is_full_page, size_t planned,
                      void (*done)(struct screenshots *shots, const char *note));

/* `size` has the page's width and height. To cancel, pass `shots` to devtools_forget. */
void screenshots_take(struct screenshots *shots, struct page *page, const char *session,
                      const json_t *size);
