/* Reading and adding at indices: gather, scatter-add, one-hot and buckets. */
#include "graph/recognize.h"

#include <stdlib.h>

static tn_status check_lookup(tn_node index, int64_t choices)
{
    TN_TRY(check_types(INDICES, &index, 1));
    REQUIRE(choices > 0 || is_empty(index), "there is nothing for the indices to name");
    return TN_OK;
}

/* x's shape with the axis replaced by the axes of the index. */
static tn_status gathered_shape(tn_node x, tn_node index, int *axis, tn_shape *shape)
{
    TN_TRY(resolve_axis(x->shape.rank, axis));
    TN_TRY(check_lookup(index, x->shape.sizes[*axis]));
    int64_t added = index->shape.rank;
    *shape = (tn_shape){.rank = x->shape.rank - 1 + added};
    TN_TRY(check_shape(*shape));
    for (int i = 0; i < shape->rank; i++)
        shape->sizes[i] = i < *axis           ? x->shape.sizes[i]
                          : i < *axis + added ? index->shape.sizes[i - *axis]
                                              : x->shape.sizes[i - added + 1];
    return check_shape(*shape);
}

static tn_node as_list(tn_node x)
{
    return tn_reshape(x, TN_SHAPE(tn_shape_elements(x->shape)));
}

static void gather_gradient(tn_node node, const tn_node *dy, const bool *wanted, tn_node *gradients)
{
    (void)wanted;
    gradients[0] = tn_scatter_add(zeros_like(node->inputs[0]), node->inputs[1], dy[0], 1);
}

tn_node tn_gather(tn_node x, tn_node index, int axis)
{
    BEGIN_OP("gather", x, index);
    tn_shape shape;
    OP_TRY(gathered_shape(x, index, &axis, &shape));
    if (tn_shape_elements(shape) == 0)
        return tn_fill(scope.graph, x->type, shape, 0);
    tn_shape around = shape_around(x->shape, axis);
    tn_node list = as_list(index);
    op_draft draft = {.op.attributes.kind = TN_OP_GATHER, .gradient = gather_gradient};
    tn_node y = tn_reshape(node_add_single(draft, x->type, shape_with(around, 1, last_size(list)),
                                           NODES(tn_reshape(x, around), list)),
                           shape);
    return axis || scope.outer.node_name ? y : recognize_quantized_rows(x, list, y);
}

static void scatter_add_gradient(tn_node node, const tn_node *dy, const bool *wanted,
                                 tn_node *gradients)
{
    if (wanted[1])
        gradients[1] = tn_gather(dy[0], node->inputs[0], 1);
    gradients[2] = dy[0];
}

tn_node tn_scatter_add(tn_node x, tn_node index, tn_node updates, int axis)
{
    BEGIN_OP("scatter_add", x, index, updates);
    promote(&x, &updates);
    OP_TRY(check_types(NUMBERS, NODES(x, updates)));
    tn_shape shape;
    OP_TRY(gathered_shape(x, index, &axis, &shape));
    OP_TRY(check_shape_of("the updates", updates, shape));
    if (is_empty(updates))
        return x;
    tn_shape around = shape_around(x->shape, axis);
    tn_node list = as_list(index);
    updates = tn_reshape(updates, shape_with(around, 1, last_size(list)));
    op_draft draft = {.op.attributes.kind = TN_OP_SCATTER_ADD, .gradient = scatter_add_gradient};
    return tn_reshape(
        node_add_single(draft, x->type, around, NODES(list, updates, tn_reshape(x, around))),
        x->shape);
}

/* The row-major positions, in a tensor of that shape, that tn_gather_elements reads. A bad index
 * stays bad instead of reaching into the next row. */
static tn_node flat_positions(tn_shape shape, tn_node index, int axis)
{
    tn_type type = index_type_for(tn_shape_elements(shape));
    index = type == TN_I64 ? tn_cast(index, type) : index;
    tn_node is_good = tn_and(tn_greater_equal(index, tn_scalar(index, 0)),
                             tn_less(index, tn_scalar(index, (double)shape.sizes[axis])));
    tn_node first = element_positions(index->graph, type, shape);
    for (int other = 0; other < shape.rank; other++)
        first = tn_slice(first, other, 0, other == axis ? 1 : index->shape.sizes[other], 1);
    double stride = (double)shape_span(shape, axis + 1, shape.rank);
    tn_node flat = tn_add(first, times(tn_cast(index, type), stride));
    return tn_where(is_good, flat, tn_scalar(flat, -1));
}

/* The index, after looking it up in zeros, so that a bad one is reported with its own value and
 * range and not as a flat position. What computes the positions becomes that lookup's epilogue. */
static tn_node checked(tn_node index, tn_node x, int axis)
{
    tn_node zeros = tn_fill(x->graph, x->type, TN_SHAPE(x->shape.sizes[axis]), 0);
    return tn_add(index, tn_cast(tn_gather(zeros, index, 0), index->type));
}

tn_node tn_gather_elements(tn_node x, tn_node index, int axis)
{
    BEGIN_OP("gather_elements", x, index);
    OP_TRY(resolve_axis(x->shape.rank, &axis));
    OP_TRY(check_lookup(index, x->shape.sizes[axis]));
    OP_REQUIRE(index->shape.rank == x->shape.rank, "x and the index differ in rank");
    for (int other = 0; other < x->shape.rank; other++)
        OP_REQUIRE(other == axis || index->shape.sizes[other] <= x->shape.sizes[other],
                   "the index is longer than x on axis %d", other);
    if (is_empty(index))
        return tn_fill(scope.graph, x->type, index->shape, 0);
    return tn_gather(as_list(x), flat_positions(x->shape, checked(index, x, axis), axis), 0);
}

tn_node sum_at_elements(tn_shape shape, tn_node index, tn_node values, int axis)
{
    tn_node zeros = tn_fill(values->graph, values->type, TN_SHAPE(tn_shape_elements(shape)), 0);
    return tn_reshape(tn_scatter_add(zeros, flat_positions(shape, index, axis), values, 0), shape);
}

tn_node tn_one_hot(tn_node index, tn_type type, int64_t classes)
{
    BEGIN_OP("one_hot", index);
    OP_TRY(check_types(INDICES, &index, 1));
    OP_REQUIRE(index->shape.rank < TN_MAX_RANK, "the result would have too many axes");
    tn_shape column = shape_with(index->shape, (int)index->shape.rank, 1);
    column.rank++;
    tn_node each = element_positions(scope.graph, index->type, TN_SHAPE(classes));
    return tn_cast(tn_equal(tn_reshape(index, column), each), type);
}

static tn_status check_buckets(tn_node all, tn_node index, int64_t width)
{
    REQUIRE(index->shape.rank == 1, "the index must be [B]");
    REQUIRE(all->shape.rank == 1 ||
                (all->shape.rank == 2 && all->shape.sizes[0] == last_size(index)),
            "the buckets must be [I] or [%" PRId64 ", I]", last_size(index));
    REQUIRE(width > 0 && last_size(all) % width == 0,
            "%" PRId64 " values are no whole number of buckets of %" PRId64, last_size(all), width);
    return check_lookup(index, last_size(all));
}

/* All buckets as the rows of one table, and the row that each sample chooses. */
static tn_node bucket_table(tn_node all, int64_t width)
{
    return tn_reshape(all, TN_SHAPE(-1, width));
}

static tn_node bucket_rows(tn_node all, tn_node index, int64_t width)
{
    if (all->shape.rank == 1)
        return index;
    int64_t samples = last_size(index);
    return as_list(flat_positions(TN_SHAPE(samples, last_size(all) / width),
                                  tn_reshape(index, TN_SHAPE(samples, 1)), 1));
}

static void expand_select(tn_node node, tn_node *results)
{
    tn_node x = node->inputs[0];
    int64_t width = last_size(node->as.op->results[0]);
    deliver_result(node, results, 0,
                   tn_gather(bucket_table(x, width), bucket_rows(x, node->inputs[1], width), 0));
}

static void select_gradient(tn_node node, const tn_node *dy, const bool *wanted, tn_node *gradients)
{
    (void)wanted;
    gradients[0] = tn_select_backprop(zeros_like(node->inputs[0]), node->inputs[1], dy[0]);
}

tn_node tn_select(tn_node x, tn_node index, int64_t width)
{
    BEGIN_OP("select", x, index);
    OP_TRY(check_buckets(x, index, width));
    tn_shape shape = TN_SHAPE(last_size(index), width);
    if (is_empty(index))
        return tn_fill(scope.graph, x->type, shape, 0);
    op_draft draft = {.op = {.attributes.kind = TN_OP_SELECT, .expand = expand_select},
                      .gradient = select_gradient};
    return node_add_single(draft, x->type, shape, NODES(x, index));
}

static void expand_select_backprop(tn_node node, tn_node *results)
{
    tn_node dy = node->inputs[1], dx = node->inputs[2];
    tn_node rows = bucket_rows(dx, node->inputs[0], last_size(dy));
    tn_node sums = tn_scatter_add(bucket_table(dx, last_size(dy)), rows, dy, 0);
    deliver_result(node, results, 0, tn_reshape(sums, dx->shape));
}

static void select_backprop_gradient(tn_node node, const tn_node *dy, const bool *wanted,
                                     tn_node *gradients)
{
    if (wanted[1])
        gradients[1] = tn_select(dy[0], node->inputs[0], last_size(node->inputs[1]));
    gradients[2] = dy[0];
}

tn_node tn_select_backprop(tn_node dx, tn_node index, tn_node dy)
{
    BEGIN_OP("select_backprop", dx, index, dy);
    promote(&dx, &dy);
    OP_TRY(check_types(FLOATS, NODES(dx, dy)));
    OP_TRY(check_buckets(dx, index, last_size(dy)));
    OP_TRY(check_shape_of("dy", dy, TN_SHAPE(last_size(index), last_size(dy))));
    if (is_empty(index))
        return dx;
    op_draft draft = {
        .op = {.attributes.kind = TN_OP_SELECT_BACKPROP, .expand = expand_select_backprop},
        .gradient = select_backprop_gradient};
    return node_add_single(draft, dx->type, dx->shape, NODES(index, dy, dx));
}

tn_node as_sparse_gradient(tn_node gradient)
{
    gradient = under_reshapes(gradient);
    if (gradient->kind != NODE_RESULT)
        return NULL;
    tn_node op = gradient->inputs[0];
    tn_op_kind kind = op->as.op->attributes.kind;
    bool adds_rows = kind == TN_OP_SCATTER_ADD || kind == TN_OP_SELECT_BACKPROP;
    return adds_rows && is_filled_with(op->inputs[2], 0) ? op : NULL;
}

/* [A, N, B], as a scatter sees the tensor that a sparse gradient is by. */
static tn_shape table_shape(tn_node gradient)
{
    tn_node op = as_sparse_gradient(gradient), zeros = op->inputs[2];
    int64_t width = last_size(op->inputs[1]);
    return op->as.op->attributes.kind == TN_OP_SCATTER_ADD
               ? zeros->shape
               : TN_SHAPE(1, tn_shape_elements(zeros->shape) / width, width);
}

static int compare_tables(const void *left, const void *right)
{
    tn_node a = *(const tn_node *)left, b = *(const tn_node *)right;
    tn_shape of_a = table_shape(a), of_b = table_shape(b);
    for (int axis = 0; axis < of_a.rank; axis++)
        if (of_a.sizes[axis] != of_b.sizes[axis])
            return of_a.sizes[axis] < of_b.sizes[axis] ? -1 : 1;
    return (a->id > b->id) - (a->id < b->id);
}

static tn_node scatter_together(tn_node start, const tn_node *gradients, size_t count)
{
    tn_graph *graph = gradients[0]->graph;
    tn_shape shape = table_shape(gradients[0]);
    tn_node *lists = ARENA_NEW(&graph->pool, tn_node, 2 * count), *rows = lists + count;
    if (!lists)
        return graph_keep(graph, out_of_memory());
    tn_type index_type = TN_I32;
    for (size_t i = 0; i < count; i++) {
        tn_node op = as_sparse_gradient(gradients[i]);
        lists[i] = op->as.op->attributes.kind == TN_OP_SCATTER_ADD
                       ? op->inputs[0]
                       : bucket_rows(op->inputs[2], op->inputs[0], shape.sizes[2]);
        rows[i] = tn_reshape(op->inputs[1], shape_with(shape, 1, last_size(lists[i])));
        index_type = lists[i]->type == TN_I64 ? TN_I64 : index_type;
    }
    for (size_t i = 0; i < count; i++)
        lists[i] = tn_cast(lists[i], index_type);
    start = start ? tn_reshape(start, shape) : tn_fill(graph, gradients[0]->type, shape, 0);
    tn_node list = tn_concat(lists, count, 0);
    return tn_reshape(tn_scatter_add(start, list, tn_concat(rows, count, 1), 1),
                      gradients[0]->shape);
}

tn_node join_sparse_gradients(tn_node dense, tn_node *gradients, size_t count)
{
    qsort(gradients, count, sizeof(tn_node), compare_tables);
    /* Rows are added straight into a dense term, unless 16 bits would round them away there. */
    bool adds_into = dense && dense->type == tn_type_widen(dense->type);
    tn_node sum = dense;
    for (size_t first = 0, end = 1; first < count; first = end++) {
        while (end < count &&
               tn_shape_equal(table_shape(gradients[end]), table_shape(gradients[first])))
            end++;
        tn_node joined = gradients[first];
        if (adds_into || end - first > 1)
            joined = scatter_together(adds_into ? sum : NULL, gradients + first, end - first);
        sum = sum && !adds_into ? tn_add(sum, joined) : joined;
    }
    return sum;
}
