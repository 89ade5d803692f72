#include "helper/imaging/raster.h"

#include <string.h>

#include "base/memory.h"

struct extent extent_within(struct extent extent, uint32_t side)
{
    uint64_t longest = MAX(extent.width, extent.height);
    if (longest <= side)
        return extent;
    return (struct extent){
        (uint32_t)MAX(((uint64_t)extent.width * side + longest / 2) / longest, 1),
        (uint32_t)MAX(((uint64_t)extent.height * side + longest / 2) / longest, 1)
    };
}

void raster_clear(struct raster *raster)
{
    free(raster->pixels);
    *raster = (struct raster){ 0 };
}

void scaler_start(struct scaler *scaler, struct extent from, uint32_t side)
{
    struct extent to = extent_within(from, side);
    *scaler = (struct scaler){ .from = from,
                               .to = { to, xzalloc((size_t)to.width * to.height * 3) },
                               .sums = xzalloc((size_t)to.width * 3 * sizeof(uint64_t)) };
}

/* Positions are scaled so that every overlap is an integer: an input pixel is as many units long as
 * the output has pixels, and the reverse. */
static void accumulate(struct scaler *scaler, const uint8_t *row, uint64_t weight)
{
    uint64_t old_length = scaler->to.extent.width, new_length = scaler->from.width;
    uint64_t *sum = scaler->sums, left = new_length;
    for (uint32_t x = 0; x < scaler->from.width; x++, row += 3) {
        uint64_t here = MIN(old_length, left);
        for (size_t c = 0; c < 3; c++)
            sum[c] += row[c] * here * weight;
        left -= here;
        if (left > 0)
            continue;
        sum += 3;
        left = new_length - (old_length - here);
        for (size_t c = 0; here < old_length && c < 3; c++)
            sum[c] += row[c] * (old_length - here) * weight;
    }
}

static void make_row(struct scaler *scaler)
{
    size_t length = (size_t)scaler->to.extent.width * 3;
    uint64_t area = MAX((uint64_t)scaler->from.width * scaler->from.height, 1);
    uint8_t *row = scaler->to.pixels + length * scaler->rows_made++;
    for (size_t i = 0; i < length; i++)
        row[i] = (uint8_t)((scaler->sums[i] + area / 2) / area);
    memset(scaler->sums, 0, length * sizeof *scaler->sums);
}

void scaler_add_row(struct scaler *scaler, const uint8_t *row)
{
    uint64_t old_length = scaler->to.extent.height;
    uint64_t start = old_length * scaler->rows_taken++;
    uint64_t left = (uint64_t)scaler->from.height * (scaler->rows_made + 1) - start;
    accumulate(scaler, row, MIN(old_length, left));
    if (left <= old_length)
        make_row(scaler);
    if (left < old_length)
        accumulate(scaler, row, old_length - left);
}

struct raster scaler_finish(struct scaler *scaler)
{
    free(scaler->sums);
    return scaler->to;
}

struct raster raster_scale_down(const struct raster *raster, uint32_t side)
{
    struct scaler scaler;
    scaler_start(&scaler, raster->extent, side);
    for (size_t y = 0; y < raster->extent.height; y++)
        scaler_add_row(&scaler, raster->pixels + y * raster->extent.width * 3);
    return scaler_finish(&scaler);
}
