/* How reduce and norm cut their input into tiles.
 *
 * The axes are ordered as [outer kept][reduced][inner kept], where the inner ones are those that
 * lie inside every reduced axis in memory. A set is the elements that give one result. Without
 * inner axes a set is a row; with them, part of a column. Sets are handled a bundle at a time, and
 * long ones in slices whose results are merged afterwards. The cuts depend only on the shapes, so
 * the number of threads never changes a result. */
#pragma once

#include "stream.h"

enum { REDUCTION_TILE = 4096 }; /* elements */

typedef struct reduction {
    cpu_walk walk;        /* of the input */
    cpu_walk result_walk; /* of a result, as a matrix that `bundles` cuts up */
    bool along;
    int64_t length;      /* of a set */
    int64_t tile_length; /* positions in one tile */
    int64_t slice_length, slices;
    cpu_grid bundles;
    int64_t bundle_count, bundle_size; /* the latter in sets, at most */
    int64_t bundles_in_task;
} reduction;

void plan_reduction(reduction *plan, const tn_op *op, bool may_slice);

/* The sets of a bundle, as a region of a result. */
static inline region reduction_bundle(const reduction *plan, int64_t bundle)
{
    return grid_region(&plan->bundles, bundle);
}

/* The input's region for a bundle's positions from `position` on, up to a tile and before `end`. */
static inline region reduction_tile(const reduction *plan, region bundle, int64_t position,
                                    int64_t end)
{
    int64_t count = smaller(plan->tile_length, end - position);
    if (plan->along)
        return (region){bundle.column, bundle.width, position, count};
    return (region){bundle.row * plan->length + position, count, bundle.column, bundle.width};
}

static inline int64_t reduction_slice_end(const reduction *plan, int64_t slice)
{
    return smaller((slice + 1) * plan->slice_length, plan->length);
}

static inline int64_t reduction_task_count(const reduction *plan)
{
    return divide_up(plan->bundle_count, plan->bundles_in_task) * plan->slices;
}

/* A task has one slice of some bundles. */
typedef struct reduction_task {
    int64_t first_bundle, end_bundle, slice;
} reduction_task;

static inline reduction_task reduction_task_of(const reduction *plan, int64_t task)
{
    int64_t in_slice = divide_up(plan->bundle_count, plan->bundles_in_task);
    int64_t first = task % in_slice * plan->bundles_in_task;
    return (reduction_task){first, smaller(first + plan->bundles_in_task, plan->bundle_count),
                            task / in_slice};
}

/* Reads a tile through a cursor, into `buffer` if it has to be copied. */
static inline sets reduction_read(const reduction *plan, cpu_cursor *input, region area,
                                  void *buffer)
{
    return (sets){cursor_read(input, area, (tile){buffer, area.width}), area.rows, area.width,
                  plan->along};
}
