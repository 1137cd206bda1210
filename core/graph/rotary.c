/* Rotary embeddings. Each pair of values gets an axis, so that a rotation is one map over views,
 * which a write to a cache can take in. */
#include "graph/recognize.h"

#include <math.h>

/* [..., pairs]: the angle by which each pair turns. */
static tn_node rotary_angles(tn_node places, tn_type type, int64_t pairs, double base)
{
    tn_graph *graph = places->graph;
    double *frequencies = ARENA_NEW(&graph->pool, double, (size_t)pairs);
    if (!frequencies)
        return graph_keep(graph, out_of_memory());
    for (int64_t i = 0; i < pairs; i++) {
        double frequency = pow(base, -(double)i / (double)pairs);
        tn_convert((char *)frequencies + i * tn_type_size(type), type, &frequency, TN_F64, 1);
    }
    tn_shape column = shape_with(places->shape, (int)places->shape.rank, 1);
    column.rank++;
    return tn_multiply(tn_reshape(tn_cast(places, type), column),
                       tn_constant(graph, type, TN_SHAPE(pairs), frequencies));
}

/* The last axis as [count / pair, pair] if interleaved, and otherwise as [pair, count / pair]. */
static tn_node with_pair_axis(tn_node x, bool interleaved, int64_t pair)
{
    tn_shape shape = x->shape;
    shape.rank += shape.rank == 0;
    shape.sizes[shape.rank - 1] = interleaved ? last_size(x) / pair : pair;
    shape.sizes[shape.rank++] = interleaved ? pair : last_size(x) / pair;
    return tn_reshape(x, shape);
}

/* The cosines and sines have `per_pair` elements for each pair: 1 or 2. */
static tn_node turn(tn_node x, tn_node cosines, tn_node sines, int64_t per_pair, bool interleaved)
{
    BEGIN_OP("rotate", x, cosines, sines);
    tn_node paired = with_pair_axis(widen(x), interleaved, 2);
    tn_node signs = with_pair_axis(tn_range(x->graph, paired->type, 2, -1, 2), interleaved, 2);
    tn_node partners = tn_multiply(tn_slice(paired, interleaved ? -1 : -2, 1, 2, -1), signs);
    cosines = tn_cast(with_pair_axis(cosines, interleaved, per_pair), paired->type);
    sines = tn_cast(with_pair_axis(sines, interleaved, per_pair), paired->type);
    tn_node turned = tn_add(tn_multiply(paired, tn_broadcast(cosines, paired->shape)),
                            tn_multiply(partners, tn_broadcast(sines, paired->shape)));
    return tn_reshape(tn_cast(turned, x->type), x->shape);
}

static tn_status check_turned(tn_node x)
{
    TN_TRY(check_types(FLOATS, &x, 1));
    REQUIRE(last_size(x) % 2 == 0, "its last axis must have an even size");
    REQUIRE(x->shape.rank < TN_MAX_RANK, "x must have fewer than %d axes", TN_MAX_RANK);
    return TN_OK;
}

tn_node tn_rotate(tn_node x, tn_node cosines, tn_node sines, bool interleaved)
{
    BEGIN_OP("rotate", x, cosines, sines);
    OP_TRY(check_turned(x));
    OP_TRY(check_types(FLOATS, NODES(cosines, sines)));
    OP_REQUIRE(cosines->shape.rank <= x->shape.rank && sines->shape.rank <= x->shape.rank,
               "the cosines and sines must not have more axes than x");
    return turn(x, cosines, sines, 1, interleaved);
}

tn_node tn_rotary(tn_node x, tn_node positions, double base, bool interleaved)
{
    BEGIN_OP("rotary", x, positions);
    OP_TRY(check_turned(x));
    OP_TRY(check_types(NUMBERS, &positions, 1));
    OP_REQUIRE(positions->shape.rank < x->shape.rank, "the positions must have fewer axes than x");
    OP_REQUIRE(base > 0, "the base must be positive");
    tn_node angles = rotary_angles(positions, tn_type_widen(x->type), last_size(x) / 2, base);
    return tn_rotate(x, tn_cos(angles), tn_sin(angles), interleaved);
}

/* ---- Where it is spelled out ---------------------------------------------------------------- */

static bool is_half_of(tn_node part, tn_node x, int64_t which)
{
    const int last = (int)x->shape.rank - 1;
    return part->kind == NODE_SLICE && part->inputs[0] == x &&
           2 * last_size(part) == last_size(x) &&
           part->as.slice->start[last] == which * last_size(part) &&
           part->as.slice->step[last] == 1;
}

/* Whether `swapped` is concat(-second half, first half) of x. */
static bool swaps_halves(tn_node swapped, tn_node x)
{
    return swapped->kind == NODE_CONCAT && swapped->input_count == 2 &&
           is_instruction(swapped->inputs[0], TN_CODE_NEGATE) &&
           is_half_of(swapped->inputs[0]->inputs[0], x, 1) && is_half_of(swapped->inputs[1], x, 0);
}

tn_node recognize_rotation(tn_node sum)
{
    if (sum->graph->context.node_name || !tn_type_is_float(sum->type) ||
        sum->shape.rank == TN_MAX_RANK || !is_instruction(sum, TN_CODE_ADD) ||
        !is_instruction(sum->inputs[0], TN_CODE_MULTIPLY) ||
        !is_instruction(sum->inputs[1], TN_CODE_MULTIPLY))
        return sum;
    /* Its three bits say in which order the sum and each product have their operands. */
    for (unsigned order = 0; order < 8; order++) {
        tn_node straight = sum->inputs[order & 1], crossed = sum->inputs[~order & 1];
        tn_node x = straight->inputs[order >> 1 & 1], swapped = crossed->inputs[order >> 2 & 1];
        if (!swaps_halves(swapped, x))
            continue;
        trail path = {6, .nodes = {straight, crossed, swapped, swapped->inputs[0],
                                   swapped->inputs[0]->inputs[0], swapped->inputs[1]}};
        tn_node turned =
            turn(x, straight->inputs[~order >> 1 & 1], crossed->inputs[~order >> 2 & 1], 2, false);
        return replace_spelled_out(&path, sum, turned, NULL);
    }
    return sum;
}
