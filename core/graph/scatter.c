/* Scatters that replace values, or keep their minimum, maximum or product. */
#include "graph/build.h"

/* Of the primitive's node: index [K], updates [A,K,B] and the table [A,N,B] that it starts from. */
enum { INDEX, UPDATES, TABLE };

static tn_node positions_of(tn_node index)
{
    return element_positions(index->graph, index_type_for(last_size(index)), index->shape);
}

/* For each of `rows`, how many of the marked indices name it. Sums are made in `type`. */
static tn_node count_marked(tn_node index, tn_node marks, int64_t rows, tn_type type)
{
    return tn_scatter_add(tn_fill(index->graph, type, TN_SHAPE(rows), 0), index,
                          tn_cast(marks, type), 0);
}

/* Marks the last of each set of equal indices, using only sums. It goes through the bits of their
 * positions from the highest, and drops an index that lacks a bit which an equal one has. */
static tn_node mark_last(tn_node index, int64_t rows, tn_type type)
{
    tn_node marks = tn_fill(index->graph, TN_BOOL, index->shape, 1), rest = positions_of(index);
    int64_t top = 1;
    while (top < last_size(index))
        top *= 2;
    for (int64_t bit = top / 2; bit > 0; bit /= 2) {
        tn_node has_bit = tn_greater_equal(rest, tn_scalar(rest, (double)bit));
        tn_node rivals =
            tn_gather(count_marked(index, tn_and(marks, has_bit), rows, type), index, 0);
        marks = tn_and(marks, tn_or(has_bit, equals(rivals, 0)));
        rest = tn_where(has_bit, plus(rest, (double)-bit), rest);
    }
    return marks;
}

static tn_node as_column(tn_node list)
{
    return tn_reshape(list, TN_SHAPE(last_size(list), 1));
}

/* Adds each row's last update to -0, which changes no number. */
static void expand_replace(tn_node node, tn_node *results)
{
    tn_node index = node->inputs[INDEX], start = node->inputs[TABLE];
    tn_type type = start->type == TN_BOOL ? TN_I32 : tn_type_widen(start->type);
    int64_t rows = start->shape.sizes[1];
    tn_node is_last = mark_last(index, rows, type), updates = tn_cast(node->inputs[UPDATES], type);
    updates = tn_where(as_column(is_last), updates, tn_scalar(updates, -0.0));
    tn_node sums =
        tn_scatter_add(tn_fill(node->graph, type, start->shape, -0.0), index, updates, 1);
    tn_node is_kept = as_column(equals(count_marked(index, is_last, rows, type), 0));
    deliver_result(node, results, 0, tn_where(is_kept, start, tn_cast(sums, start->type)));
}

static void replace_gradient(tn_node node, const tn_node *dy, const bool *wanted,
                             tn_node *gradients)
{
    tn_node index = node->inputs[INDEX];
    if (wanted[TABLE])
        gradients[TABLE] =
            tn_scatter(dy[0], index, zeros_like(node->inputs[UPDATES]), 1, TN_METHOD_REPLACE);
    if (!wanted[UPDATES])
        return;
    tn_node positions = positions_of(index);
    tn_node none = tn_fill(node->graph, positions->type, TN_SHAPE(dy[0]->shape.sizes[1]), -1);
    tn_node last = tn_gather(tn_scatter(none, index, positions, 0, TN_METHOD_REPLACE), index, 0);
    gradients[UPDATES] =
        zero_unless(as_column(tn_equal(last, positions)), tn_gather(dy[0], index, 1));
}

static void extreme_gradient(tn_node node, const tn_node *dy, const bool *wanted,
                             tn_node *gradients)
{
    (void)wanted;
    tn_node index = node->inputs[INDEX], y = node->as.op->results[0], wide = widen(dy[0]);
    tn_node table_wins = ties_with(node->inputs[TABLE], y);
    tn_node update_wins = ties_with(node->inputs[UPDATES], tn_gather(y, index, 1));
    tn_node winners =
        tn_scatter_add(tn_cast(table_wins, wide->type), index, tn_cast(update_wins, wide->type), 1);
    tn_node share = tn_cast(tn_divide(wide, winners), y->type);
    gradients[TABLE] = zero_unless(table_wins, share);
    gradients[UPDATES] = zero_unless(update_wins, tn_gather(share, index, 1));
}

/* `scaled` is dy times the product of the factors that are not 0, and `zeros` counts the others. */
static tn_node factor_gradient(tn_node factor, tn_node scaled, tn_node zeros)
{
    tn_node no_other_zero = tn_equal(zeros, tn_cast(equals(factor, 0), zeros->type));
    return tn_cast(zero_unless(no_other_zero, tn_divide(scaled, one_for_zero(widen(factor)))),
                   factor->type);
}

static void product_gradient(tn_node node, const tn_node *dy, const bool *wanted,
                             tn_node *gradients)
{
    (void)wanted;
    tn_node index = node->inputs[INDEX], updates = node->inputs[UPDATES],
            start = node->inputs[TABLE];
    tn_node zeros = tn_scatter_add(tn_cast(equals(start, 0), TN_I32), index,
                                   tn_cast(equals(updates, 0), TN_I32), 1);
    tn_node scaled =
        tn_multiply(widen(dy[0]), tn_scatter(one_for_zero(widen(start)), index,
                                             one_for_zero(widen(updates)), 1, TN_METHOD_PRODUCT));
    gradients[TABLE] = factor_gradient(start, scaled, zeros);
    gradients[UPDATES] =
        factor_gradient(updates, tn_gather(scaled, index, 1), tn_gather(zeros, index, 1));
}

tn_node tn_scatter(tn_node x, tn_node index, tn_node updates, int axis, tn_method method)
{
    BEGIN_OP("scatter", x, index, updates);
    if (method == TN_METHOD_SUM)
        return tn_scatter_add(x, index, updates, axis);
    op_draft draft = {.op.attributes = {.kind = TN_OP_SCATTER, .method = method}};
    if (method == TN_METHOD_REPLACE) {
        draft.op.expand = expand_replace;
        draft.gradient = replace_gradient;
    } else if (method == TN_METHOD_PRODUCT) {
        draft.gradient = product_gradient;
    } else {
        OP_REQUIRE(method == TN_METHOD_MIN || method == TN_METHOD_MAX,
                   "%d is no method of a scatter", method);
        draft.gradient = extreme_gradient;
    }
    promote(&x, &updates);
    OP_TRY(check_types(method == TN_METHOD_REPLACE ? ALL_TYPES : NUMBERS, NODES(x, updates)));
    tn_node picked = tn_gather(x, index, axis); /* only for its checks and its shape */
    if (graph_failed(scope.graph))
        return picked;
    OP_TRY(check_shape_of("the updates", updates, picked->shape));
    OP_TRY(resolve_axis(x->shape.rank, &axis));
    if (is_empty(updates))
        return x;
    tn_shape around = shape_around(x->shape, axis);
    tn_node list = tn_reshape(index, TN_SHAPE(tn_shape_elements(index->shape)));
    updates = tn_reshape(updates, shape_with(around, 1, last_size(list)));
    return tn_reshape(
        node_add_single(draft, x->type, around, NODES(list, updates, tn_reshape(x, around))),
        x->shape);
}
