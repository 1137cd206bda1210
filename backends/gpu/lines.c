/* Cuts the lines of a sort or a scan into the tiles of groups. */
#include "lines.h"

gpu_line_tiling gpu_tile_lines(const gpu_target *target, const tn_op *op, const tn_operand *source,
                               int64_t slot_bytes, int64_t interleaved)
{
    const gpu_view view = gpu_view_of_lines();
    const tn_operand *laid_out = gpu_dominant(op, source);
    gpu_line_tiling tiling = {.lines = gpu_extent(source, view.coordinates[0]),
                              .length = source->shape[1],
                              .group_size = gpu_group_size(target, 256),
                              .interleaves = gpu_spacing(laid_out, view.coordinates[0]) <
                                             gpu_spacing(laid_out, view.coordinates[1])};
    /* Half is left, for small arrays beside the tile and for a second group. */
    while (tiling.group_size > 1 &&
           gpu_line_slots(tiling.group_size) * slot_bytes > target->shared_bytes / 2)
        tiling.group_size /= 2;
    int64_t together =
        tiling.interleaves ? gpu_min(gpu_power_of_two(tiling.lines), interleaved) : 1;
    int64_t threads = gpu_power_of_two(gpu_divide_up(tiling.length, GPU_LINE_ITEMS));
    tiling.segment = GPU_LINE_ITEMS * gpu_min(threads, gpu_max(tiling.group_size / together, 1));
    return tiling;
}

void gpu_begin_lines(gpu_builder *builder, const char *name, const gpu_line_tiling *tiling)
{
    int64_t together = (int64_t)tiling->group_size * GPU_LINE_ITEMS / tiling->segment;
    gpu_begin(builder, name, tiling->group_size,
              gpu_divide_up(tiling->lines, together) * gpu_segments(tiling));
    gpu_define(builder, "ITEMS", GPU_LINE_ITEMS);
    gpu_define_size(builder, "LINES", tiling->lines);
    gpu_define_size(builder, "LENGTH", tiling->length);
    gpu_define_size(builder, "SEGMENT_BITS", __builtin_ctzll((uint64_t)tiling->segment));
    gpu_define_size(builder, "SEGMENTS", gpu_segments(tiling));
    gpu_define(builder, "INTERLEAVES", tiling->interleaves);
    gpu_include(builder, "lines.kernel");
}
