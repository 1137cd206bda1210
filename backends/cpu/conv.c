/* Convolution and its weights' gradient, as products that read the windows where they lie.
 *
 * One dimension of the left factor walks the output positions and the other a window's taps and
 * channels; the gradient swaps the two. Vectors run along the filters, which in a depthwise
 * gradient are the channels. Only an input that needs padding or widening is copied first. */
#include "conv_lines.h"

enum {
    PADDING_TASK = 8192,  /* elements */
    FEW_POSITIONS = 4096, /* over more, writing a gradient in any order costs little */
};

typedef struct conv_state {
    union {
        conv_product base;
        conv_lines winograd;
    };
    cpu_matrix x;                      /* positions by channels; of a planar copy, the transpose */
    int64_t plane_pitch;               /* of a copy with a plane for each channel, else 0 */
    sliding_axis copied[SLIDING_AXES]; /* without padding if single taps are summed */
    int64_t padded[SLIDING_AXES];      /* sizes of the copy */
    int64_t lines, lines_in_task;      /* of the copy, along its last axis */
} conv_state;

static const tn_operand *weights_of(const tn_op *op)
{
    return op->kind == TN_OP_CONV ? op->inputs[1] : op->outputs[0];
}

static const tn_operand *result_of(const tn_op *op)
{
    return op->kind == TN_OP_CONV ? op->outputs[0] : op->inputs[1];
}

static bool needs_copy(const conv_state *conv, const tn_operand *x)
{
    bool needed = !is_stored_as_value(x->type);
    for (int i = 0; i < SLIDING_AXES && !conv->base.product.sum; i++)
        needed |= conv->base.axes[i].pad_before != 0 || conv->padded[i] > conv->base.axes[i].inputs;
    /* These kernels load whole vectors of channels. */
    const bool by_vectors = conv->base.product.lanewise || conv->base.product.sum == sum_lines;
    return needed || (by_vectors && (x->strides[1] != 1 || x->shape[1] % GROUP));
}

/* Whether a gradient is made in the order of its memory, each channel's taps together. */
static bool has_taps_last(const conv_state *conv)
{
    const tn_op *op = conv->base.product.kernel.op;
    if (op->kind == TN_OP_CONV || conv->base.product.lanewise)
        return false;
    const tn_operand *dw = stored_result(op), *dy = op->inputs[1];
    return dw->shape[1] >= GROUP && dw->strides[1] > 1 &&
           tn_operand_elements(dy) / dy->shape[1] <= FEW_POSITIONS;
}

/* Gives x as the product will find it: itself, or its padded copy. That has the channels last,
 * unless they are few and lie in planes, or the product takes them one by one. */
static tn_operand plan_input(conv_state *conv)
{
    cpu_kernel *kernel = &conv->base.product.kernel;
    tn_operand x = *kernel->op->inputs[0];
    for (int i = 0; i < SLIDING_AXES; i++) {
        conv->copied[i] = conv->base.axes[i];
        conv->copied[i].pad_before *= !conv->base.product.sum;
        conv->padded[i] =
            conv->base.product.sum ? conv->copied[i].inputs : padded_size(&conv->copied[i]);
    }
    if (!needs_copy(conv, &x) && !has_taps_last(conv))
        return x;
    const int64_t channels = x.shape[1];
    const bool planar = has_taps_last(conv) ||
                        (x.strides[1] != 1 && channels < GROUP && !conv->base.product.lanewise);
    cpu_walk order = walk_channels_last(x.rank);
    order = planar ? walk_transposed(&order) : order;
    conv->x = matrix_of(&x, &order);
    x.type = tn_type_widen(x.type);
    x.offset = 0;
    int64_t stride = planar ? 1 : channels;
    for (uint32_t axis = x.rank - 1; axis >= 2; axis--) {
        x.strides[axis] = stride;
        stride *= conv->padded[sliding_index(x.rank, axis)];
    }
    conv->plane_pitch = planar ? odd_pitch(x.shape[0] * stride) : 0;
    x.strides[1] = planar ? conv->plane_pitch : 1;
    x.strides[0] = stride;
    conv->lines = x.shape[0] * conv->padded[0] * conv->padded[1];
    conv->lines_in_task = divide_up(PADDING_TASK, conv->padded[2] * channels + 64);
    conv->base.product.left_is_shared = true;
    const int64_t elements = planar ? channels * conv->plane_pitch : x.shape[0] * stride;
    conv->base.product.left_copy = reserve_shared(kernel, (elements + GROUP) * value_size(x.type));
    return x;
}

/* The right factor: one group's filters are its columns. */
static cpu_factor factor_by_filters(const tn_op *op, const cpu_walk *order, int64_t groups)
{
    tn_operand operand = *op->inputs[1];
    uint32_t filter_axis = order->axes[order->rank - 1];
    operand.shape[filter_axis] /= groups;
    cpu_factor result = {matrix_of(&operand, order), ONE_POSITION, 1};
    view_append(&result.batches, groups, operand.shape[filter_axis] * operand.strides[filter_axis]);
    return result;
}

static void choose_sum(conv_state *conv)
{
    cpu_product *product = &conv->base.product;
    product->kernel.name = product->lanewise ? "depthwise" : "direct";
    if (suits_lines(&conv->base)) {
        product->kernel.name = "Winograd along a line";
        product->sum = sum_lines;
        product->has_own_tiles = true;
    } else if (suits_single_taps(&conv->base)) {
        product->kernel.name = "direct, by taps";
        product->sum = sum_single_taps;
    }
}

static void prepare_conv(void *state)
{
    conv_state *conv = state;
    cpu_product *product = &conv->base.product;
    const tn_op *op = product->kernel.op;
    const tn_window *window = op->window;
    const tn_operand *weights = weights_of(op), *y = result_of(op);
    describe_sliding(conv->base.axes, window, op->inputs[0], y);
    product->lanewise = is_depthwise(window, weights);
    choose_sum(conv);
    int64_t groups = product->lanewise ? 1 : window->groups;
    const tn_operand x = conv->base.x = plan_input(conv);

    cpu_view positions = ONE_POSITION, taps = ONE_POSITION;
    const bool taps_last = has_taps_last(conv);
    view_append(&positions, x.shape[0], x.strides[0]);
    view_append(&taps, taps_last ? weights->shape[1] : 1, x.strides[1]);
    for (uint32_t i = 0; i < window->rank; i++) {
        view_append(&positions, y->shape[2 + i], window->stride[i] * x.strides[2 + i]);
        view_append(&taps, window->extent[i], window->dilation[i] * x.strides[2 + i]);
    }
    view_append(&taps, taps_last ? 1 : weights->shape[1], x.strides[1]);

    bool forward = op->kind == TN_OP_CONV;
    cpu_walk by_positions = walk_channels_last(x.rank), by_filters = walk_in_order(x.rank, 1);
    cpu_walk by_taps = taps_last ? walk_transposed(&by_filters) : walk_weights(x.rank);
    product->left =
        (cpu_factor){{x.type, x.offset, forward ? positions : taps, forward ? taps : positions},
                     ONE_POSITION,
                     0};
    view_append(&product->left.batches, groups, weights->shape[1] * x.strides[1]);
    product->right = factor_by_filters(op, forward ? &by_taps : &by_positions, groups);
    product->batches_in_columns = true;
    if (product->sum == sum_lines)
        choose_line_tiles(&conv->winograd);
    plan_product(product, forward ? &by_positions : &by_taps,
                 view_size(&product->left.matrix.rows));
    if (product->sum)
        plan_single_taps(&conv->base);
    if (product->sum == sum_lines)
        plan_lines(&conv->winograd);
}

/* Clears some positions of the copy, or fills them from x's that start at `source`. */
static void fill_copy(const cpu_job *job, int64_t first, int64_t count, const int64_t *source)
{
    const conv_state *conv = job->state;
    const int64_t channels = job->launch->op->inputs[0]->shape[1], from = source ? *source : 0;
    const bool planar = conv->plane_pitch;
    const region area =
        planar ? (region){0, channels, from, count} : (region){from, count, 0, channels};
    const tile copy = {job->shared + conv->base.product.left_copy,
                       planar ? conv->plane_pitch : channels};
    const tile target = tile_at(copy, conv->x.type, planar ? 0 : first, planar ? first : 0);
    if (source)
        matrix_read(conv->base.product.kernel.routines, &conv->x, input_address(job, 0), area,
                    target);
    else
        tile_clear(target, conv->x.type, area.rows, area.width);
}

static void pad_task(cpu_job *job, char *memory, int64_t task)
{
    (void)memory;
    const conv_state *conv = job->state;
    const sliding_axis *axes = conv->copied;
    const int64_t width = conv->padded[2];
    const interval inside = steps_inside(-axes[2].pad_before, 1, width, axes[2].inputs);
    const int64_t first = task * conv->lines_in_task;
    const int64_t end = smaller(first + conv->lines_in_task, conv->lines);
    fill_copy(job, first * width, (end - first) * width, NULL);
    for (int64_t line = first; line < end; line++) {
        int64_t plane = quotient(line, conv->padded[1]), image = quotient(plane, conv->padded[0]);
        int64_t middle = line - plane * conv->padded[1] - axes[1].pad_before;
        int64_t outer = plane - image * conv->padded[0] - axes[0].pad_before;
        if (outer < 0 || outer >= axes[0].inputs || middle < 0 || middle >= axes[1].inputs)
            continue;
        int64_t source =
            ((image * axes[0].inputs + outer) * axes[1].inputs + middle) * axes[2].inputs;
        source += inside.first - axes[2].pad_before;
        fill_copy(job, line * width + inside.first, inside.end - inside.first, &source);
    }
}

static void run_conv(cpu_job *job)
{
    const conv_state *conv = job->state;
    if (conv->base.product.left_is_shared)
        run_tasks(job, divide_up(conv->lines, conv->lines_in_task), pad_task);
    if (conv->base.product.sum == sum_lines)
        transform_line_filters(job);
    run_product(job);
}

const cpu_recipe conv_recipe = {sizeof(conv_state), prepare_conv, run_conv};
