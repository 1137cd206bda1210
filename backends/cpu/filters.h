/* The filters of Winograd's convolution: reading their taps, transforming them, and keeping both as
 * the layout of a constant. */
#pragma once

#include "packed.h"
#include "patches.h"

enum { CHANNELS_IN_TASK = 16 };

typedef struct filter_source {
    const cpu_routines *routines;
    const cpu_matrix *matrix; /* channels and taps by filters */
    const void *base;
    bool flipped;
    tile room; /* for the taps of CHANNELS_IN_TASK channels */
} filter_source;

/* Reads a region of channels by filters, and lists where its first channel's taps are. The next
 * channel's are FILTER_TAPS rows further on. */
void read_taps(const filter_source *source, region area, const float **taps);
/* Of a region of channels by filters. */
void transform_taps(const filter_source *source, region area, point_matrices target);

/* The pieces in which all filters are transformed. */
static inline cpu_grid filter_grid(int64_t channels, int64_t filters)
{
    return (cpu_grid){channels, filters, CHANNELS_IN_TASK, FILTER_GROUP};
}

static inline int64_t transformed_bytes(int64_t channels, int64_t filters)
{
    return divide_up(filters, FILTER_GROUP) * point_bytes(channels, FILTER_GROUP);
}

/* Among all transformed filters, channels by those of the group that starts at `filter`. */
static inline point_matrices group_points(char *all, int64_t channels, int64_t filter)
{
    return points_at(all + transformed_bytes(channels, filter), channels, FILTER_GROUP);
}

/* While preparing: names the layout, and makes the factor describe the taps within it. Gives the
 * offset of the transformed filters. */
size_t keep_filters(cpu_kernel *kernel, cpu_factor *filters, bool flipped);
