/* The random generators. They draw Tenon's own numbers, so the set's seed counts and not a node's.
 */
#include "onnx/op.h"

enum { UNIFORM, NORMAL };

static tn_status generate(onnx_call *call)
{
    tn_node like = onnx_optional(call, 0);
    tn_type type = like ? tn_node_type(like) : TN_F32;
    tn_shape shape;
    TN_TRY(onnx_type(call, "dtype", &type));
    TN_TRY(onnx_list_shape(onnx_ints(call, "shape"), &shape));
    shape = like ? tn_node_shape(like) : shape;
    bool is_normal = call->op->variant == NORMAL;
    double start = onnx_float(call, is_normal ? "mean" : "low", 0);
    double scale = is_normal ? onnx_float(call, "scale", 1) : onnx_float(call, "high", 1) - start;
    tn_node drawn = (is_normal ? tn_random_normal : tn_random_uniform)(call->graph, type, shape);
    drawn = tn_cast(drawn, tn_type_widen(type));
    return onnx_yield(call, tn_cast(onnx_plus(onnx_times(drawn, scale), start), type));
}

static tn_status bernoulli(onnx_call *call)
{
    tn_type type = tn_node_type(call->inputs[0]);
    tn_node chance = tn_cast(call->inputs[0], tn_type_widen(type));
    TN_TRY(onnx_type(call, "dtype", &type));
    tn_node drawn = tn_random_uniform(call->graph, tn_node_type(chance), tn_node_shape(chance));
    return onnx_yield(call, tn_cast(tn_less(drawn, chance), type));
}

/* A sample's class is the number of running sums of probabilities that a uniform number reaches. */
static tn_status multinomial(onnx_call *call)
{
    tn_node scores = tn_cast(call->inputs[0], tn_type_widen(tn_node_type(call->inputs[0])));
    int64_t classes = onnx_size(scores, 1);
    REQUIRE(onnx_rank(scores) == 2 && classes > 0, "the input must be [batch, classes], not %s",
            tn_shape_format(tn_node_shape(scores)).text);
    tn_type type = TN_I32;
    TN_TRY(onnx_type(call, "dtype", &type));
    tn_node sums = onnx_insert_axis(tn_cumulative_sum(tn_softmax(scores, 1), 1), 1);
    tn_shape shape = TN_SHAPE(onnx_size(scores, 0), onnx_int(call, "sample_size", 1), 1);
    tn_node drawn = tn_multiply(tn_random_uniform(call->graph, tn_node_type(sums), shape),
                                tn_slice(sums, 2, classes - 1, 1, 1));
    tn_node reached = tn_less_equal(tn_slice(sums, 2, 0, classes - 1, 1), drawn);
    return onnx_yield(call, tn_reduce(tn_cast(reached, type), TN_METHOD_SUM, TN_SHAPE(2), false));
}

const onnx_op onnx_random_ops[] = {
    {"Bernoulli", 1, 1, 1, bernoulli, .is_random = true},
    {"Multinomial", 1, 1, 1, multinomial, .is_random = true},
    {"RandomNormal", 1, 0, 0, generate, .variant = NORMAL, .is_random = true},
    {"RandomNormalLike", 1, 1, 1, generate, .unread = INPUT(0), .variant = NORMAL,
     .is_random = true},
    {"RandomUniform", 1, 0, 0, generate, .variant = UNIFORM, .is_random = true},
    {"RandomUniformLike", 1, 1, 1, generate, .unread = INPUT(0), .variant = UNIFORM,
     .is_random = true},
    {0},
};
