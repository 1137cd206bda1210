/* Random tensors. Philox turns an element's position, the run's number, the seed and the op's
 * number into bits, so no device or thread holds any state. */
#include "graph/random.h"
#include "graph/build.h"

#include <math.h>

static tn_status set_key(tn_graph *graph, tn_node seed, tn_node counter)
{
    REQUIRE(seed->type == TN_I32 && counter->type == TN_I32 && seed->shape.rank == 0 &&
                counter->shape.rank == 0,
            "the seed and the counter must be i32 of rank 0");
    graph->random_seed = seed;
    graph->random_counter = counter;
    graph->random_ops = 0;
    return TN_OK;
}

void tn_set_random_key(tn_node seed, tn_node counter)
{
    OPEN_SCOPE(NULL, "set_random_key", NODES(seed, counter), ALL_REQUIRED);
    if (!graph_failed(scope.graph))
        graph_keep(scope.graph, set_key(scope.graph, seed, counter));
}

static void use_key_of_set(tn_graph *graph)
{
    graph->random_seed = graph_tensor(graph, SEED_NAME, TN_ROLE_STATE, TN_I32, TN_SCALAR, NULL);
    graph->random_counter =
        graph_tensor(graph, COUNTER_NAME, TN_ROLE_STATE, TN_I32, TN_SCALAR, NULL);
    tn_assign(graph->random_counter, plus(graph->random_counter, 1));
}

tn_node random_bits(tn_graph *graph, tn_shape shape)
{
    BEGIN_SOURCE(graph, "random");
    OP_TRY(check_shape(shape));
    OP_REQUIRE(tn_shape_elements(shape) <= INT32_MAX, "one op draws at most 2^31 - 1 numbers");
    if (!graph->random_seed)
        use_key_of_set(graph);
    struct tn_graph_node draft = {
        .type = TN_I32,
        .as.instruction = {.code = TN_CODE_RANDOM, .immediate.integer = graph->random_ops++}};
    return node_add_elementwise(draft, NODES(element_positions(graph, TN_I32, shape),
                                             graph->random_counter, graph->random_seed));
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
