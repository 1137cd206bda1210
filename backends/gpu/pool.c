/* Plans pooling and its gradient. */
#include "lanes.h"
#include "planners.h"

#include <stdlib.h>

enum { AXES = 3, LARGEST_CELL = 9, SEARCHES_PER_UNIT = 2048 };

/* One of the three window axes that the kernels always have. */
typedef struct window_axis {
    int64_t input, output, extent, stride, dilation, pad_before, pad_after;
    uint32_t mask; /* the operands' axis, or 0 for one that they lack */
} window_axis;

static window_axis axis_of(const tn_window *window, const tn_operand *input,
                           const tn_operand *output, uint32_t index)
{
    uint32_t lacking = window->rank == AXES ? 0 : 1;
    if (index < lacking)
        return (window_axis){.input = 1, .output = 1, .extent = 1, .stride = 1, .dilation = 1};
    uint32_t own = index - lacking, axis = own + 2;
    return (window_axis){
        input->shape[axis],    output->shape[axis],     window->extent[own],    window->stride[own],
        window->dilation[own], window->pad_before[own], window->pad_after[own], 1u << axis};
}

static void define_for_axis(gpu_builder *builder, gpu_definer *define, const char *name,
                            size_t index, int64_t value)
{
    static const char *const letters[] = {"D", "H", "W"};
    define(builder, gpu_name_for(name, letters[index]).text, value);
}

static void define_axis(gpu_builder *builder, tn_method method, size_t index,
                        const window_axis *axis, int64_t across)
{
    bool padded = method == TN_METHOD_MEAN_PADDED;
    gpu_definer *size = axis->mask ? gpu_define_size : gpu_define;
    define_for_axis(builder, gpu_define, "EXTENT", index, axis->extent);
    define_for_axis(builder, gpu_define, "STRIDE", index, axis->stride);
    define_for_axis(builder, gpu_define, "DILATION", index, axis->dilation);
    define_for_axis(builder, size, "INPUT", index, axis->input);
    define_for_axis(builder, size, "OUTPUT", index, axis->output);
    define_for_axis(builder, size, "ACROSS", index, across);
    define_for_axis(builder, size, "PAD", index, axis->pad_before);
    define_for_axis(builder, size, "COUNTED_FROM", index, padded ? -axis->pad_before : 0);
    define_for_axis(builder, size, "COUNTED_TO", index,
                    axis->input + (padded ? axis->pad_after : 0));
    /* No kernel reads this macro. Defining it refuses the op if a position would overflow an int.
     */
    define_for_axis(builder, gpu_define_known, "FURTHEST", index,
                    axis->output * axis->stride + axis->extent * axis->dilation + axis->input +
                        axis->pad_before + axis->pad_after);
}

/* Begins a dispatch with a thread for each of `across` positions, which reads operands shaped like
 * the input and the output through the view that it returns. */
static gpu_view begin(gpu_builder *builder, const gpu_target *target, const tn_op *op,
                      const char *name, const tn_operand *input, const window_axis axes[AXES],
                      const int64_t across[AXES])
{
    const tn_operand *dominant = gpu_dominant(op, input);
    bool channels_last = llabs(dominant->strides[1]) < llabs(dominant->strides[input->rank - 1]);
    int64_t channels = input->shape[1];
    gpu_begin_lanes(builder, target, name, input->type,
                    input->shape[0] * channels * across[0] * across[1] * across[2],
                    channels_last ? gpu_lanes_for(channels) : 1);
    gpu_define_size(builder, "CHANNELS", channels);
    gpu_define(builder, "CHANNELS_LAST", channels_last);
    gpu_define(builder, "IS_MAXIMUM", op->method == TN_METHOD_MAX);
    gpu_view view = gpu_view_of_axes(2 + AXES, 1);
    for (size_t i = 0; i < AXES; i++) {
        define_axis(builder, op->method, i, &axes[i], across[i]);
        view.coordinates[2 + i] = gpu_axes(axes[i].mask);
    }
    gpu_include(builder, "window.kernel");
    return view;
}

tn_status gpu_plan_pool(gpu_builder *builder, const gpu_target *target, const tn_op *op)
{
    const tn_operand *x = op->inputs[0];
    window_axis axes[AXES];
    int64_t across[AXES], taps = 1;
    for (uint32_t i = 0; i < AXES; i++) {
        axes[i] = axis_of(op->window, x, op->outputs[0], i);
        across[i] = axes[i].output;
        taps = gpu_min(taps * axes[i].extent, INT32_MAX);
    }
    gpu_view view = begin(builder, target, op, "pool", x, axes, across);
    gpu_loops(builder, taps);
    gpu_work(builder, (double)taps * (double)tn_operand_elements(op->outputs[0]));
    gpu_reader(builder, "x", x, &view);
    gpu_writer(builder, "y", op->outputs[0], &view);
    gpu_include(builder, "pool.kernel");
    return gpu_end(builder);
}

/* Where each window's maximum lies, laid out like dx. */
static const tn_operand *plan_maxima(gpu_builder *builder, const gpu_target *target,
                                     const tn_op *op, const window_axis axes[AXES], int64_t taps)
{
    const tn_operand *dy = op->inputs[1], *dx = op->outputs[0];
    tn_operand *maxima = gpu_alias(builder, gpu_scratch(builder, TN_I32, dy->rank, dy->shape));
    gpu_coordinate order = gpu_axes_by_stride(op, dx, (1u << dx->rank) - 1);
    for (int64_t i = order.count, stride = 1; i-- > 0; stride *= dy->shape[order.axes[i]])
        maxima->strides[order.axes[i]] = stride;
    const int64_t across[] = {axes[0].output, axes[1].output, axes[2].output};
    gpu_view view = begin(builder, target, op, "pool_maxima", dx, axes, across);
    gpu_loops(builder, taps);
    gpu_work(builder, (double)taps * (double)tn_operand_elements(dy));
    gpu_reader(builder, "x", op->inputs[0], &view);
    gpu_writer(builder, "y", maxima, &view);
    gpu_define(builder, "LOADS_MAXIMA", false);
    gpu_define(builder, "STORES_MAXIMA", true);
    gpu_include(builder, "pool_maxima.kernel");
    gpu_end(builder);
    return maxima;
}

tn_status gpu_plan_pool_backprop(gpu_builder *builder, const gpu_target *target, const tn_op *op)
{
    const tn_operand *x = op->inputs[0], *dy = op->inputs[1], *dx = op->outputs[0];
    bool is_maximum = op->method == TN_METHOD_MAX;
    window_axis axes[AXES];
    int64_t cell[AXES], reach[AXES], across[AXES], cell_size = 1, taps = 1, windows = 1;
    for (uint32_t i = AXES; i-- > 0;) {
        window_axis axis = axes[i] = axis_of(op->window, dx, dy, i);
        cell[i] = axis.stride <= LARGEST_CELL / cell_size ? axis.stride : 1;
        cell_size *= cell[i];
        reach[i] = (axis.extent - 1) * axis.dilation / axis.stride + 1;
        across[i] = gpu_divide_up(axis.pad_before + axis.input, cell[i]);
        taps = gpu_min(taps * axis.extent, INT32_MAX);
        windows = gpu_min(windows * reach[i], INT32_MAX);
    }
    /* Several cells would search each overlapping window, which in a large pool costs more than a
     * dispatch. */
    bool searches_first =
        is_maximum && windows > 1 &&
        tn_operand_elements(dy) >= SEARCHES_PER_UNIT * (int64_t)target->compute_units;
    const tn_operand *maxima = searches_first ? plan_maxima(builder, target, op, axes, taps) : NULL;
    gpu_view view = begin(builder, target, op, "pool_backprop", dx, axes, across);
    int64_t iterations = windows * (1 + cell_size + (is_maximum && !maxima ? taps : 0));
    gpu_loops(builder, iterations + 2 * cell_size);
    gpu_work(builder, (double)iterations * (double)tn_operand_elements(dx) / (double)cell_size);
    for (size_t i = 0; i < AXES; i++) {
        define_for_axis(builder, gpu_define, "CELL", i, cell[i]);
        define_for_axis(builder, gpu_define, "REACH", i, reach[i]);
    }
    gpu_define(builder, "LOADS_MAXIMA", maxima != NULL);
    if (is_maximum) {
        gpu_reader(builder, maxima ? "maxima" : "x", maxima ? maxima : x, &view);
        gpu_include(builder, "pool_maxima.kernel");
    }
    gpu_reader(builder, "dy", dy, &view);
    gpu_writer(builder, "y", dx, &view);
    gpu_include(builder, "pool_backprop.kernel");
    return gpu_end(builder);
}
