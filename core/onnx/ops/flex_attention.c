/* FlexAttention, whose scores and probabilities may each pass through a body. A body is called by a
 * Scan of one iteration, so the parts around it have a further axis of size 1 in front. */
#include "onnx/ops/attend.h"
#include "onnx/parts.h"

#define WHOLE_PART "tenon.whole"
#define SCORES_PART "tenon.scores"
#define SOFTMAX_PART "tenon.softmax"
#define VALUES_PART "tenon.values"

static tn_status check_ranks(const onnx_call *call)
{
    for (size_t i = 0; i < call->input_count; i++)
        REQUIRE(onnx_rank(call->inputs[i]) == 4, "its inputs must have rank 4");
    return TN_OK;
}

static tn_status attend_whole(onnx_call *call)
{
    TN_TRY(check_ranks(call));
    attention_parts parts =
        onnx_attention_of(call, call->inputs[0], call->inputs[1], call->inputs[2]);
    return onnx_attend(&parts, &call->outputs[0]);
}

static tn_status find_scores(onnx_call *call)
{
    TN_TRY(attend_whole(call)); /* for its checks */
    attention_parts parts =
        onnx_attention_of(call, call->inputs[0], call->inputs[1], call->inputs[2]);
    tn_type type = tn_type_widen(tn_node_type(parts.query));
    TN_TRY(onnx_type(call, "softmax_precision", &type));
    return onnx_yield(call, onnx_insert_axis(tn_cast(onnx_scores(&parts, SCORES_SCALED), type), 0));
}

static tn_node softmax_of_rows(tn_node scores)
{
    return tn_softmax(scores, -1);
}

/* Each head of the values serves a group of neighbouring heads of the queries. */
static tn_status weigh_values(onnx_call *call)
{
    tn_node weights = call->inputs[0], values = call->inputs[1];
    int64_t heads = onnx_size(weights, 2), groups = onnx_size(values, 1),
            queries = onnx_size(weights, 3);
    REQUIRE(groups > 0, "its values have no heads");
    tn_shape shape =
        TN_SHAPE(onnx_size(values, 0), groups, heads / groups * queries, onnx_size(values, 2));
    tn_node y = tn_matmul(tn_reshape(weights, shape), tn_cast(values, tn_node_type(weights)));
    shape = TN_SHAPE(shape.sizes[0], heads, queries, onnx_size(values, 3));
    return onnx_yield(call, tn_cast(tn_reshape(y, shape), tn_node_type(values)));
}

static Onnx__AttributeProto reference(const char *name, const char *to)
{
    Onnx__AttributeProto attribute = ONNX__ATTRIBUTE_PROTO__INIT;
    attribute.name = (char *)name;
    attribute.ref_attr_name = (char *)to;
    return attribute;
}

static tn_status split_flex_attention(const Onnx__NodeProto *node, onnx_replacement *place)
{
    static const char *const bodies[] = {"score_mod", "prob_mod"};
    Onnx__AttributeProto scale = reference("scale", "scale"),
                         one = reference("num_scan_inputs", NULL);
    Onnx__AttributeProto precision = reference("softmax_precision", "softmax_precision");
    Onnx__AttributeProto called[] = {reference("body", bodies[0]), reference("body", bodies[1])};
    one.has_i = true;
    one.i = 1;
    Onnx__AttributeProto *numbers[] = {&scale, &precision};
    Onnx__AttributeProto *scans[][2] = {{&called[0], &one}, {&called[1], &one}};
    Onnx__NodeProto head = *node;
    head.attribute = numbers;
    head.n_attribute = COUNT_OF(numbers);

    char *inputs[] = {"q", "k", "v"}, *inner[] = {"scores", "changed", "weights", "final", "v"},
         *y = "y";
    Onnx__NodeProto parts[] = {onnx_part(&head, SCORES_PART, 3, inputs, 1, &inner[0]),
                               onnx_part(&head, NULL, 1, &inner[0], 1, &inner[1]),
                               onnx_part(&head, SOFTMAX_PART, 1, &inner[1], 1, &inner[2]),
                               onnx_part(&head, NULL, 1, &inner[2], 1, &inner[3]),
                               onnx_part(&head, VALUES_PART, 2, &inner[3], 1, &y)};
    Onnx__NodeProto *listed[] = {&parts[0], &parts[1], &parts[2], &parts[3], &parts[4]};
    bool is_whole = true;
    for (size_t i = 0; i < COUNT_OF(bodies); i++) {
        bool is_given = onnx_node_attribute(node, bodies[i]);
        parts[1 + 2 * i].op_type = is_given ? "Scan" : "Identity";
        parts[1 + 2 * i].attribute = scans[i];
        is_whole &= !is_given;
    }
    if (is_whole)
        parts[0] = onnx_part(&head, WHOLE_PART, 3, inputs, 1, &y);
    Onnx__FunctionProto function =
        onnx_function(is_whole ? 1 : COUNT_OF(listed), listed, 3, inputs, 1, &y);
    return onnx_replace_by(place, &function);
}

const onnx_op onnx_flex_attention_ops[] = {
    {"FlexAttention", 1, 3, 3, .domain = "ai.onnx.preview", .split = split_flex_attention},
    {"FlexAttention", 1, 3, 3, attend_whole, .domain = WHOLE_PART},
    {"FlexAttention", 1, 3, 3, find_scores, .domain = SCORES_PART},
    {"FlexAttention", 1, 1, 1, onnx_unary, .unary = softmax_of_rows, .domain = SOFTMAX_PART},
    {"FlexAttention", 1, 2, 2, weigh_values, .domain = VALUES_PART},
    {0},
};
