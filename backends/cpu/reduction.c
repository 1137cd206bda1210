/* Chooses the order and the tiles of a reduction. */
#include "reduction.h"

enum {
    WIDEST_BUNDLE = 256,
    TILES_IN_SLICE = 64, /* at most, which also keeps the rounding of a long sum small */
    TILES_IN_TASK = 8,   /* at least */
    ENOUGH_TASKS = 32,
};

static int64_t append_axes(cpu_walk *order, const cpu_walk *from, uint32_t axes,
                           const tn_operand *shape)
{
    int64_t count = 1;
    for (uint32_t i = 0; i < from->rank; i++) {
        if (axes >> from->axes[i] & 1) {
            order->axes[order->rank++] = from->axes[i];
            count *= shape->shape[from->axes[i]];
        }
    }
    return count;
}

void plan_reduction(reduction *plan, const tn_op *op, bool may_slice)
{
    const tn_operand *x = op->inputs[0];
    cpu_walk memory_order = walk_by_strides(leading_operand(op, 0));
    uint32_t inner_axes = 0;
    for (uint32_t i = x->rank; i-- > 0;) {
        uint32_t axis = memory_order.axes[i];
        if (op->axes >> axis & 1 && x->shape[axis] > 1)
            break;
        inner_axes |= 1U << axis & ~op->axes;
    }
    cpu_walk order = {0};
    int64_t outer = append_axes(&order, &memory_order, ~(op->axes | inner_axes), x);
    uint32_t outer_end = order.rank;
    plan->length = append_axes(&order, &memory_order, op->axes, x);
    uint32_t reduced_end = order.rank;
    int64_t inner = append_axes(&order, &memory_order, inner_axes, x);

    plan->along = inner == 1;
    plan->walk = plan->result_walk = order;
    plan->walk.row_axes = plan->along ? outer_end : reduced_end;
    plan->result_walk.row_axes = plan->along ? 0 : reduced_end;
    if (plan->along) {
        cpu_grid tiles = grid_of(outer, plan->length, REDUCTION_TILE, REDUCTION_TILE);
        plan->tile_length = tiles.tile_width;
        plan->bundles = (cpu_grid){1, outer, 1, tiles.tile_rows};
    } else {
        cpu_grid tiles = grid_of(plan->length, inner, WIDEST_BUNDLE, REDUCTION_TILE);
        plan->tile_length = tiles.tile_rows;
        plan->bundles = (cpu_grid){outer, inner, 1, tiles.tile_width};
    }
    plan->bundle_count = grid_count(&plan->bundles);
    plan->bundle_size = plan->bundles.tile_width;

    int64_t tiles = divide_up(plan->length, plan->tile_length);
    int64_t in_slice =
        clamp(tiles * plan->bundle_count / ENOUGH_TASKS, TILES_IN_TASK, TILES_IN_SLICE);
    in_slice = may_slice ? smaller(in_slice, tiles) : tiles;
    plan->slice_length = in_slice * plan->tile_length;
    plan->slices = divide_up(plan->length, plan->slice_length);
    int64_t slice_elements =
        plan->slice_length * round_up(plan->bundle_size, plan->along ? 1 : GROUP);
    plan->bundles_in_task = larger(1, TILES_IN_TASK * REDUCTION_TILE / 2 / slice_elements);
}
