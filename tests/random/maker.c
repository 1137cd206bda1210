/* The frame of a random graph: its leaves, its outputs, its gradients and its updates. */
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

static tn_node draw_leaf(maker *m, tn_type type, tn_shape shape, int parameter_percent)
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

/* Mostly a recent one, so that chains grow long, but any may be read again. */
static tn_node draw_value(maker *m)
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
    if (chance(&m->dice, 4))
        return with_noise(m, tn_random_uniform(m->graph, type, shape));
    return draw_leaf(m, type, shape, 50);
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

static double accuracy_of(tn_type type)
{
    return type == TN_F16 ? 2e-3 : type == TN_BF16 ? 1.6e-2 : 1e-5;
}

tn_node with_noise(maker *m, tn_node x)
{
    tn_type type = tn_node_type(x);
    m->accuracy = fmax(m->accuracy, accuracy_of(type));
    if (!m->noise)
        return x;
    float *factors = malloc(elements_of(x) * sizeof *factors + 1);
    assert_non_null(factors);
    for (int64_t i = 0; i < elements_of(x); i++) {
        double share = 2 * roll_real(&m->noise_dice) - 1;
        factors[i] = (float)(1 + (m->noise > 0 ? share : -share) * accuracy_of(type));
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

/* A step or two in another float type. */
static tn_node take_detour(maker *m, tn_node x)
{
    x = with_noise(m, tn_cast(x, PICK(&m->dice, TN_F16, TN_F16, TN_BF16, TN_F64)));
    x = take_step(m, x);
    if (elements_of(x) <= m->most_elements && chance(&m->dice, 50))
        x = take_step(m, x);
    return tn_cast(maybe_output(m, x, 15), TN_F32);
}

static void add_values(maker *m)
{
    tn_shape shape = {.rank = roll(&m->dice, 1, m->longest_axis > 10 ? 2 : 4)};
    for (int64_t axis = 0; axis < shape.rank; axis++)
        shape.sizes[axis] = draw_length(m);
    m->values[m->value_count++] = draw_leaf(m, TN_F32, shape, 25);
    for (int64_t steps = m->is_long ? 70 : PICK(&m->dice, 2, 4, 6, 9, 12, 16, 24); steps > 0;
         steps--) {
        tn_node x = draw_value(m);
        x = m->uses_narrow_types && chance(&m->dice, 25) ? take_detour(m, x) : take_step(m, x);
        assert_ok(tn_graph_status(m->graph));
        if (elements_of(x) <= m->most_elements)
            m->values[m->value_count++] = maybe_output(m, x, m->is_long ? 2 : 8);
    }
}

static tn_node draw_loss(maker *m)
{
    tn_node loss = NULL;
    for (int64_t terms = roll(&m->dice, 1, 3); terms > 0; terms--) {
        tn_node x = loss ? draw_value(m) : m->values[m->value_count - 1];
        if (chance(&m->dice, 70))
            x = tn_multiply(x, draw_operand(m, TN_F32, tn_node_shape(x)));
        x = elements_of(x) > 500 || chance(&m->dice, 30) ? tn_mean(x) : tn_sum(x);
        loss = with_noise(m, loss ? tn_add(loss, x) : x);
    }
    if (chance(&m->dice, 50))
        loss = with_noise(m, tn_asinh(loss)); /* tames the gradient of a large one */
    return maybe_output(m, loss, 60);
}

/* Gives a parameter a value without a gradient: another's, or a view of its own. */
static void assign_freely(maker *m, tn_node parameter)
{
    tn_shape shape = tn_node_shape(parameter);
    tn_node value = draw_operand(m, tn_node_type(parameter), shape);
    if (shape.rank > 0 && chance(&m->dice, 30))
        value = tn_slice(parameter, 0, shape.sizes[0] - 1, shape.sizes[0], -1);
    else if (shape.rank > 1 && chance(&m->dice, 30))
        value = tn_reshape(tn_transpose(parameter, 0, -1), shape);
    if (chance(&m->dice, 60))
        value = with_noise(m, tn_tanh(tn_add(parameter, value)));
    tn_assign(parameter, maybe_output(m, value, 15));
}

static void descend_by_hand(maker *m, tn_node loss)
{
    tn_node nodes[MOST_LEAVES] = {NULL}, gradients[MOST_LEAVES];
    size_t count = 0;
    const leaf *sources[MOST_LEAVES];
    for (const leaf *each = m->leaves; each < m->leaves + m->leaf_count; each++) {
        if (tn_type_is_float(each->type) && chance(&m->dice, 80)) {
            sources[count] = each;
            nodes[count++] = each->node;
        }
    }
    tn_gradients(loss, nodes, count, gradients);
    for (size_t i = 0; i < count; i++) {
        maybe_output(m, gradients[i], sources[i]->is_parameter ? 25 : 80);
        if (!sources[i]->is_parameter || chance(&m->dice, 15))
            continue;
        if (chance(&m->dice, 15)) {
            assign_freely(m, nodes[i]);
            continue;
        }
        tn_node change = chance(&m->dice, 50) ? tn_tanh(gradients[i]) : gradients[i];
        change = tn_multiply(change, tn_scalar(change, 0x1p-5));
        tn_assign(nodes[i], maybe_output(m, tn_subtract(nodes[i], change), 10));
    }
}

static void descend_by_optimizer(maker *m, tn_node loss)
{
    if (tn_trainable(loss, NULL, 0) == 0)
        return;
    tn_optimizer optimizer = tn_optimizer_defaults(roll(&m->dice, TN_SGD, TN_RANGER), 0.03);
    optimizer.epsilon = 0.1; /* or a gradient that is 0 but for rounding makes a whole step */
    optimizer.lookahead_steps = 2;
    if (optimizer.algorithm == TN_SGD && chance(&m->dice, 50))
        optimizer.momentum = 0.9;
    if (chance(&m->dice, 25))
        optimizer.max_gradient_norm = 2;
    if (chance(&m->dice, 25))
        optimizer.weight_decay = 0.1;
    if (chance(&m->dice, 50))
        optimizer.flags = TN_OPTIMIZER_FIXED_SETTINGS;
    tn_minimize(loss, &optimizer);
}

void make_forward_part(maker *m, tn_parameters *set, uint64_t seed, int noise)
{
    *m = (maker){.dice = dice_branch((dice){seed}, 0), .noise = noise, .graph = tn_graph_new(set)};
    m->noise_dice = dice_branch(m->dice, abs(noise));
    bool is_large = chance(&m->dice, 5);
    m->longest_axis = is_large ? 70 : 7;
    m->most_elements = is_large ? 20000 : 1500;
    m->uses_narrow_types = chance(&m->dice, 15);
    m->is_long = !is_large && chance(&m->dice, 8);
    tn_graph_set_training(m->graph, true);
    add_values(m);
    maybe_output(m, m->values[m->value_count - 1], 50);
}

void add_gradients_and_updates(maker *m)
{
    int64_t ending = roll(&m->dice, 0, 9);
    if (ending < 5) {
        descend_by_hand(m, draw_loss(m));
    } else if (ending < 8) {
        descend_by_optimizer(m, draw_loss(m));
    } else {
        for (size_t i = 0, count = m->leaf_count; ending == 8 && i < count; i++)
            if (m->leaves[i].is_parameter && chance(&m->dice, 70))
                assign_freely(m, m->leaves[i].node);
    }
    if (ending >= 8 || m->output_count == 0)
        maybe_output(m, m->values[m->value_count - 1], 100);
}
