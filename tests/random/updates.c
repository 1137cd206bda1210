/* How a random graph ends: a loss, gradients, and new values for its parameters. */
#include "maker.h"

/* A large loss is a sum, as the gradients of its mean would be too small to show an error. Those of
 * weights are then large, and need shorter steps. */
static double rate_of(const maker *m)
{
    return m->is_large || m->longest_axis > 10 ? 0x1p-10 : 0x1p-5;
}

static tn_node draw_loss(maker *m)
{
    tn_node loss = NULL;
    for (int64_t terms = m->is_large ? 1 : roll(&m->dice, 1, 3); terms > 0; terms--) {
        tn_node x = loss ? draw_value(m) : m->values[m->value_count - 1];
        if (elements_of(x) > 100)
            x = tn_multiply(x, draw_leaf(m, TN_F32, tn_node_shape(x), 0));
        else if (chance(&m->dice, 70))
            x = tn_multiply(x, draw_operand(m, TN_F32, tn_node_shape(x)));
        x = elements_of(x) <= 100 && chance(&m->dice, 30) ? tn_mean(x) : tn_sum(x);
        loss = with_noise(m, loss ? tn_add(loss, x) : x);
    }
    if (!m->is_large && chance(&m->dice, 50))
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
        change = tn_multiply(change, tn_scalar(change, rate_of(m)));
        tn_assign(nodes[i], maybe_output(m, tn_subtract(nodes[i], change), 10));
    }
}

static void descend_by_optimizer(maker *m, tn_node loss)
{
    if (tn_trainable(loss, NULL, 0) == 0)
        return;
    tn_optimizer optimizer = tn_optimizer_defaults(roll(&m->dice, TN_SGD, TN_RANGER), rate_of(m));
    optimizer.epsilon = 0.1; /* or a gradient that is 0 but for rounding makes a whole step */
    optimizer.lookahead_steps = 2;
    if ((optimizer.algorithm == TN_SGD || optimizer.algorithm == TN_RMSPROP) &&
        chance(&m->dice, 50))
        optimizer.momentum = 0.9;
    if (optimizer.algorithm == TN_SGD && optimizer.momentum != 0 && chance(&m->dice, 50))
        optimizer.flags = TN_OPTIMIZER_NESTEROV;
    if (chance(&m->dice, 25))
        optimizer.max_gradient_norm = 2;
    if (chance(&m->dice, 25))
        optimizer.weight_decay = 0.1;
    if (chance(&m->dice, 15))
        optimizer.l2 = 0.1;
    if (chance(&m->dice, 15))
        optimizer.clamp_low = -(optimizer.clamp_high = 1.25);
    if (chance(&m->dice, 50))
        optimizer.flags |= TN_OPTIMIZER_FIXED_SETTINGS;
    tn_schedule schedule = {sizeof schedule, roll(&m->dice, TN_DECAY_NONE, TN_DECAY_COSINE),
                            .warm_up = 1, .steps = 2, .factor = 0.5};
    if (chance(&m->dice, 30))
        optimizer.schedule = &schedule;
    if (chance(&m->dice, 20))
        optimizer.accumulate = 2;
    if (chance(&m->dice, 20))
        optimizer.loss_scale = 4;
    tn_minimize(loss, &optimizer);
}

void add_gradients_and_updates(maker *m)
{
    if (m->ending <= BY_OPTIMIZER)
        (m->ending == BY_HAND ? descend_by_hand : descend_by_optimizer)(m, draw_loss(m));
    for (size_t i = 0, count = m->leaf_count; m->ending == ASSIGNMENTS && i < count; i++)
        if (m->leaves[i].is_parameter && chance(&m->dice, 70))
            assign_freely(m, m->leaves[i].node);
    if (m->ending > BY_OPTIMIZER || m->output_count == 0)
        maybe_output(m, m->values[m->value_count - 1], 100);
}
