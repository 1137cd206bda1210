/* Comparisons, logic, choosing by a condition, and the check for NaN and infinity. */
#include "graph/build.h"

#include <math.h>
#include <string.h>

tn_node tn_equal(tn_node a, tn_node b)
{
    return binary_op("equal", TN_CODE_EQUAL, ALL_TYPES, NULL, a, b);
}

tn_node tn_not_equal(tn_node a, tn_node b)
{
    BEGIN_OP("not_equal", a, b);
    return tn_not(tn_equal(a, b));
}

tn_node tn_less(tn_node a, tn_node b)
{
    return binary_op("less", TN_CODE_LESS, NUMBERS, NULL, a, b);
}

tn_node tn_less_equal(tn_node a, tn_node b)
{
    return binary_op("less_equal", TN_CODE_LESS_EQUAL, NUMBERS, NULL, a, b);
}

tn_node tn_greater(tn_node a, tn_node b)
{
    BEGIN_OP("greater", a, b);
    return tn_less(b, a);
}

tn_node tn_greater_equal(tn_node a, tn_node b)
{
    BEGIN_OP("greater_equal", a, b);
    return tn_less_equal(b, a);
}

tn_node tn_is_nan(tn_node x)
{
    BEGIN_OP("is_nan", x);
    return tn_not_equal(x, x);
}

tn_node tn_is_finite(tn_node x)
{
    BEGIN_OP("is_finite", x);
    if (!tn_type_is_float(x->type))
        return tn_fill(scope.graph, TN_BOOL, x->shape, 1);
    return tn_less(tn_abs(x), tn_scalar(x, INFINITY));
}

tn_node tn_and(tn_node a, tn_node b)
{
    return binary_op("and", TN_CODE_AND, BITS, NULL, a, b);
}

tn_node tn_or(tn_node a, tn_node b)
{
    return binary_op("or", TN_CODE_OR, BITS, NULL, a, b);
}

tn_node tn_xor(tn_node a, tn_node b)
{
    return binary_op("xor", TN_CODE_XOR, BITS, NULL, a, b);
}

tn_node tn_not(tn_node x)
{
    return unary_op("not", TN_CODE_NOT, BITS, NULL, x);
}

tn_node tn_shift_left(tn_node x, tn_node bits)
{
    return binary_op("shift_left", TN_CODE_SHIFT_LEFT, INTEGERS, NULL, x, bits);
}

tn_node tn_shift_right(tn_node x, tn_node bits)
{
    return binary_op("shift_right", TN_CODE_SHIFT_RIGHT, INTEGERS, NULL, x, bits);
}

static void where_gradient(tn_node node, const tn_node *dy, const bool *wanted, tn_node *gradients)
{
    if (wanted[1])
        gradients[1] = zero_unless(node->inputs[0], dy[0]);
    if (wanted[2])
        gradients[2] = zero_where(node->inputs[0], dy[0]);
}

tn_node tn_where(tn_node condition, tn_node if_true, tn_node if_false)
{
    BEGIN_OP("where", condition, if_true, if_false);
    OP_TRY(check_types(BOOLS, &condition, 1));
    promote(&if_true, &if_false);
    OP_TRY(check_types(ALL_TYPES, NODES(if_true, if_false)));
    struct tn_graph_node draft = {
        .type = if_true->type, .gradient = where_gradient, .as.instruction.code = TN_CODE_WHERE};
    return node_add_elementwise(draft, NODES(condition, if_true, if_false));
}

/* The name arrives as a tensor, since a plan keeps those and outlives the graph's own memory. */
static tn_status report_non_finite(void *user, const void *const *inputs, void *const *outputs)
{
    (void)user;
    bool all_finite = *(const uint8_t *)inputs[0];
    REQUIRE(all_finite, "check_finite: %s holds a NaN or an infinity", (const char *)inputs[1]);
    *(uint8_t *)outputs[0] = true;
    return TN_OK;
}

tn_node tn_check_finite(tn_node x, const char *what)
{
    BEGIN_OP("check_finite", x);
    OP_REQUIRE(what, "the name for its message is NULL");
    if (!tn_type_is_float(x->type) || is_empty(x))
        return x;
    tn_node all_finite = reduce_axes(tn_is_finite(x), TN_METHOD_MIN, ~0U);
    tn_node name = tn_constant(scope.graph, TN_U8, TN_SHAPE((int64_t)strlen(what) + 1), what);
    op_draft draft = {.op.attributes = {.kind = TN_OP_CUSTOM, .name = "check_finite"},
                      .op.host = report_non_finite,
                      .op.always_runs = true};
    tn_node passed = node_add_single(draft, TN_BOOL, TN_SCALAR, NODES(all_finite, name));
    return zero_unless(passed, x);
}
