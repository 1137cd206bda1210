/* Nodes without inputs: constants, fills and ranges. */
#include "base/types.h"
#include "graph/build.h"

/* The type of a tn_instruction's immediate for values of `type`. */
static tn_type immediate_type(tn_type type)
{
    return tn_type_is_float(type) ? TN_F64 : TN_I64;
}

static tn_node fill_with(tn_graph *graph, tn_type type, tn_shape shape, const void *value,
                         tn_type value_type)
{
    struct tn_graph_node draft = {.kind = NODE_FILL, .type = type, .shape = shape};
    draft.as.instruction = (tn_instruction){.code = TN_CODE_CONSTANT, .type = tn_type_widen(type)};
    uint64_t stored = 0;
    tn_convert(&stored, type, value, value_type, 1);
    tn_convert(&draft.as.instruction.immediate, immediate_type(type), &stored, signed_twin(type),
               1);
    return node_add(graph, draft, NULL, 0);
}

/* The immediate is what a device computes with, so an unsigned one may be negative. */
static uint64_t filled_element(tn_node fill)
{
    uint64_t stored = 0;
    tn_convert(&stored, fill->type, &fill->as.instruction.immediate, immediate_type(fill->type), 1);
    return stored;
}

tn_node refill(tn_node fill, tn_type type, tn_shape shape)
{
    return fill_with(fill->graph, type, shape, &(uint64_t){filled_element(fill)}, fill->type);
}

tn_node tn_fill(tn_graph *graph, tn_type type, tn_shape shape, double value)
{
    BEGIN_SOURCE(graph, "fill");
    return fill_with(graph, type, shape, &value, TN_F64);
}

tn_node tn_scalar(tn_node like, double value)
{
    return tn_fill(tn_node_graph(like), tn_node_type(like), TN_SCALAR, value);
}

tn_node zeros_like(tn_node like)
{
    return tn_fill(like->graph, like->type, like->shape, 0);
}

bool is_filled(tn_node node, double *value)
{
    if (node->kind != NODE_FILL)
        return false;
    tn_convert(value, TN_F64, &(uint64_t){filled_element(node)}, node->type, 1);
    return true;
}

bool is_filled_with(tn_node node, double value)
{
    double actual;
    return is_filled(node, &actual) && actual == value;
}

tn_node tn_constant(tn_graph *graph, tn_type type, tn_shape shape, const void *data)
{
    BEGIN_SOURCE(graph, "constant");
    OP_TRY(check_tensor(type, shape));
    size_t bytes = (size_t)tn_shape_elements(shape) * tn_type_size(type);
    OP_REQUIRE(data || !bytes, "its data is NULL");
    struct tn_graph_node draft = {.kind = NODE_CONSTANT, .type = type, .shape = shape};
    draft.as.data = arena_copy(&graph->pool, data, bytes);
    OP_TRY(draft.as.data ? TN_OK : out_of_memory());
    return node_add(graph, draft, NULL, 0);
}

tn_node element_positions(tn_graph *graph, tn_type type, tn_shape shape)
{
    BEGIN_SOURCE(graph, "range");
    return node_add(graph, (struct tn_graph_node){.kind = NODE_INDEX, .type = type, .shape = shape},
                    NULL, 0);
}

tn_node tn_range(tn_graph *graph, tn_type type, int64_t count, double start, double step)
{
    BEGIN_SOURCE(graph, "range");
    OP_TRY(check_tensor(type, TN_SHAPE(count)));
    OP_REQUIRE(type != TN_BOOL, "it takes numbers, not bool");
    tn_node steps = element_positions(graph, index_type_for(count), TN_SHAPE(count));
    return tn_cast(plus(times(tn_cast(steps, tn_type_widen(type)), step), start), type);
}
