/* Finds the groups of nodes that ONNX has one op for, since runtimes run those fastest. It goes by
 * what the nodes compute, at the last one. What the others have emitted is then left unread. */
#include "onnx/export/export.h"

#include <math.h>

enum { GELU_OPSET = 20 };

static bool is_number(const source *node, double *number)
{
    if (node->info.kind == TN_NODE_FILL)
        tn_convert(number, TN_F64, node->info.data, node->info.type, 1);
    return node->info.kind == TN_NODE_FILL;
}

/* Its inputs if the node, which may be NULL, is that instruction. Otherwise NULLs. */
static source *const *operands(const source *node, tn_code code)
{
    static source *const none[3];
    return node && node->info.kind == TN_NODE_ELEMENTWISE && node->info.code == code ? node->inputs
                                                                                     : none;
}

/* x if the node is that instruction over x and a number, which is given too. Otherwise NULL. */
static source *with_any_number(const source *node, tn_code code, double *number)
{
    source *const *in = operands(node, code);
    return in[0] && is_number(in[1], number) ? in[0] : NULL;
}

/* The same for a certain number, as f32 holds it. */
static source *with_number(const source *node, tn_code code, double wanted)
{
    double number;
    source *x = with_any_number(node, code, &number);
    return x && (float)number == (float)wanted ? x : NULL;
}

static value find_clip(const source *node)
{
    double low = 0, high = 0;
    source *x = with_number(node, TN_CODE_MAX, 0);
    if (x)
        return EMIT("Relu", whole(x));
    x = with_any_number(with_any_number(node, TN_CODE_MIN, &high), TN_CODE_MAX, &low);
    return x && low <= high ? EMIT("Clip", whole(x), scalar(x->held, low), scalar(x->held, high))
                            : NULL;
}

static value find_leaky_relu(const source *node)
{
    double zero = 0, slope = 0;
    source *const *in = operands(node, TN_CODE_WHERE), *const *test = operands(in[0], TN_CODE_LESS);
    source *x = in[1];
    bool is_leaky = test[0] && is_number(test[0], &zero) && zero == 0 && test[1] == x &&
                    with_any_number(in[2], TN_CODE_MULTIPLY, &slope) == x;
    return is_leaky ? with_real(EMIT("LeakyRelu", whole(x)), "alpha", slope) : NULL;
}

/* x * (erf(x / sqrt(2)) / 2 + 1 / 2), or x * sigmoid(x * (x^2 * cubic + linear)). */
static value find_gelu(const source *node)
{
    source *const *in = operands(node, TN_CODE_MULTIPLY), *x = in[0];
    if (!x)
        return NULL;
    const source *erf = with_number(with_number(in[1], TN_CODE_ADD, 0.5), TN_CODE_MULTIPLY, 0.5);
    bool is_exact = with_number(operands(erf, TN_CODE_ERF)[0], TN_CODE_MULTIPLY, M_SQRT1_2) == x;
    const double linear = M_SQRT2 * M_2_SQRTPI;
    source *const *argument = operands(operands(in[1], TN_CODE_SIGMOID)[0], TN_CODE_MULTIPLY);
    const source *cubic = with_number(argument[1], TN_CODE_ADD, linear);
    source *const *square =
        operands(with_number(cubic, TN_CODE_MULTIPLY, linear * 0.044715), TN_CODE_MULTIPLY);
    if (!is_exact && (argument[0] != x || square[0] != x || square[1] != x))
        return NULL;
    x->held->owner->opset = GELU_OPSET;
    return with_text(EMIT("Gelu", whole(x)), "approximate", is_exact ? "none" : "tanh");
}

/* The ONNX node that gives x in its own shape, if nothing else reads x. */
static const sheet_node *sole_producer(const source *x)
{
    bool is_own = x->info.kind == TN_NODE_RESULT || x->info.kind == TN_NODE_ELEMENTWISE;
    return is_own && x->readers == 1 && tn_shape_equal(x->held_shape, x->info.shape)
               ? x->held->producer
               : NULL;
}

static value find_mean(const source *node)
{
    double divisor;
    const source *sum = with_any_number(node, TN_CODE_DIVIDE, &divisor);
    if (!sum || sum->info.kind != TN_NODE_RESULT || !sole_producer(sum) ||
        !is_given_by(sum->held, "ReduceSum"))
        return NULL;
    const int64_t terms = tn_shape_elements(sum->inputs[0]->inputs[0]->info.shape) /
                          tn_shape_elements(sum->info.shape);
    return divisor == (double)terms ? emit_like("ReduceMean", sum->held->producer->inputs, 2)
                                    : NULL;
}

/* A node's elements along the axes from `first` up to `end`, if it is constant along the others. */
static value along_axes(source *node, int64_t first, int64_t end)
{
    const tn_shape full = node->info.shape;
    source *small = node->info.kind == TN_NODE_BROADCAST ? node->inputs[0] : node;
    tn_shape part = TN_SCALAR;
    for (int64_t axis = 0; axis < full.rank; axis++) {
        bool is_inside = axis >= first && axis < end;
        if (small->info.shape.sizes[axis] != (is_inside ? full.sizes[axis] : 1))
            return NULL;
        if (is_inside)
            part.sizes[part.rank++] = full.sizes[axis];
    }
    return reshaped(small, part);
}

/* The bias of a product or a convolution, and the scale and the shift of a layer norm. */
static value find_further_input(const source *node)
{
    const bool adds = node->info.code == TN_CODE_ADD;
    const source *x = adds || node->info.code == TN_CODE_MULTIPLY ? node->inputs[0] : NULL;
    const sheet_node *op = x ? sole_producer(x) : NULL;
    if (!op || op->input_count != 2)
        return NULL;
    value more = NULL, y = x->held;
    const int64_t rank = node->info.shape.rank;
    if (is_given_by(y, "LayerNormalization") && (adds || x->info.kind == TN_NODE_RESULT))
        more = along_axes(node->inputs[1], rank + op->attributes.items[0].integers.sizes[0], rank);
    else if (adds &&
             (is_given_by(y, "Gemm") || is_given_by(y, "Conv") || is_given_by(y, "ConvTranspose")))
        more = along_axes(node->inputs[1], 1, 2);
    if (!more)
        return NULL;
    return adds ? emit_again(y, VALUES(op->inputs[0], op->inputs[1], more))
                : emit_again(y, VALUES(op->inputs[0], more));
}

bool emit_natural_op(source *node)
{
    static value (*const finders[])(const source *) = {find_further_input, find_mean, find_clip,
                                                       find_leaky_relu, find_gelu};
    /* The activations' attributes are f32, and runtimes lack them in f64. */
    const size_t count = node->info.type == TN_F64           ? 2
                         : tn_type_is_float(node->info.type) ? COUNT_OF(finders)
                                                             : 0;
    value y = NULL;
    for (size_t i = 0; i < count && !y; i++)
        y = finders[i](node);
    if (y)
        hold(node, y, node->info.shape);
    return y;
}
