/* Matrix products. */
#include "graph/recognize.h"

enum { MOST_UNBATCHED = 256 };

static node_gradient_fn product_gradient;

static tn_node flip(tn_node matrix)
{
    return tn_transpose(matrix, -1, -2);
}

static tn_shape batch_of(tn_node matrix)
{
    tn_shape batch = matrix->shape;
    batch.rank -= 2;
    return batch;
}

static tn_node batch_entry(tn_node matrices, int64_t index)
{
    const int64_t *matrix = matrices->shape.sizes + matrices->shape.rank - 2;
    tn_node flat = tn_reshape(matrices, TN_SHAPE(-1, matrix[0], matrix[1]));
    return tn_reshape(tn_slice(flat, 0, index, 1, 1), TN_SHAPE(matrix[0], matrix[1]));
}

/* The simpler form of a batched product: one product for each entry. */
static void unbatch(tn_node product, tn_node *results)
{
    tn_node entries[MOST_UNBATCHED];
    int64_t count = tn_shape_elements(batch_of(product->inputs[0]));
    for (int64_t i = 0; i < count; i++)
        entries[i] =
            tn_matmul(batch_entry(product->inputs[0], i), batch_entry(product->inputs[1], i));
    results[0] =
        tn_reshape(tn_concat(entries, (size_t)count, 0), product->as.op->results[0]->shape);
}

/* Of operands with one rank and batch shape. */
static tn_node product(tn_node a, tn_node b)
{
    BEGIN_OP("matmul", a, b);
    tn_shape shape = shape_with(a->shape, (int)a->shape.rank - 1, last_size(b));
    if (is_empty(a) || is_empty(b))
        return tn_fill(scope.graph, a->type, shape, 0);
    op_draft draft = {.op.attributes.kind = TN_OP_MATMUL, .gradient = product_gradient};
    if (a->shape.rank > 2 && tn_shape_elements(batch_of(a)) <= MOST_UNBATCHED)
        draft.op.expand = unbatch;
    return node_add_single(draft, a->type, shape, NODES(a, b));
}

static bool is_flipped(tn_node matrix)
{
    int64_t last = matrix->shape.rank - 1;
    matrix = cast_source(matrix) ? cast_source(matrix) : matrix;
    return matrix->kind == NODE_PERMUTE && matrix->as.order[last - 1] == last;
}

/* The gradient by a transposed operand is computed in the order that operand is stored in, so that
 * a weight's update can be the product's epilogue. */
static void product_gradient(tn_node node, const tn_node *dy, const bool *wanted,
                             tn_node *gradients)
{
    tn_node a = node->inputs[0], b = node->inputs[1];
    if (wanted[0])
        gradients[0] = is_flipped(a) ? flip(product(b, flip(dy[0]))) : product(dy[0], flip(b));
    if (wanted[1])
        gradients[1] = is_flipped(b) ? flip(product(flip(dy[0]), a)) : product(flip(a), dy[0]);
}

static tn_shape batched(tn_shape batch, int64_t rows, int64_t columns)
{
    batch.sizes[batch.rank++] = rows;
    batch.sizes[batch.rank++] = columns;
    return batch;
}

static tn_node matrix_product(tn_node a, tn_node b)
{
    BEGIN_OP("matmul", a, b);
    int64_t rows = a->shape.sizes[a->shape.rank - 2], depth = last_size(a), columns = last_size(b);
    OP_REQUIRE(b->shape.sizes[b->shape.rank - 2] == depth,
               "the inner sizes %" PRId64 " and %" PRId64 " differ", depth,
               b->shape.sizes[b->shape.rank - 2]);
    tn_shape batch = batch_of(a);
    OP_TRY(broadcast_shapes(&batch, batch_of(b)));
    if (tn_shape_elements(batch_of(b)) != 1)
        return product(tn_broadcast(a, batched(batch, rows, depth)),
                       tn_broadcast(b, batched(batch, depth, columns)));
    /* One matrix for the whole batch: a single tall product, with no sum in its gradient. */
    tn_node tall = tn_reshape(a, TN_SHAPE(tn_shape_elements(batch) * rows, depth));
    return tn_reshape(product(tall, tn_reshape(b, TN_SHAPE(depth, columns))),
                      batched(batch, rows, columns));
}

static tn_node general_product(tn_node a, tn_node b)
{
    BEGIN_OP("matmul", a, b);
    autocast_operands(&scope, &a, &b, NULL);
    OP_TRY(check_types(NUMBERS, NODES(a, b)));
    OP_REQUIRE(a->shape.rank > 0 && b->shape.rank > 0,
               "it takes vectors and matrices, not scalars");
    bool is_row = a->shape.rank == 1, is_column = b->shape.rank == 1;
    tn_node c = matrix_product(is_row ? tn_reshape(a, TN_SHAPE(1, last_size(a))) : a,
                               is_column ? tn_reshape(b, TN_SHAPE(last_size(b), 1)) : b);
    if (graph_failed(scope.graph))
        return c;
    tn_shape shape = c->shape;
    if (is_row)
        shape.sizes[shape.rank - 2] = last_size(c);
    shape.rank -= is_row + is_column;
    return tn_reshape(c, shape);
}

static tn_node recognize(tn_node y)
{
    tn_node quantized = recognize_quantized_product(y);
    return quantized == y ? recognize_attention(y) : quantized;
}

tn_node tn_matmul(tn_node a, tn_node b)
{
    tn_node y = general_product(a, b);
    return y->graph->context.node_name ? y : recognize(y);
}

static tn_node scaled(tn_node x, double factor)
{
    return factor == 1 ? x : tn_cast(times(widen(x), factor), x->type);
}

tn_node tn_gemm(tn_node a, tn_node b, tn_node c, double alpha, double beta, uint32_t flags)
{
    BEGIN_OP_WITH_OPTIONAL("gemm", 2, a, b, c);
    OP_REQUIRE(flags <= (TN_GEMM_TRANSPOSE_A | TN_GEMM_TRANSPOSE_B), "%#x has unknown flags",
               flags);
    autocast_operands(&scope, &a, &b, NULL);
    tn_node y = tn_matmul(flags & TN_GEMM_TRANSPOSE_A ? flip(a) : a,
                          flags & TN_GEMM_TRANSPOSE_B ? flip(b) : b);
    y = scaled(scope.outer.node_name ? y : recognize(y), alpha);
    return c && beta != 0 ? add_bias(y, tn_broadcast(scaled(c, beta), y->shape)) : y;
}
