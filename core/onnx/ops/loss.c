/* The two classification losses. */
#include "onnx/op.h"

enum reduction { MEAN, SUM, NONE };

/* log_probabilities [N, C, ...], against labels [N, ...] and optional class weights [C]. */
static tn_status yield_loss(onnx_call *call, tn_node log_probabilities)
{
    int reduction;
    TN_TRY(
        onnx_choice(call, "reduction", (const char *[]){"mean", "sum", "none", NULL}, &reduction));
    tn_node labels = call->inputs[1], class_weights = onnx_optional(call, 2);
    REQUIRE(onnx_rank(log_probabilities) >= 2, "the scores have no axis of classes");
    tn_shape scores = tn_node_shape(log_probabilities), samples = tn_node_shape(labels);
    bool fits = samples.rank == scores.rank - 1;
    for (int64_t axis = 0; fits && axis < samples.rank; axis++)
        fits = samples.sizes[axis] == scores.sizes[axis ? axis + 1 : 0];
    REQUIRE(fits, "labels %s do not fit scores %s", tn_shape_format(samples).text,
            tn_shape_format(scores).text);

    tn_node counted = tn_fill(call->graph, TN_BOOL, samples, 1);
    if (onnx_attribute(call, "ignore_index")) {
        counted = tn_not_equal(labels, onnx_integer(labels, onnx_int(call, "ignore_index", 0)));
        labels = tn_where(counted, labels, tn_scalar(labels, 0));
    }
    tn_node picked = tn_gather_elements(log_probabilities, onnx_insert_axis(labels, 1), 1);
    tn_node zero = tn_scalar(picked, 0);
    tn_node weights = class_weights ? tn_gather(class_weights, labels, 0) : tn_scalar(picked, 1);
    tn_node losses = tn_negate(tn_multiply(tn_reshape(picked, samples), weights));
    losses = tn_where(counted, losses, zero);
    if (reduction == NONE)
        return onnx_yield(call, losses);
    if (reduction == SUM)
        return onnx_yield(call, tn_sum(losses));
    return onnx_yield(call, tn_divide(tn_sum(losses), tn_sum(tn_where(counted, weights, zero))));
}

static tn_status negative_log_likelihood(onnx_call *call)
{
    return yield_loss(call, call->inputs[0]);
}

static tn_status softmax_crossentropy(onnx_call *call)
{
    call->outputs[1] = tn_log_softmax(call->inputs[0], 1);
    return yield_loss(call, call->outputs[1]);
}

const onnx_op onnx_loss_ops[] = {
    {"NegativeLogLikelihoodLoss", 1, 2, 3, negative_log_likelihood, .statistics = INPUT(2),
     .widens = true},
    {"SoftmaxCrossEntropyLoss", 1, 2, 3, softmax_crossentropy, .extra_outputs = 1,
     .statistics = INPUT(2), .widens = true},
    {0},
};
