/* Nodes of one instruction: broadcasting their operands, and folding constants, which the compiler
 * does not do. Also casts. */
#include "base/types.h"
#include "graph/unsigned.h"

enum { MOST_OPERANDS = 3 };

/* Sums, products and quotients of f32 values round the same when they go through f64. */
static bool evaluate(tn_code code, double a, double b, double *result)
{
    switch (code) {
    case TN_CODE_ADD:
        return *result = a + b, true;
    case TN_CODE_SUBTRACT:
        return *result = a - b, true;
    case TN_CODE_MULTIPLY:
        return *result = a * b, true;
    case TN_CODE_DIVIDE:
        return *result = a / b, true;
    case TN_CODE_NEGATE:
        return *result = -a, true;
    case TN_CODE_EQUAL:
        return *result = a == b, true;
    default:
        return false;
    }
}

/* The operand that an instruction hands on unchanged, or NULL. */
static tn_node unchanged_operand(tn_code code, const tn_node *in)
{
    switch (code) {
    case TN_CODE_ADD:
        return is_filled_with(in[1], 0) ? in[0] : is_filled_with(in[0], 0) ? in[1] : NULL;
    case TN_CODE_SUBTRACT:
        return is_filled_with(in[1], 0) ? in[0] : NULL;
    case TN_CODE_MULTIPLY:
        return is_filled_with(in[1], 1) ? in[0] : is_filled_with(in[0], 1) ? in[1] : NULL;
    case TN_CODE_DIVIDE:
        return is_filled_with(in[1], 1) ? in[0] : NULL;
    case TN_CODE_WHERE:
        return is_filled_with(in[0], 1) ? in[1] : is_filled_with(in[0], 0) ? in[2] : NULL;
    default:
        return NULL;
    }
}

static tn_node fold(const struct tn_graph_node *draft, const tn_node *in, size_t count)
{
    tn_code code = draft->as.instruction.code;
    if (code == TN_CODE_CAST && in[0]->kind == NODE_FILL)
        return refill(in[0], draft->type, draft->shape);
    double a, b, result;
    if (tn_type_is_float(in[0]->type) && is_filled(in[0], &a) && is_filled(in[count - 1], &b) &&
        evaluate(code, a, b, &result))
        return tn_fill(in[0]->graph, draft->type, draft->shape, result);
    return unchanged_operand(code, in);
}

tn_node node_add_elementwise(struct tn_graph_node draft, const tn_node *operands, size_t count)
{
    BEGIN_SCOPE(NULL, tn_code_name(draft.as.instruction.code), operands, count, ALL_REQUIRED);
    draft.kind = NODE_ELEMENTWISE;
    draft.shape = TN_SCALAR;
    for (size_t i = 0; i < count; i++)
        OP_TRY(broadcast_shapes(&draft.shape, operands[i]->shape));
    tn_node inputs[MOST_OPERANDS];
    for (size_t i = 0; i < MOST_OPERANDS; i++)
        inputs[i] = i < count ? tn_broadcast(operands[i], draft.shape) : operands[0];
    draft.as.instruction.type = tn_type_widen(draft.type);
    tn_node folded = fold(&draft, inputs, count);
    return folded ? folded : node_add(scope.graph, draft, inputs, count);
}

tn_node unary_op(const char *name, tn_code code, type_set types, node_derivative_fn *derivative,
                 tn_node x)
{
    BEGIN_OP(name, x);
    OP_TRY(check_types(types, &x, 1));
    if (code == TN_CODE_ABS && is_unsigned(x->type))
        return x;
    struct tn_graph_node draft = {.type = x->type,
                                  .gradient = derivative ? derivative_gradient : zero_gradient,
                                  .derivative = derivative,
                                  .as.instruction.code = code};
    return node_add_elementwise(draft, &x, 1);
}

tn_node binary_op(const char *name, tn_code code, type_set types, node_gradient_fn *gradient,
                  tn_node a, tn_node b)
{
    BEGIN_OP(name, a, b);
    promote(&a, &b);
    OP_TRY(check_types(types, NODES(a, b)));
    tn_node composed = is_unsigned(a->type) ? unsigned_binary_op(code, a, b) : NULL;
    if (composed)
        return composed;
    bool compares = code >= TN_CODE_LESS && code <= TN_CODE_EQUAL;
    struct tn_graph_node draft = {
        .type = compares ? TN_BOOL : a->type, .gradient = gradient, .as.instruction.code = code};
    return node_add_elementwise(draft, NODES(a, b));
}

static bool views_parameter(tn_node node)
{
    while (node->kind == NODE_RESHAPE || node->kind == NODE_PERMUTE || node->kind == NODE_SLICE ||
           node->kind == NODE_IDENTITY)
        node = node->inputs[0];
    return node->kind == NODE_PARAMETER;
}

static void cast_gradient(tn_node node, const tn_node *dy, const bool *wanted, tn_node *gradients)
{
    (void)wanted;
    tn_node x = node->inputs[0];
    /* A gradient that was only widened is used as it was, or a kernel would copy it. */
    tn_node before = cast_source(dy[0]);
    bool was_widened = before && before->type == x->type && tn_type_widen(x->type) == node->type;
    gradients[0] = was_widened ? before : tn_cast(dy[0], x->type);
    /* A product sums in f32, and a weight's gradient keeps those bits. */
    if (node->graph->has_autocast && cast_source(gradients[0]) && views_parameter(x))
        gradients[0]->joins_producer = true;
}

tn_node tn_cast(tn_node x, tn_type type)
{
    BEGIN_OP("cast", x);
    OP_TRY(check_tensor(type, x->shape));
    if (x->type == type)
        return x;
    if (x->kind != NODE_FILL && (is_unsigned(x->type) || is_unsigned(type)))
        return unsigned_cast(x, type);
    struct tn_graph_node draft = {
        .type = type, .gradient = cast_gradient, .as.instruction.code = TN_CODE_CAST};
    return node_add_elementwise(draft, &x, 1);
}
