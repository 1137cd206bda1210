/* matmul as a product: which operand goes left, and which axes are batches. */
#include "product.h"

/* A large weight that stays unpacked, as a tied embedding does, would be transposed in every
 * launch. As the left factor it is read where it lies. */
static bool is_large_transpose(const tn_op *op)
{
    const tn_operand *a = op->inputs[0], *b = op->inputs[1];
    const uint32_t last = b->rank - 1;
    const int64_t rows = a->shape[last - 1];
    return b->flags & TN_OPERAND_CONSTANT && b->strides[last - 1] == 1 && rows < b->shape[last] &&
           tn_operand_elements(a) == rows * a->shape[last] &&
           tn_operand_elements(b) > CACHED_ELEMENTS;
}

/* Vectors run along the columns, so these should be many and contiguous in the result. */
static bool should_transpose(const cpu_kernel *kernel)
{
    const tn_operand *result = stored_result(kernel->op);
    uint32_t last = result->rank - 1;
    int64_t rows = result->shape[last - 1], columns = result->shape[last];
    int64_t lanes = kernel->routines->typed[kernel->op->inputs[0]->type]->lanes;
    if (kernel->op->inputs[1]->flags & TN_OPERAND_PACKABLE && columns >= lanes)
        return false;
    if (is_large_transpose(kernel->op))
        return true;
    /* Swapping costs nothing when the first operand's rows are its contiguous axis. */
    if (columns < lanes && rows > columns)
        return kernel->op->inputs[0]->strides[last - 1] == 1;
    return rows >= lanes && result->strides[last - 1] == 1 && result->strides[last] != 1;
}

static cpu_factor factor_of(const tn_operand *operand, uint32_t input, uint32_t batch_axes,
                            uint32_t row_axis, uint32_t column_axis)
{
    cpu_factor result = {
        {operand->type, operand->offset, ONE_POSITION, ONE_POSITION}, ONE_POSITION, input};
    for (uint32_t axis = 0; axis < operand->rank - 2; axis++)
        view_append(axis < batch_axes ? &result.batches : &result.matrix.rows, operand->shape[axis],
                    operand->strides[axis]);
    view_append(&result.matrix.rows, operand->shape[row_axis], operand->strides[row_axis]);
    view_append(&result.matrix.columns, operand->shape[column_axis], operand->strides[column_axis]);
    return result;
}

static void prepare_matmul(void *state)
{
    cpu_product *product = state;
    const tn_op *op = product->kernel.op;
    const uint32_t rank = op->outputs[0]->rank, transposed = should_transpose(&product->kernel);
    const uint32_t row_axis = rank - 2 + transposed, column_axis = rank - 1 - transposed;

    /* Inner batch axes that share the right factor are just more rows. */
    tn_operand right = *op->inputs[!transposed];
    uint32_t batch_axes = rank - 2;
    for (; batch_axes > 0; batch_axes--) {
        if (right.strides[batch_axes - 1] != 0 && right.shape[batch_axes - 1] != 1)
            break;
        right.shape[batch_axes - 1] = 1;
    }
    product->left =
        factor_of(op->inputs[transposed], transposed, batch_axes, row_axis, column_axis);
    product->right = factor_of(&right, !transposed, batch_axes, row_axis, column_axis);
    product->may_use_blas = true;

    cpu_walk order = walk_in_order(rank, rank - 1);
    order.axes[rank - 2] = (uint8_t)row_axis;
    order.axes[rank - 1] = (uint8_t)column_axis;
    plan_product(product, &order, view_size(&product->left.matrix.rows));
    product->kernel.name = product->uses_blas ? "OpenBLAS tiles" : "panels";
}

const cpu_recipe matmul_recipe = {sizeof(cpu_product), prepare_matmul, run_product};
