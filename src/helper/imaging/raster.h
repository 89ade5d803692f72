/* RGB rasters and downscaling. An image is scaled row by row as it is decoded, so that the
 * full-size version is never in memory. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"

struct extent {
    uint32_t width, height;
};

/* Scales `extent` down, keeping its aspect ratio, so that neither side exceeds `side`. */
struct extent extent_within(struct extent extent, uint32_t side);

/* 8-bit RGB pixels. */
struct raster {
    struct extent extent;
    uint8_t *pixels;
};

void raster_clear(struct raster *raster);

/* A box filter: each output pixel is the mean of the area that it covers, which keeps small text
 * legible. */
struct scaler {
    struct extent from;
    struct raster to;
    uint32_t rows_taken, rows_made;
    uint64_t *sums; /* accumulators for the current output row */
};

void scaler_start(struct scaler *scaler, struct extent from, uint32_t side);
void scaler_add_row(struct scaler *scaler, const uint8_t *row);

/* Returns the raster, which is complete if every row was added. Accepts a zeroed scaler. */
struct raster scaler_finish(struct scaler *scaler);

struct raster raster_scale_down(const struct raster *raster, uint32_t side);
