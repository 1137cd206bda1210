/* Plans scan as the passes of scan.kernel. */
#include "combine.h"
#include "lines.h"
#include "planners.h"

/* Interleaved lines are taken a cache line of f32 at a time. */
enum { INTERLEAVED_LINES = 32 };

typedef struct scan_pass {
    gpu_line_tiling tiling;
    const tn_operand *x, *y;
    const tn_operand *carries; /* the running value at the end of each segment, or NULL */
    bool stores_totals;
} scan_pass;

static tn_status dispatch(gpu_builder *builder, const tn_op *op, const scan_pass *pass)
{
    const gpu_view view = gpu_view_of_lines();
    size_t size = tn_type_size(tn_type_widen(pass->x->type));
    gpu_begin_lines(builder, pass->stores_totals ? "scan_totals" : "scan", &pass->tiling);
    gpu_define(builder, "STORES_TOTALS", pass->stores_totals);
    gpu_define(builder, "HAS_CARRIES", pass->carries != NULL);
    gpu_include_combine(builder, op->method, pass->x->type);
    gpu_shared(builder, "CELL", size, "tile", gpu_line_slots(pass->tiling.group_size));
    gpu_shared(builder, "CELL", size, "totals", 2 * (int64_t)pass->tiling.group_size);
    gpu_reader(builder, "x", pass->x, &view);
    if (pass->carries)
        gpu_reader(builder, "carries", pass->carries, &view);
    gpu_writer(builder, "y", pass->y, &view);
    gpu_include(builder, "scan.kernel");
    return gpu_end(builder);
}

static tn_status plan_level(gpu_builder *builder, const gpu_target *target, const tn_op *op,
                            const tn_operand *x, const tn_operand *y)
{
    tn_type wide = tn_type_widen(x->type);
    scan_pass pass = {
        .tiling = gpu_tile_lines(target, op, x, (int64_t)tn_type_size(wide), INTERLEAVED_LINES),
        .x = x,
        .y = y};
    const int64_t shape[] = {pass.tiling.lines, gpu_segments(&pass.tiling), 1};
    if (shape[1] > 1) {
        scan_pass first = {pass.tiling, x, gpu_scratch(builder, wide, 3, shape), NULL, true};
        pass.carries = gpu_scratch(builder, wide, 3, shape);
        GPU_TRY(dispatch(builder, op, &first));
        GPU_TRY(plan_level(builder, target, op, first.y, pass.carries));
    }
    return dispatch(builder, op, &pass);
}

tn_status gpu_plan_scan(gpu_builder *builder, const gpu_target *target, const tn_op *op)
{
    gpu_name(builder, "scan");
    return plan_level(builder, target, op, op->inputs[0], op->outputs[0]);
}
