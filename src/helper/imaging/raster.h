/* Pixels, and making fewer of them. A large picture is shrunk a row at a time as it is decoded, so
 * that it is never in memory whole. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"

struct extent {
    uint32_t width, height;
};

/* The same shape with no side over `side`. */
struct extent extent_within(struct extent extent, uint32_t side);

/* Red, green and blue, a byte each. */
struct raster {
    struct extent extent;
    uint8_t *pixels;
};

void raster_clear(struct raster *raster);

/* Each new pixel is the mean of the area that it covers, which keeps small text legible. */
struct shrinker {
    struct extent from;
    struct raster to;
    uint32_t rows_taken, rows_made;
    uint64_t *sums; /* of the row that is being made */
};

void shrinker_start(struct shrinker *shrinker, struct extent from, uint32_t side);
void shrinker_add_row(struct shrinker *shrinker, const uint8_t *row);

/* Returns the result, which is whole if every row was added. Also takes one that is all zeroes. */
struct raster shrinker_finish(struct shrinker *shrinker);

struct raster raster_shrunk(const struct raster *raster, uint32_t side);
