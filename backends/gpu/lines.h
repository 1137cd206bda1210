/* For the planners of sort and scan, which work along the middle axis of [A,N,B]: see lines.kernel.
 */
#pragma once

#include "builder.h"

/* The elements that a thread holds in registers. */
enum { GPU_LINE_ITEMS = 8 };

/* How a dispatch covers `lines` lines of `length` elements. */
typedef struct gpu_line_tiling {
    int64_t lines, length;
    uint32_t group_size;
    int64_t segment;  /* the elements of one line that a group takes; a power of two */
    bool interleaves; /* neighbours in memory belong to different lines */
} gpu_line_tiling;

/* The coordinates (line, position), of an operand [A,N,B] or of scratch memory [lines, N, 1]. */
static inline gpu_view gpu_view_of_lines(void)
{
    return (gpu_view){.count = 2, .coordinates = {gpu_axes(5), gpu_axes(2)}, .is_scalar = true};
}

static inline int64_t gpu_segments(const gpu_line_tiling *tiling)
{
    return gpu_divide_up(tiling->length, tiling->segment);
}

/* The slots of a shared array for a group's tile, with the gaps that lines.kernel leaves. */
static inline int64_t gpu_line_slots(uint32_t group_size)
{
    int64_t tile = (int64_t)group_size * GPU_LINE_ITEMS;
    return tile + tile / 32 + 1;
}

/* Tiles `source` with `slot_bytes` of shared memory for each element. A group takes at least
 * `interleaved` lines where they interleave, and otherwise as much of a line as it can. */
gpu_line_tiling gpu_tile_lines(const gpu_target *target, const tn_op *op, const tn_operand *source,
                               int64_t slot_bytes, int64_t interleaved);
/* Starts a dispatch with a group for each tile, and includes lines.kernel. */
void gpu_begin_lines(gpu_builder *builder, const char *name, const gpu_line_tiling *tiling);
