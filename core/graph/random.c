/* Random tensors. Philox turns an element's position, the run's number, the seed and the op's
 * number into bits, so no device or thread holds any state. */
#include "graph/random.h"
#include "graph/build.h"

#include <math.h>

tn_node random_bits(tn_graph *graph, tn_shape shape)
{
    BEGIN_SOURCE(graph, "random");
    OP_TRY(check_shape(shape));
    OP_REQUIRE(tn_shape_elements(shape) <= INT32_MAX, "one op draws at most 2^31 - 1 numbers");
    tn_node seed = graph_tensor(graph, SEED_NAME, TN_ROLE_STATE, TN_I32, TN_SCALAR, NULL);
    tn_node counter = graph_tensor(graph, COUNTER_NAME, TN_ROLE_STATE, TN_I32, TN_SCALAR, NULL);
    if (graph->random_ops == 0)
        tn_assign(counter, plus(counter, 1));
    struct tn_graph_node draft = {
        .type = TN_I32,
        .as.instruction = {.code = TN_CODE_RANDOM, .immediate.integer = graph->random_ops++}};
    return node_add_elementwise(draft,
                                NODES(element_positions(graph, TN_I32, shape), counter, seed));
}

/* Takes no more bits than the type holds, so that nothing rounds up to 1. */
tn_node tn_random_uniform(tn_graph *graph, tn_type type, tn_shape shape)
{
    BEGIN_SOURCE(graph, "random_uniform");
    OP_REQUIRE(tn_type_is_float(type), "it gives floats");
    double count = type == TN_BF16 ? 0x1p8 : type == TN_F16 ? 0x1p11 : 0x1p24;
    tn_node bits = random_bits(graph, shape);
    tn_node whole = tn_cast(tn_and(bits, tn_scalar(bits, count - 1)), tn_type_widen(type));
    return tn_cast(times(whole, 1 / count), type);
}

/* The Box-Muller transform. */
tn_node tn_random_normal(tn_graph *graph, tn_type type, tn_shape shape)
{
    BEGIN_SOURCE(graph, "random_normal");
    OP_REQUIRE(tn_type_is_float(type), "it gives floats");
    tn_node tail = one_minus(tn_random_uniform(graph, tn_type_widen(type), shape));
    tn_node turn = tn_random_uniform(graph, tn_type_widen(type), shape);
    return tn_cast(tn_multiply(tn_sqrt(times(tn_log(tail), -2)), tn_cos(times(turn, 2 * M_PI))),
                   type);
}
