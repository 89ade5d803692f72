#include "browser/screenshot.h"

#include <stdio.h>

#include "base/base64.h"
#include "wire/picture_format.h"

/* A tall page is scaled down, but not below this width or half its size. Past that it is split. */
#define MIN_SCALED_WIDTH 640
#define MAX_PART_SIDE ((uint64_t)2 * PICTURE_MAX_SIDE)
#define MAX_PARTS 4

/* An image is a PNG (0) if that fits its share of the budget, or else a JPEG that does. */
static const int qualities[] = { 0, 70, 30, 5 };

static void capture(struct screenshots *shots);

void screenshots_init(struct screenshots *shots, json_t *images, bool is_full_page, size_t planned,
                      void (*done)(struct screenshots *shots, const char *note))
{
    *shots = (struct screenshots){ .images = images,
                                   .is_full_page = is_full_page,
                                   .planned = planned,
                                   .done = done,
                                   .budget = PICTURE_BUDGET };
}

static bool add_image(struct screenshots *shots, const char *data)
{
    const char *magic = shots->quality ? "\xff\xd8\xff" : "\x89PNG";
    size_t share = shots->budget / (shots->planned + shots->part_count - shots->part);
    auto_buffer struct buffer bytes = { 0 };
    if (strlen(data) / 4 * 3 > share || !base64_decode(&bytes, data, strlen(data)) ||
        !starts_with(buffer_text(&bytes), magic))
        return false;
    json_array_append_new(shots->images,
                          json_pack("{s:o, s:s}", "data", json_base64(bytes.data, bytes.length),
                                    "mimeType", shots->quality ? "image/jpeg" : "image/png"));
    shots->budget -= MIN(bytes.length, shots->budget);
    return true;
}

static void on_captured(void *ctx, json_t *result, const char *error)
{
    struct screenshots *shots = ctx;
    bool added = add_image(shots, json_get_string(result, "data", ""));
    if (!added && ++shots->quality < ARRAY_LEN(qualities)) {
        capture(shots);
        return;
    }
    if (!added)
        shots->note = error ? "Chromium could not take the screenshot."
                            : "No screenshot could be taken that is small enough.";
    shots->quality = 0;
    if (++shots->part < shots->part_count) {
        capture(shots);
        return;
    }
    if (shots->is_full_page)
        page_restore_touch(shots->page, shots->session);
    shots->done(shots, shots->note);
}

static void capture(struct screenshots *shots)
{
    json_t *params = json_pack("{s:s, s:b}", "format", shots->quality ? "jpeg" : "png",
                               "optimizeForSpeed", true);
    if (shots->quality)
        json_set_count(params, "quality", (uint64_t)qualities[shots->quality]);
    if (shots->is_full_page) {
        uint64_t side = MAX(MAX(shots->width, shots->part_height), PICTURE_MAX_SIDE);
        json_object_update_new(
            params, json_pack("{s:b, s:{s:i, s:i, s:i, s:i, s:f}}", "captureBeyondViewport", true,
                              "clip", "x", 0, "y", (int)(shots->part * shots->part_height), "width",
                              (int)shots->width, "height", (int)shots->part_height, "scale",
                              PICTURE_MAX_SIDE / (double)side));
    }
    devtools_send(shots->page->devtools, shots->session, "Page.captureScreenshot", params,
                  on_captured, shots);
}

static void plan_parts(struct screenshots *shots, uint64_t width, uint64_t height)
{
    size_t reserved = json_array_size(shots->images) + shots->planned;
    uint64_t most =
        MIN(SCREENSHOT_MAX_IMAGES - MIN(reserved, SCREENSHOT_MAX_IMAGES - 1), MAX_PARTS);
    uint64_t max_height =
        MIN(MAX(width, MIN_SCALED_WIDTH) * PICTURE_MAX_SIDE / MIN_SCALED_WIDTH, MAX_PART_SIDE);
    if (width > MAX_PART_SIDE || height > most * max_height)
        shots->note = "The page is too large for a screenshot, which shows only its beginning. "
                      "For the rest, scroll and leave out full_page.";
    height = MAX(MIN(height, most * max_height), 1);
    shots->width = MIN(width, MAX_PART_SIDE);
    shots->part_count = (height + max_height - 1) / max_height;
    shots->part_height = (height + shots->part_count - 1) / shots->part_count;
}

void screenshots_take(struct screenshots *shots, struct page *page, const char *session,
                      const json_t *size)
{
    shots->page = page;
    snprintf(shots->session, sizeof shots->session, "%s", session);
    shots->planned -= MIN(shots->planned, 1);
    shots->part = shots->quality = 0;
    shots->part_count = 1;
    shots->note = "";
    if (shots->is_full_page)
        plan_parts(shots, json_get_count(size, "width", (uint64_t)page->device.width),
                   json_get_count(size, "height", (uint64_t)page->device.height));
    capture(shots);
}
