/* Convolutions and pools, which slide a window over their input. */
#include "base/check.h"
#include "ops/record.h"

/* Keeps every product of a window's numbers far from overflow. */
#define LARGEST_WINDOW_VALUE INT32_MAX

static bool within(int64_t value, int64_t least)
{
    return value >= least && value <= LARGEST_WINDOW_VALUE;
}

static bool is_window(const tn_window *window)
{
    if (!window || !TN_HAS(window, groups) || window->rank < 2 || window->rank > 3)
        return false;
    for (uint32_t axis = 0; axis < window->rank; axis++)
        if (!within(window->extent[axis], 1) || !within(window->stride[axis], 1) ||
            !within(window->dilation[axis], 1) || !within(window->pad_before[axis], 0) ||
            !within(window->pad_after[axis], 0))
            return false;
    return within(window->groups, 1);
}

static tn_status check_window(const tn_op *op)
{
    REQUIRE(is_window(op->window), "its window is missing or out of range");
    return TN_OK;
}

/* Whether y has one element for each window over x; with `overhang`, perhaps one more. */
static bool slides(const tn_window *window, const tn_operand *x, const tn_operand *y, bool overhang)
{
    if (x->rank != window->rank + 2 || y->rank != x->rank || x->shape[0] != y->shape[0])
        return false;
    for (uint32_t axis = 0; axis < window->rank; axis++) {
        int64_t stride = window->stride[axis], count = y->shape[axis + 2];
        int64_t room = x->shape[axis + 2] + window->pad_before[axis] + window->pad_after[axis] -
                       (window->extent[axis] - 1) * window->dilation[axis] - 1 + stride;
        if (count < room / stride || count > (overhang ? room + stride - 1 : room) / stride)
            return false;
    }
    return true;
}

static bool is_convolution(const tn_window *window, const tn_operand *x, const tn_operand *w,
                           const tn_operand *y)
{
    return slides(window, x, y, false) && w->rank == x->rank &&
           memcmp(w->shape + 2, window->extent, window->rank * sizeof *w->shape) == 0 &&
           w->shape[0] == y->shape[1] && y->shape[1] % window->groups == 0 &&
           x->shape[1] % window->groups == 0 && x->shape[1] / window->groups == w->shape[1];
}

static bool conv_fits(const tn_op *op)
{
    return is_convolution(op->window, op->inputs[0], op->inputs[1], op->outputs[0]);
}

const op_record conv_record = {
    OPERANDS(2, 1, FLOAT_TYPE, "TTT", "- - -"),
    .has_precision = true,
    .check = check_window,
    .fits = conv_fits,
    .packs_constants = true,
    .order = ORDER_CHANNELS_LAST,
};

static bool conv_backprop_input_fits(const tn_op *op)
{
    return is_convolution(op->window, op->outputs[0], op->inputs[1], op->inputs[0]);
}

const op_record conv_backprop_input_record = {
    OPERANDS(2, 1, FLOAT_TYPE, "TTT", "- - -"),
    .has_precision = true,
    .check = check_window,
    .fits = conv_backprop_input_fits,
    .packs_constants = true,
    .order = ORDER_CHANNELS_LAST,
};

static bool conv_backprop_weights_fits(const tn_op *op)
{
    return is_convolution(op->window, op->inputs[0], op->outputs[0], op->inputs[1]);
}

const op_record conv_backprop_weights_record = {
    OPERANDS(2, 1, FLOAT_TYPE, "TTT", "- - -"), .has_precision = true,   .check = check_window,
    .fits = conv_backprop_weights_fits,         .packs_constants = true,
};

#define POOL_METHODS (BIT(TN_METHOD_MAX) | BIT(TN_METHOD_MEAN) | BIT(TN_METHOD_MEAN_PADDED))

static bool is_pooling(const tn_window *window, const tn_operand *x, const tn_operand *y)
{
    return slides(window, x, y, true) && x->shape[1] == y->shape[1];
}

static bool pool_fits(const tn_op *op)
{
    return is_pooling(op->window, op->inputs[0], op->outputs[0]);
}

const op_record pool_record = {
    OPERANDS(1, 1, FLOAT_TYPE, "TT", "- -"),
    .methods = POOL_METHODS,
    .check = check_window,
    .fits = pool_fits,
    .prologues = BIT(0),
    .order = ORDER_OF_INPUT,
};

static tn_status check_pool_backprop(const tn_op *op)
{
    REQUIRE(op->inputs[0] || op->method != TN_METHOD_MAX, "a maximum's gradient needs x");
    return check_window(op);
}

static bool pool_backprop_fits(const tn_op *op)
{
    return is_pooling(op->window, op->outputs[0], op->inputs[1]) &&
           operand_is_like(op->inputs[0], op->outputs[0]);
}

const op_record pool_backprop_record = {
    OPERANDS(2, 1, FLOAT_TYPE, "tTT", "- - -"),
    .methods = POOL_METHODS,
    .check = check_pool_backprop,
    .fits = pool_backprop_fits,
    .prologues = BIT(0) | BIT(1),
    .order = ORDER_OF_INPUT,
};
