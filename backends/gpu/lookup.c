/* Plans the ops that move whole rows by index: gather, select and their gradients. */
#include "lanes.h"
#include "planners.h"

typedef struct lookup {
    const tn_operand *table; /* [outer, rows, inner] */
    const tn_operand *list, *index;
    gpu_view list_view; /* (outer, pick, inner) */
    bool indexed_by_outer;
} lookup;

static lookup by_pick(const tn_operand *table, const tn_operand *list, const tn_operand *index)
{
    return (lookup){table, list, index, gpu_view_of_axes(3, 2), false};
}

/* Sees [B,I] or [I] as a table of buckets for each sample of a list [B,O]. */
static lookup by_sample(gpu_builder *builder, const tn_operand *buckets, const tn_operand *list,
                        const tn_operand *index)
{
    tn_operand *table = gpu_alias(builder, buckets);
    uint32_t last = buckets->rank - 1;
    int64_t width = list->shape[1];
    table->rank = 3;
    table->shape[0] = list->shape[0];
    table->shape[1] = buckets->shape[last] / width;
    table->shape[2] = width;
    table->strides[0] = last > 0 ? buckets->strides[0] : 0;
    table->strides[1] = buckets->strides[last] * width;
    table->strides[2] = buckets->strides[last];
    gpu_view view = {.count = 3,
                     .vector = 2,
                     .coordinates = {gpu_axes(1u << 0), gpu_axes(0), gpu_axes(1u << 1)}};
    return (lookup){table, list, index, view, true};
}

typedef enum direction { READING, ADDING, ADDING_ATOMICALLY } direction;

static tn_status dispatch(gpu_builder *builder, const gpu_target *target, const lookup *moved,
                          direction way)
{
    static const char *const names[] = {"lookup", "add_rows", "add_rows_atomically"};
    gpu_view table_view = gpu_view_of_axes(3, 2), index_view = gpu_scalar_view(1);
    int64_t inner = moved->table->shape[2];
    gpu_begin_lanes(builder, target, names[way], moved->list->type,
                    tn_operand_elements(moved->list),
                    way == ADDING_ATOMICALLY ? 1 : gpu_lanes_for(inner));
    gpu_define_size(builder, "ROWS", moved->table->shape[1]);
    gpu_define_size(builder, "PICKS", gpu_extent(moved->list, moved->list_view.coordinates[1]));
    gpu_define_size(builder, "INNER", inner);
    gpu_define(builder, "INDEXED_BY_OUTER", moved->indexed_by_outer);
    gpu_define(builder, "READS_TABLE", way == READING);
    gpu_define(builder, "ROWS_COLLIDE", way == ADDING_ATOMICALLY);
    gpu_define_type(builder, "INDEX", moved->index->type);
    gpu_checks_indices(builder);
    gpu_reader(builder, "index", moved->index, &index_view);
    (way == READING ? gpu_writer : gpu_reader)(builder, "list", moved->list, &moved->list_view);
    (way == ADDING_ATOMICALLY ? gpu_adder : gpu_reader)(builder, "table", moved->table,
                                                        &table_view);
    if (way == ADDING)
        gpu_writer(builder, "sum", moved->table, &table_view);
    gpu_include(builder, "lookup.kernel");
    return gpu_end(builder);
}

static tn_status convert(gpu_builder *builder, const gpu_target *target, const tn_operand *x,
                         const tn_operand *y)
{
    gpu_view view = {.count = 1, .coordinates = {gpu_axes((1u << x->rank) - 1)}, .is_scalar = true};
    gpu_begin_lanes(builder, target, "add_rows_in_f32", x->type, tn_operand_elements(x), 1);
    gpu_reader(builder, "x", x, &view);
    gpu_writer(builder, "y", y, &view);
    gpu_include(builder, "copy.kernel");
    return gpu_end(builder);
}

/* Adds into the op's output where several picks may name one row. 16-bit floats are summed in an
 * f32 copy, as they would otherwise round after every term. */
static tn_status add_colliding(gpu_builder *builder, const gpu_target *target, const tn_op *op)
{
    const tn_operand *index = op->inputs[0], *list = op->inputs[1], *output = op->outputs[0];
    const tn_operand *sums = output;
    if (output->type == TN_F16 || output->type == TN_BF16) {
        sums = gpu_scratch(builder, TN_F32, output->rank, output->shape);
        GPU_TRY(convert(builder, target, output, sums));
    }
    lookup moved = op->kind == TN_OP_SCATTER_ADD ? by_pick(sums, list, index)
                                                 : by_sample(builder, sums, list, index);
    GPU_TRY(dispatch(builder, target, &moved, ADDING_ATOMICALLY));
    return sums == output ? TN_OK : convert(builder, target, sums, output);
}

tn_status gpu_plan_gather(gpu_builder *builder, const gpu_target *target, const tn_op *op)
{
    const tn_operand *x = op->inputs[0], *index = op->inputs[1], *y = op->outputs[0];
    lookup moved =
        op->kind == TN_OP_GATHER ? by_pick(x, y, index) : by_sample(builder, x, y, index);
    return dispatch(builder, target, &moved, READING);
}

tn_status gpu_plan_scatter_add(gpu_builder *builder, const gpu_target *target, const tn_op *op)
{
    if (op->kind == TN_OP_SCATTER_ADD || op->outputs[0]->rank == 1)
        return add_colliding(builder, target, op);
    lookup moved = by_sample(builder, op->outputs[0], op->inputs[1], op->inputs[0]);
    return dispatch(builder, target, &moved, ADDING);
}
