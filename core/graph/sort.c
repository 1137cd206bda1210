/* Sorting along an axis, wholly or for the first few. */
#include "graph/build.h"

static void sort_gradient(tn_node node, const tn_node *dy, const bool *wanted, tn_node *gradients)
{
    (void)wanted;
    if (dy[0])
        gradients[0] = sum_at_elements(node->inputs[0]->shape, node->as.op->results[1], dy[0], 1);
}

/* Fills in the values and their indices. */
static tn_status add_sort(tn_node x, const int64_t *count, int axis, bool descending,
                          tn_node results[2])
{
    TN_TRY(check_types(NUMBERS, &x, 1));
    TN_TRY(resolve_axis(x->shape.rank, &axis));
    int64_t length = x->shape.sizes[axis], kept = count ? *count : length;
    REQUIRE(kept >= 0 && kept <= length, "k is %" PRId64 ", and the axis has %" PRId64 " values",
            kept, length);
    tn_shape shape = shape_with(x->shape, axis, kept);
    const tn_type types[] = {x->type, index_type_for(length)};
    if (tn_shape_elements(shape) == 0 || length == 1) {
        results[0] = kept == length ? x : tn_fill(x->graph, x->type, shape, 0);
        results[1] = tn_fill(x->graph, types[1], shape, 0);
        return TN_OK;
    }
    const tn_shape shapes[] = {shape_around(shape, axis), shape_around(shape, axis)};
    op_draft draft = {.op.attributes = {.kind = TN_OP_SORT,
                                        .method = descending ? TN_METHOD_MAX : TN_METHOD_MIN,
                                        .output_count = 2},
                      .gradient = sort_gradient,
                      .types = types,
                      .shapes = shapes};
    node_add_op(x->graph, &draft, NODES(tn_reshape(x, shape_around(x->shape, axis))), results);
    for (int i = 0; i < 2; i++)
        results[i] = tn_reshape(results[i], shape);
    return TN_OK;
}

/* A NULL `count` keeps all. */
static tn_node sort_first(const char *name, tn_node x, const int64_t *count, int axis,
                          bool descending, tn_node *indices)
{
    OPEN_SCOPE(NULL, name, &x, 1, ALL_REQUIRED);
    tn_node results[2] = {&scope.graph->placeholder, &scope.graph->placeholder};
    if (!graph_failed(scope.graph))
        graph_keep(scope.graph, add_sort(x, count, axis, descending, results));
    if (indices)
        *indices = results[1];
    return results[0];
}

tn_node tn_sort(tn_node x, int axis, bool descending, tn_node *indices)
{
    return sort_first("sort", x, NULL, axis, descending, indices);
}

tn_node tn_top_k(tn_node x, int64_t k, int axis, bool largest, tn_node *indices)
{
    return sort_first("top_k", x, &k, axis, largest, indices);
}
