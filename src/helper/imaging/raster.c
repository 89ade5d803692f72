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

void shrinker_start(struct shrinker *shrinker, struct extent from, uint32_t side)
{
    struct extent to = extent_within(from, side);
    *shrinker = (struct shrinker){ .from = from,
                                   .to = { to, xzalloc((size_t)to.width * to.height * 3) },
                                   .sums = xzalloc((size_t)to.width * 3 * sizeof(uint64_t)) };
}

/* Positions are scaled so that every overlap is an integer: an input pixel is as many units long as
 * the output has pixels, and the reverse. */
static void accumulate(struct shrinker *shrinker, const uint8_t *row, uint64_t weight)
{
    uint64_t old_length = shrinker->to.extent.width, new_length = shrinker->from.width;
    uint64_t *sum = shrinker->sums, left = new_length;
    for (uint32_t x = 0; x < shrinker->from.width; x++, row += 3) {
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

static void make_row(struct shrinker *shrinker)
{
    size_t length = (size_t)shrinker->to.extent.width * 3;
    uint64_t area = MAX((uint64_t)shrinker->from.width * shrinker->from.height, 1);
    uint8_t *row = shrinker->to.pixels + length * shrinker->rows_made++;
    for (size_t i = 0; i < length; i++)
        row[i] = (uint8_t)((shrinker->sums[i] + area / 2) / area);
    memset(shrinker->sums, 0, length * sizeof *shrinker->sums);
}

void shrinker_add_row(struct shrinker *shrinker, const uint8_t *row)
{
    uint64_t old_length = shrinker->to.extent.height;
    uint64_t start = old_length * shrinker->rows_taken++;
    uint64_t left = (uint64_t)shrinker->from.height * (shrinker->rows_made + 1) - start;
    accumulate(shrinker, row, MIN(old_length, left));
    if (left <= old_length)
        make_row(shrinker);
    if (left < old_length)
        accumulate(shrinker, row, old_length - left);
}

struct raster shrinker_finish(struct shrinker *shrinker)
{
    free(shrinker->sums);
    return shrinker->to;
}

struct raster raster_shrunk(const struct raster *raster, uint32_t side)
{
    struct shrinker shrinker;
    shrinker_start(&shrinker, raster->extent, side);
    for (size_t y = 0; y < raster->extent.height; y++)
        shrinker_add_row(&shrinker, raster->pixels + y * raster->extent.width * 3);
    return shrinker_finish(&shrinker);
}
