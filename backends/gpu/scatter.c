/* Plans scatter as the three passes of scatter.kernel. */
#include "combine.h"
#include "lanes.h"
#include "planners.h"

typedef enum pass { PASS_START, PASS_COMBINE, PASS_STORE } pass;

/* Up to so many picks that replace are quicker to compare with each other than to sort out in
 * cells. */
enum { MOST_COMPARED = 16 };

static void define_method(gpu_builder *builder, tn_method method, tn_type cell)
{
    gpu_define(builder, "REPLACES", method == TN_METHOD_REPLACE);
    gpu_include_combine(builder, method, cell);
    gpu_define(builder, "CELL_BITS", 8 * (int64_t)tn_type_size(cell));
}

static tn_status dispatch(gpu_builder *builder, const gpu_target *target, const tn_op *op,
                          const tn_operand *cells, pass which)
{
    static const char *const names[] = {"scatter", "scatter_combine", "scatter_store"};
    const tn_operand *index = op->inputs[0], *list = op->inputs[1], *table = op->outputs[0];
    bool replaces = op->method == TN_METHOD_REPLACE, per_pick = replaces && which != PASS_STORE;
    int64_t inner = per_pick ? 1 : table->shape[2];
    gpu_begin_lanes(builder, target, names[which], list->type,
                    tn_operand_elements(per_pick ? index : list),
                    replaces ? gpu_lanes_for(inner) : 1);
    gpu_define(builder, "STARTS", which == PASS_START);
    gpu_define(builder, "COMBINES", which == PASS_COMBINE);
    gpu_define_size(builder, "ROWS", table->shape[1]);
    gpu_define_size(builder, "PICKS", index->shape[0]);
    gpu_define_size(builder, "INNER", inner);
    gpu_define(builder, "HAS_CELLS", cells != NULL);
    define_method(builder, op->method, cells ? cells->type : TN_I32);
    gpu_define_type(builder, "INDEX", index->type);
    gpu_checks_indices(builder);

    gpu_view view = gpu_view_of_axes(3, 2), index_view = gpu_scalar_view(1);
    gpu_view list_view = view;
    list_view.coordinates[2] = gpu_axes((1u << list->rank) - 4);
    gpu_reader(builder, "index", index, &index_view);
    gpu_reader(builder, "list", list, &list_view);
    (which == PASS_STORE ? gpu_writer : gpu_reader)(builder, "table", table, &view);
    if (cells) {
        gpu_define_size(builder, "FIRST_CELL", cells->offset);
        gpu_buffer(builder, "cells", cells, true);
    }
    gpu_include(builder, "scatter.kernel");
    return gpu_end(builder);
}

tn_status gpu_plan_scatter(gpu_builder *builder, const gpu_target *target, const tn_op *op)
{
    if (op->method == TN_METHOD_REPLACE && op->inputs[0]->shape[0] <= MOST_COMPARED)
        return dispatch(builder, target, op, NULL, PASS_STORE);
    const tn_operand *table = op->outputs[0];
    const tn_operand *cells =
        op->method == TN_METHOD_REPLACE
            ? gpu_scratch(builder, TN_I32, 1, &table->shape[1])
            : gpu_scratch(builder, tn_type_widen(table->type), 3, table->shape);
    if (tn_type_size(cells->type) == 8 && !target->has_i64_atomics)
        return gpu_host->fail(TN_UNSUPPORTED, "the device has no 64-bit atomics");
    GPU_TRY(dispatch(builder, target, op, cells, PASS_START));
    GPU_TRY(dispatch(builder, target, op, cells, PASS_COMBINE));
    return dispatch(builder, target, op, cells, PASS_STORE);
}
