/* The frame of a random graph: its leaves, its chain of steps and its outputs. */
#include "maker.h"

#include <math.h>
#include <stdio.h>

int64_t elements_of(tn_node x)
{
    return tn_shape_elements(tn_node_shape(x));
}

int64_t draw_length(maker *m)
{
    return chance(&m->dice, 25) ? PICK(&m->dice, 1, 2, 4, 8) : roll(&m->dice, 2, m->longest_axis);
}

void *draw_data(const leaf *source, dice *d)
{
    char *data = malloc(source->elements * tn_type_size(source->type) + 1);
    assert_non_null(data);
    for (int64_t i = 0; i < source->elements; i++) {
        double value = tn_type_is_float(source->type) ? 3 * roll_real(d) - 1.5
                                                      : (double)roll(d, source->low, source->high);
        tn_convert(data + i * tn_type_size(source->type), source->type, &value, TN_F64, 1);
    }
    return data;
}

static tn_node add_leaf(maker *m, leaf made, tn_shape shape, int constant_percent)
{
    made.elements = tn_shape_elements(shape);
    snprintf(made.name, sizeof made.name, "%c%zu", made.is_parameter ? 'p' : 'x', m->leaf_count);
    void *data = draw_data(&made, &m->dice);
    if (m->leaf_count == MOST_LEAVES || chance(&m->dice, constant_percent)) {
        made.node = tn_constant(m->graph, made.type, shape, data);
    } else {
        if (made.is_parameter)
            assert_ok(tn_parameters_add(tn_graph_parameters(m->graph), made.name, TN_ROLE_WEIGHT,
                                        made.type, shape, data));
        made.node = made.is_parameter ? tn_parameter(m->graph, made.name)
                                      : tn_input(m->graph, made.name, made.type, shape);
        m->leaves[m->leaf_count++] = made;
    }
    free(data);
    return made.node;
}

tn_node draw_leaf(maker *m, tn_type type, tn_shape shape, int parameter_percent)
{
    leaf made = {.type = type, .is_parameter = chance(&m->dice, parameter_percent)};
    return with_noise(m, add_leaf(m, made, shape, 10));
}

tn_node draw_indices(maker *m, tn_shape shape, int64_t low, int64_t high)
{
    leaf made = {.type = chance(&m->dice, 15) ? TN_I64 : TN_I32, .low = low, .high = high};
    return add_leaf(m, made, shape, 15);
}

tn_node draw_weights(maker *m, tn_type type, tn_shape shape, int64_t terms)
{
    tn_node weights =
        chance(&m->dice, 25) ? draw_operand(m, type, shape) : draw_leaf(m, type, shape, 85);
    if (terms < 16 || (terms < 64 && chance(&m->dice, 50)))
        return weights;
    return tn_multiply(weights, tn_scalar(weights, ldexp(1, -ilogb((double)terms) / 2)));
}

tn_node draw_value(maker *m)
{
    int64_t last = (int64_t)m->value_count - 1;
    return m->values[chance(&m->dice, m->is_long ? 97 : 70) ? last : roll(&m->dice, 0, last)];
}

tn_node draw_operand(maker *m, tn_type type, tn_shape shape)
{
    int64_t wanted = tn_shape_elements(shape);
    for (int attempt = 0; attempt < 4 && m->value_count; attempt++) {
        tn_node x = m->values[roll(&m->dice, 0, (int64_t)m->value_count - 1)];
        int64_t spare = elements_of(x) - wanted;
        if (spare > 0 && chance(&m->dice, 10))
            x = tn_slice(tn_reshape(x, TN_SHAPE(-1)), 0, roll(&m->dice, 0, spare), wanted, 1);
        if (elements_of(x) == wanted)
            return tn_cast(tn_reshape(x, shape), type);
    }
    if (chance(&m->dice, 4))
        return tn_fill(m->graph, type, shape, 0.75);
    if (chance(&m->dice, 6))
        return with_noise(m, (chance(&m->dice, 60) ? tn_random_uniform
                                                   : tn_random_normal)(m->graph, type, shape));
    return draw_leaf(m, type, shape, 50);
}

tn_node maybe_operand(maker *m, tn_node like, tn_shape shape)
{
    return chance(&m->dice, 60) ? draw_operand(m, tn_node_type(like), shape) : NULL;
}

tn_node with_rank(maker *m, tn_node x, int64_t rank)
{
    if (tn_node_shape(x).rank == rank && chance(&m->dice, 90))
        return x;
    tn_shape shape = {rank, {1, 1, 1, 1, 1, 1, 1, 1}};
    int64_t rest = elements_of(x);
    for (int64_t factor = 2; rest > 1; factor++)
        for (; rest % factor == 0; rest /= factor)
            shape.sizes[roll(&m->dice, 0, rank - 1)] *= factor;
    return tn_reshape(x, shape);
}

tn_node finite_tanh(tn_node x)
{
    return tn_where(tn_is_nan(x), tn_scalar(x, 0), tn_tanh(x));
}

static double accuracy_of(const maker *m, tn_type type)
{
    if (type == TN_BF16)
        return 1.6e-2;
    return type == TN_F16 || m->recipe.rounds_products ? 2e-3 : 1e-5;
}

tn_node with_noise(maker *m, tn_node x)
{
    tn_type type = tn_node_type(x);
    m->accuracy = fmax(m->accuracy, accuracy_of(m, type));
    if (!m->recipe.noise)
        return x;
    float *factors = malloc(elements_of(x) * sizeof *factors + 1);
    assert_non_null(factors);
    for (int64_t i = 0; i < elements_of(x); i++) {
        double share = 2 * roll_real(&m->noise_dice) - 1;
        factors[i] = (float)(1 + (m->recipe.noise > 0 ? share : -share) * accuracy_of(m, type));
    }
    tn_node noise = tn_constant(m->graph, TN_F32, tn_node_shape(x), factors);
    free(factors);
    return tn_multiply(x, tn_cast(noise, type));
}

tn_node maybe_output(maker *m, tn_node x, int percent)
{
    if (!chance(&m->dice, percent))
        return x;
    char name[32];
    snprintf(name, sizeof name, "y%zu", m->output_count++);
    tn_output(x, name);
    return x;
}

/* Casts x to another float type, takes a step or two in it, and casts back to f32. */
static tn_node steps_in_other_type(maker *m, tn_node x)
{
    x = with_noise(m, tn_cast(x, PICK(&m->dice, TN_F16, TN_F16, TN_BF16, TN_F64)));
    x = take_step(m, x);
    if (elements_of(x) <= m->most_elements && chance(&m->dice, 50))
        x = take_step(m, x);
    return tn_cast(maybe_output(m, x, 15), TN_F32);
}

/* Begins or ends stretches to recompute, which the guide does without. Gives how many are open. */
static int change_stretches(maker *m, int open, bool ends_all)
{
    for (; open > 0 && (ends_all || chance(&m->stretch_dice, 30)); open--)
        tn_recompute_end(m->graph);
    if (ends_all || m->recipe.is_guide || !chance(&m->stretch_dice, 10))
        return open;
    tn_recompute_begin(m->graph);
    return open + 1;
}

static void add_steps(maker *m, int64_t steps)
{
    int open = 0;
    for (; steps > 0; steps--) {
        open = change_stretches(m, open, false);
        tn_node x = draw_value(m);
        x = m->uses_other_types && chance(&m->dice, 25) ? steps_in_other_type(m, x)
                                                        : take_step(m, x);
        assert_ok(tn_graph_status(m->graph));
        if (elements_of(x) <= m->most_elements)
            m->values[m->value_count++] = maybe_output(m, x, m->is_long ? 2 : 8);
    }
    change_stretches(m, open, true);
}

static void make_small_graph(maker *m)
{
    bool is_wide = chance(&m->dice, 5);
    m->longest_axis = is_wide ? 70 : 7;
    m->most_elements = is_wide ? 20000 : 1500;
    m->uses_other_types = chance(&m->dice, 15);
    m->is_long = !is_wide && chance(&m->dice, m->recipe.for_gpu ? 1 : 8);
    tn_shape shape = {.rank = roll(&m->dice, 1, is_wide ? 2 : 4)};
    for (int64_t axis = 0; axis < shape.rank; axis++)
        shape.sizes[axis] = draw_length(m);
    m->values[m->value_count++] = draw_leaf(m, TN_F32, shape, 25);
    int64_t steps = m->recipe.for_gpu ? PICK(&m->dice, 1, 2, 2, 3, 4, 6, 9)
                                      : PICK(&m->dice, 2, 4, 6, 9, 12, 16, 24);
    add_steps(m, m->is_long ? 70 : steps);
}

/* Few steps follow the opening, since each costs the reference much. */
static void make_large_graph(maker *m)
{
    tn_type type = PICK(&m->dice, TN_F32, TN_F32, TN_F32, TN_F32, TN_F32, TN_F16, TN_BF16, TN_F64);
    m->longest_axis = 7;
    m->uses_other_types = type != TN_F32;
    tn_node x = with_noise(m, draw_large_opening(m, type));
    m->most_elements = elements_of(x);
    m->values[m->value_count++] = tn_cast(maybe_output(m, x, 50), TN_F32);
    add_steps(m, roll(&m->dice, 0, m->most_elements > 50000 ? 1 : 2));
}

bool is_large(uint64_t seed, bool for_gpu)
{
    dice d = dice_branch((dice){seed}, 3);
    return chance(&d, for_gpu ? 12 : 4);
}

void make_forward_part(maker *m, tn_parameters *set, recipe how)
{
    *m = (maker){how, dice_branch((dice){how.seed}, 0), .graph = tn_graph_new(set)};
    m->noise_dice = dice_branch(m->dice, abs(how.noise));
    m->stretch_dice = dice_branch((dice){how.seed}, 4);
    m->ending = chance(&m->dice, 80)
                    ? PICK(&m->dice, BY_HAND, BY_HAND, BY_HAND, BY_OPTIMIZER, BY_OPTIMIZER)
                    : PICK(&m->dice, ASSIGNMENTS, NOTHING);
    tn_graph_set_training(m->graph, true);
    m->is_large = is_large(how.seed, how.for_gpu);
    (m->is_large ? make_large_graph : make_small_graph)(m);
    maybe_output(m, m->values[m->value_count - 1], 50);
}
