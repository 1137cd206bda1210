/* Finds the kinks that a graph comes near, and moves operands away from them: see kinks.h. */
#include "kinks.h"

#include <stdio.h>

#define OPERAND_PREFIX "kink operand "
#define JUMP_PREFIX "kink jump "

/* An operand with more elements is not probed, as one of them is sure to be near a jump. */
enum { MOST_PROBED = 2000 };

#define PROBE_STEP 0x1p-10 /* times a safe constant, and the size of the operands */
#define LEAST_JUMP 0.25
#define MOST_DEVIATION 0.0625 /* from a safe constant, which is a quarter or more from a jump */

/* One of: a function of one or two operands, a pool, a reduction. */
typedef struct kinked_op {
    kink_kind kind;
    unary_fn *unary;
    binary_fn *binary;
    const tn_window_options *window;
    tn_method method;
    tn_shape axes;
    bool keeps;
} kinked_op;

static size_t operand_count(const kinked_op *op)
{
    return op->binary ? 2 : 1;
}

static tn_node apply(const kinked_op *op, const tn_node *x)
{
    if (op->unary || op->binary)
        return op->unary ? op->unary(x[0]) : op->binary(x[0], x[1]);
    if (op->window)
        return tn_pool(x[0], op->method, op->window);
    return tn_reduce(x[0], op->method, op->axes, op->keeps);
}

/* ---- Safe constants ------------------------------------------------------------------------- */

/* No two taps of a window get the same value. */
static void fill_distinct_taps(double *values, tn_shape shape, dice *d)
{
    int64_t factor = 1, shift = 0;
    for (int64_t i = 0, count = tn_shape_elements(shape); i < count; i++) {
        int64_t colour = 0, rest = i, plane = 1;
        for (int64_t axis = shape.rank - 1; axis >= 2; rest /= shape.sizes[axis--]) {
            colour = 3 * colour + rest % shape.sizes[axis] % 3;
            plane *= shape.sizes[axis];
        }
        if (i % plane == 0) {
            factor = PICK(d, 1, 2, 4, 5, 7, 8, 10, 11, 13); /* each prime to 27 */
            shift = roll(d, 0, 26);
        }
        values[i] = (double)((colour * factor + shift) % 27 - 13) / 4;
    }
}

/* Makes one element of each reduced group its extreme, by a wide margin. */
static void plant_extremes(double *values, tn_shape shape, const kinked_op *op, dice *d)
{
    bool is_reduced[TN_MAX_RANK] = {false};
    for (int64_t i = 0; i < op->axes.rank; i++)
        is_reduced[op->axes.sizes[i]] = true;
    bool wants_least = op->method == TN_METHOD_MIN || op->method == TN_METHOD_ARGMIN;
    for (int64_t i = 0, count = tn_shape_elements(shape); i < count; i++) {
        int64_t group = 0, member = 0, members = 1, rest = i;
        for (int64_t axis = shape.rank - 1; axis >= 0; rest /= shape.sizes[axis--]) {
            int64_t *place = is_reduced[axis] ? &member : &group;
            *place = *place * shape.sizes[axis] + rest % shape.sizes[axis];
            members *= is_reduced[axis] ? shape.sizes[axis] : 1;
        }
        dice of_group = dice_branch(*d, group), own = dice_branch(of_group, member);
        bool is_extreme = member == roll(&of_group, 0, members - 1);
        values[i] = !is_extreme ? 2 * roll_real(&own) - 1 : wants_least ? -1.5 : 1.5;
    }
}

/* Returns an f64 constant, far from any kink, that can replace operand `index`. */
static tn_node safe_constant(const kinked_op *op, size_t index, tn_node like, dice *d)
{
    tn_shape shape = tn_node_shape(like);
    int64_t count = elements_of(like);
    double *values = malloc(count * sizeof *values);
    assert_non_null(values);
    if (op->window)
        fill_distinct_taps(values, shape, d);
    else if (!op->unary && !op->binary)
        plant_extremes(values, shape, op, d);
    for (int64_t i = 0; (op->unary || op->binary) && i < count; i++) {
        if (index == 1)
            values[i] = (double)PICK(d, -1, 1, 2);
        else /* ReLU6 has its second kink far out */
            values[i] = op->unary && chance(d, 2) ? 6.25 : (double)roll(d, -4, 3) / 2 + 0.25;
    }
    tn_node constant = tn_constant(tn_node_graph(like), TN_F64, shape, values);
    free(values);
    return constant;
}

/* ---- Probing and avoiding ------------------------------------------------------------------- */

static bool has_gradients(const maker *m)
{
    return m->ending <= BY_OPTIMIZER;
}

static tn_node distance(tn_node a, tn_node b)
{
    return tn_reshape(tn_reduce(tn_reshape(tn_abs(tn_subtract(a, b)), TN_SHAPE(-1)), TN_METHOD_MAX,
                                TN_SHAPE(0), false),
                      TN_SCALAR);
}

/* The most that the op's value or slope differs between two points close by x. A small step towards
 * the safe constants crosses whatever kink is near, and the opposite step if that one does not. */
static tn_node probe(const kinked_op *op, const tn_node *x, const tn_node *safe)
{
    tn_node size = tn_mean(tn_abs(tn_cast(x[0], TN_F64))), values[2], slopes[2][2];
    size = tn_add(size, tn_scalar(size, 1));
    for (int side = 0; side < 2; side++) {
        tn_node step = tn_multiply(size, tn_scalar(size, side ? PROBE_STEP : -PROBE_STEP));
        tn_node moved[2] = {NULL};
        for (size_t i = 0; i < operand_count(op); i++)
            moved[i] = tn_stop_gradient(tn_add(tn_cast(x[i], TN_F64), tn_multiply(safe[i], step)));
        values[side] = tn_cast(apply(op, moved), TN_F64);
        if (op->kind == BENDS)
            tn_gradients(values[side], moved, operand_count(op), slopes[side]);
    }
    return op->kind == BENDS ? distance(slopes[0][0], slopes[1][0])
                             : distance(values[0], values[1]);
}

/* Returns `safe` plus x's deviation from the guide's x, with the gradient of x. The deviation is
 * clamped except in noisy builds, where that would hide that a graph magnifies the noise. */
static tn_node avoid(const maker *m, tn_node x, tn_node safe, const char *name)
{
    tn_node value = tn_cast(safe, tn_node_type(x));
    if (m->recipe.is_guide) {
        tn_output(x, name);
    } else {
        tn_node deviation =
            tn_subtract(x, tn_input(m->graph, name, tn_node_type(x), tn_node_shape(x)));
        if (!m->recipe.noise)
            deviation = tn_clamp(deviation, -MOST_DEVIATION, MOST_DEVIATION);
        value = tn_add(value, deviation);
    }
    return tn_add(tn_subtract(x, tn_stop_gradient(x)), tn_stop_gradient(value));
}

static tn_node apply_off_kinks(maker *m, const kinked_op *op, tn_node a, tn_node b)
{
    tn_node x[2] = {a, b}, safe[2] = {NULL};
    if (op->kind == BENDS && !has_gradients(m))
        return apply(op, x);
    size_t number = m->kink_count++;
    assert_true(number < MOST_KINKS);
    bool is_avoided = m->recipe.kinks->is_avoided[number] || m->uses_other_types ||
                      m->recipe.rounds_products || elements_of(a) > MOST_PROBED;
    if (!is_avoided && !m->recipe.is_guide)
        return apply(op, x);

    char name[sizeof m->recipe.kinks->operands->name];
    dice d = dice_branch(m->dice, number);
    for (size_t i = 0; i < operand_count(op); i++) {
        safe[i] = safe_constant(op, i, x[i], &d);
        snprintf(name, sizeof name, OPERAND_PREFIX "%zu", 2 * number + i);
        if (is_avoided)
            x[i] = avoid(m, x[i], safe[i], name);
    }
    snprintf(name, sizeof name, JUMP_PREFIX "%zu", number);
    if (!is_avoided)
        tn_output(probe(op, x, safe), name);
    return apply(op, x);
}

tn_node kinked_function(maker *m, kink_kind kind, unary_fn *function, tn_node x)
{
    return apply_off_kinks(m, &(kinked_op){kind, .unary = function}, x, NULL);
}

tn_node kinked_pair(maker *m, kink_kind kind, binary_fn *function, tn_node a, tn_node b)
{
    return apply_off_kinks(m, &(kinked_op){kind, .binary = function}, a, b);
}

tn_node kinked_reduction(maker *m, tn_node x, tn_method method, tn_shape axes, bool keeps)
{
    kink_kind kind = method == TN_METHOD_MIN || method == TN_METHOD_MAX ? BENDS : JUMPS;
    return apply_off_kinks(m, &(kinked_op){kind, .method = method, .axes = axes, .keeps = keeps}, x,
                           NULL);
}

tn_node kinked_max_pool(maker *m, tn_node x, const tn_window_options *window)
{
    return apply_off_kinks(m, &(kinked_op){BENDS, .window = window, .method = TN_METHOD_MAX}, x,
                           NULL);
}

/* ---- Running -------------------------------------------------------------------------------- */

static bool starts_with(const char *name, const char *prefix)
{
    return strncmp(name, prefix, strlen(prefix)) == 0;
}

bool is_kink_output(const char *name)
{
    return starts_with(name, OPERAND_PREFIX) || starts_with(name, JUMP_PREFIX);
}

void watch_kinks(kinks *seen, tn_plan *plan, int turn)
{
    tn_port_info port = {.size = sizeof port};
    for (size_t i = 0; tn_plan_output(plan, i, &port) == TN_OK; i++) {
        if (starts_with(port.name, JUMP_PREFIX)) {
            double jump;
            assert_ok(tn_plan_get(plan, port.name, &jump, sizeof jump));
            seen->is_avoided[strtoul(port.name + strlen(JUMP_PREFIX), NULL, 10)] |=
                jump > LEAST_JUMP;
            seen->has_found_more |= jump > LEAST_JUMP;
        } else if (starts_with(port.name, OPERAND_PREFIX)) {
            assert_true(seen->operand_count < MOST_SAVED_OPERANDS);
            saved_operand *kept = &seen->operands[seen->operand_count++];
            *kept = (saved_operand){.turn = turn, .data = malloc(port.bytes), .bytes = port.bytes};
            snprintf(kept->name, sizeof kept->name, "%s", port.name);
            assert_ok(tn_plan_get(plan, port.name, kept->data, kept->bytes));
        }
    }
}

void feed_kinks(const kinks *seen, tn_plan *plan, int turn)
{
    for (const saved_operand *each = seen->operands; each < seen->operands + seen->operand_count;
         each++)
        if (each->turn == turn)
            assert_ok(tn_plan_set(plan, each->name, each->data, each->bytes));
}

void free_saved_operands(kinks *seen)
{
    while (seen->operand_count)
        free(seen->operands[--seen->operand_count].data);
}
