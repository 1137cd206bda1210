/* Attention and norms that a graph spells out. Each graph is built twice: as users write it, and on
 * `reference` with a step that hides the pattern. Values and gradients must agree. */
#include "../../tools/tenon/check/dice.h"
#include "graph/session.h"

#include <float.h>

enum { MOST_RESULTS = 8, RANDOM_CASES = 400 };

/* One of the two graphs. Both get the same rolls. */
typedef struct spelling {
    session s;
    dice d;
    tn_type type;
    bool is_hidden;
    int variant;
    tn_node asked[MOST_RESULTS]; /* the gradients by these are compared */
    size_t asked_count, output_count;
} spelling;

typedef tn_node spell_fn(spelling *w);

static tn_node ask(spelling *w, tn_node x)
{
    return w->asked[w->asked_count++] = x;
}

static void compare(spelling *w, tn_node x)
{
    tn_output(tn_cast(x, TN_F64), (char[]){(char)('a' + w->output_count++), 0});
}

static tn_node maybe_hidden(const spelling *w, tn_node x)
{
    return w->is_hidden ? tn_negate(tn_negate(x)) : x;
}

static tn_node noise(spelling *w, tn_shape shape)
{
    size_t count = (size_t)tn_shape_elements(shape);
    char *values = calloc(count, tn_type_size(w->type));
    assert_non_null(values);
    for (size_t i = 0; i < count; i++)
        tn_convert(values + i * tn_type_size(w->type), w->type, &(double){4 * roll_real(&w->d) - 2},
                   TN_F64, 1);
    /* The gradient by a constant may have to take the spelled-out way. */
    tn_parameters *set = tn_graph_parameters(w->s.graph);
    const char name[] = {(char)('a' + tn_parameters_count(set)), 0};
    assert_ok(tn_parameters_add(set, name, TN_ROLE_WEIGHT, w->type, shape, values));
    free(values);
    return tn_parameter(w->s.graph, name);
}

static tn_node scaled(spelling *w, tn_node x, double factor)
{
    tn_node number = tn_scalar(x, factor),
            one = tn_constant(w->s.graph, TN_I32, TN_SHAPE(1), &(int32_t){1});
    switch (roll(&w->d, 0, 2)) {
    case 0:
        return tn_multiply(number, x);
    case 1:
        return tn_divide(x, tn_scalar(x, 1 / factor));
    default:
        return tn_multiply(x, tn_multiply(tn_sqrt(tn_cast(one, tn_node_type(x))), number));
    }
}

static size_t count_steps(tn_plan *plan, const char *op)
{
    size_t count = 0;
    tn_step_info step = {.size = sizeof step};
    for (size_t i = 0; tn_plan_step(plan, i, &step) == TN_OK; i++)
        count += strcmp(step.op, op) == 0;
    return count;
}

static void build_and_run(spelling *w, const char *device, spell_fn *spell, tn_context **context)
{
    *context = open_or_skip(device, TN_OPEN_STRICT);
    w->s = session_open(*context);
    tn_node y = spell(w), gradients[MOST_RESULTS];
    compare(w, y);
    tn_node loss = tn_multiply(tn_cast(y, w->type), noise(w, tn_node_shape(y)));
    tn_gradients(loss, w->asked, w->asked_count, gradients);
    for (size_t i = 0; i < w->asked_count; i++)
        compare(w, gradients[i]);
    session_compile(&w->s);
    assert_ok(run_and_wait(&w->s));
}

static double *read_output(const spelling *w, size_t index, size_t *count)
{
    tn_port_info port = {.size = sizeof port};
    assert_ok(tn_plan_output(w->s.plan, index, &port));
    double *values = malloc(port.bytes);
    assert_ok(tn_plan_get(w->s.plan, port.name, values, port.bytes));
    *count = port.bytes / sizeof *values;
    return values;
}

/* Gives how many steps of `op` the plan has. */
static size_t check_spelling(spell_fn *spell, tn_type type, int variant, const char *op)
{
    spelling w = {.d = {(uint64_t)variant}, .type = type, .variant = variant}, hidden = w;
    hidden.is_hidden = true;
    tn_context *contexts[2];
    build_and_run(&w, type == TN_F64 ? "reference" : "cpu", spell, &contexts[0]);
    build_and_run(&hidden, "reference", spell, &contexts[1]);
    assert_int_equal(count_steps(hidden.s.plan, op), 0);
    double bound = type == TN_F64 ? 1e-10 : type == TN_F32 ? 2e-4 : 0.05;
    for (size_t output = 0, count; output < w.output_count; output++) {
        double *actual = read_output(&w, output, &count);
        double *expected = read_output(&hidden, output, &count);
        for (size_t i = 0; i < count; i++) {
            /* A row without keys spoils the spelled-out gradients, and need not spoil ours. */
            bool is_right = isnan(expected[i])
                                ? output > 0 || isnan(actual[i])
                                : fabs(actual[i] - expected[i]) <= bound * (1 + fabs(expected[i]));
            if (!is_right)
                fail_msg("variant %d, output %zu, element %zu: %g, not %g", variant, output, i,
                         actual[i], expected[i]);
        }
        free(actual);
        free(expected);
    }
    size_t steps = count_steps(w.s.plan, op);
    session_close(&w.s);
    session_close(&hidden.s);
    tn_close(contexts[0]);
    tn_close(contexts[1]);
    return steps;
}

/* ---- Attention ------------------------------------------------------------------------------ */

static tn_shape with_size(tn_shape shape, int from_end, int64_t size)
{
    shape.sizes[shape.rank - from_end] = size;
    return shape;
}

static int64_t size_of(tn_node x, int from_end)
{
    return tn_node_shape(x).sizes[tn_node_shape(x).rank - from_end];
}

/* j - i, for the scores' query i and key j. */
static tn_node distances(tn_node scores, tn_type type)
{
    tn_graph *graph = tn_node_graph(scores);
    tn_node queries = tn_range(graph, type, size_of(scores, 2), 0, 1);
    return tn_subtract(tn_range(graph, type, size_of(scores, 1), 0, 1),
                       tn_reshape(queries, TN_SHAPE(-1, 1)));
}

/* The corner of a larger triangle, as GPT-2 keeps it. `flaw` is an element to invert, or -1. */
static tn_node constant_triangle(tn_node scores, int64_t offset, int64_t flaw)
{
    int64_t rows = size_of(scores, 2), columns = size_of(scores, 1), side = rows + columns;
    bool *seen = calloc((size_t)(side * side), sizeof *seen);
    assert_non_null(seen);
    for (int64_t i = 0; i < side * side; i++)
        seen[i] = (i % side <= i / side + offset) != (i == flaw);
    tn_node whole = tn_constant(tn_node_graph(scores), TN_BOOL, TN_SHAPE(side, side), seen);
    free(seen);
    return tn_slice(tn_slice(whole, 0, 0, rows, 1), 1, 0, columns, 1);
}

static tn_node random_condition(spelling *w, tn_node scores)
{
    tn_shape shape = tn_node_shape(scores);
    int64_t offset = PICK(&w->d, 0, 0, size_of(scores, 1) - size_of(scores, 2), -1, 1);
    tn_node d = distances(scores, (tn_type)PICK(&w->d, TN_I32, TN_I64, TN_F32));
    tn_node causal = tn_less_equal(d, tn_scalar(d, (double)offset));
    switch (roll(&w->d, 0, 6)) {
    case 0:
        return causal;
    case 1:
        return tn_and(causal, tn_greater(d, tn_scalar(d, (double)(offset - roll(&w->d, 1, 3)))));
    case 2:
        return tn_less(tn_abs(d), tn_scalar(d, (double)roll(&w->d, 1, 4)));
    case 3:
        return constant_triangle(scores, offset, chance(&w->d, 50) ? -1 : roll(&w->d, 0, 30));
    default:
        for (int axis = 0; axis < shape.rank; axis++)
            shape.sizes[axis] = chance(&w->d, 60) ? shape.sizes[axis] : 1;
        tn_node values = noise(w, shape), seen = tn_less(values, tn_scalar(values, 0.3));
        return chance(&w->d, 50) ? tn_broadcast(tn_and(causal, seen), tn_node_shape(scores)) : seen;
    }
}

static tn_node masked_at_random(spelling *w, tn_node scores, bool overwrites)
{
    tn_node seen = random_condition(w, scores), zero = tn_scalar(scores, 0);
    double lowest = w->type == TN_F64 ? -DBL_MAX : -FLT_MAX;
    tn_node hidden = tn_scalar(scores, chance(&w->d, 50) ? -INFINITY : lowest);
    if (overwrites)
        return chance(&w->d, 50) ? tn_where(seen, scores, hidden)
                                 : tn_where(tn_not(seen), hidden, scores);
    switch (roll(&w->d, 0, 2)) {
    case 0:
        return tn_add(scores, tn_where(seen, zero, hidden));
    case 1:
        return tn_add(tn_where(tn_not(seen), hidden, zero), scores);
    default:
        return tn_subtract(scores,
                           tn_multiply(tn_cast(tn_not(seen), w->type), tn_scalar(zero, -lowest)));
    }
}

/* Keys or values for the queries' batch, some of which are repeated along the heads. */
static tn_node random_memory(spelling *w, tn_shape shape)
{
    if (shape.rank == 2 || chance(&w->d, 40))
        return ask(w, noise(w, shape));
    int64_t heads = shape.sizes[shape.rank - 3], repeats = chance(&w->d, 50) ? 2 : heads;
    tn_node x = ask(w, noise(w, with_size(shape, 3, heads / repeats)));
    if (repeats == heads && chance(&w->d, 50))
        return x;
    tn_shape once = TN_SHAPE(-1, 1, size_of(x, 2), size_of(x, 1));
    if (chance(&w->d, 25)) /* the whole list again, which is no grouping */
        once = TN_SHAPE(1, -1, size_of(x, 2), size_of(x, 1));
    x = tn_reshape(x, once);
    return tn_reshape(
        tn_broadcast(x, with_size(tn_node_shape(x), once.sizes[0] == 1 ? 4 : 3, repeats)), shape);
}

static tn_node with_flat_batch(tn_node x)
{
    return tn_reshape(x, TN_SHAPE(-1, size_of(x, 2), size_of(x, 1)));
}

static tn_node random_scores(spelling *w, tn_shape queries, int64_t keys)
{
    tn_node q = ask(w, noise(w, queries)), k = random_memory(w, with_size(queries, 2, keys));
    tn_shape turned = with_size(with_size(tn_node_shape(k), 1, keys), 2, size_of(k, 1));
    k = chance(&w->d, 50) ? tn_transpose(k, -1, -2)
                          : tn_reshape(tn_transpose(with_flat_batch(k), 1, 2), turned);
    q = chance(&w->d, 40) ? scaled(w, q, 0.5) : q;
    k = chance(&w->d, 40) ? scaled(w, k, -0.75) : k;
    tn_node scores = tn_matmul(q, k);
    if (chance(&w->d, 15))
        scores = tn_multiply(ask(w, noise(w, with_size(queries, 1, 1))), scores);
    scores = chance(&w->d, 50) ? scaled(w, scores, 0.25) : scores;
    if (chance(&w->d, 25))
        scores = tn_add(scores, ask(w, noise(w, TN_SHAPE(size_of(scores, 2), keys))));
    return scores;
}

static tn_node random_attention(spelling *w)
{
    tn_shape shape = {roll(&w->d, 2, 5), {0}};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.sizes[axis] = axis == shape.rank - 3 ? PICK(&w->d, 2, 4)
                                                   : roll(&w->d, 1, axis < shape.rank - 3 ? 2 : 6);
    int64_t keys = chance(&w->d, 50) ? shape.sizes[shape.rank - 2] : roll(&w->d, 1, 7);
    tn_node scores = random_scores(w, shape, keys), v = random_memory(w, with_size(shape, 2, keys));
    int64_t masks = roll(&w->d, 0, 3), overwriting = 0;
    for (int64_t i = 0; i < masks; i++) {
        bool overwrites = chance(&w->d, 50);
        overwriting += overwrites;
        scores = masked_at_random(w, scores, overwrites);
    }
    /* A row that both kinds hide together has a result, but no meaningful gradient. */
    if (overwriting > 0 && overwriting < masks)
        w->asked_count = 0;
    /* Two of the lowest floats would overflow before this factor, and not after it. */
    scores = masks < 2 && chance(&w->d, 30) ? scaled(w, scores, 0.5) : scores;
    bool is_flat = chance(&w->d, 30) && tn_shape_elements(tn_node_shape(v)) / keys ==
                                            tn_shape_elements(shape) / size_of(scores, 2);
    scores = is_flat ? with_flat_batch(scores) : scores;
    tn_node p = tn_softmax(chance(&w->d, 20) ? tn_cast(scores, TN_F64) : scores, -1);
    if (chance(&w->d, 30))
        p = tn_where(tn_is_nan(p), tn_scalar(p, 0), p);
    return tn_matmul(maybe_hidden(w, tn_cast(p, w->type)), is_flat ? with_flat_batch(v) : v);
}

static void random_spellings_reach_attention(void **state)
{
    (void)state;
    for (int seed = 0; seed < RANDOM_CASES; seed++)
        if (check_spelling(random_attention, seed % 2 ? TN_F64 : TN_F32, seed, "attention") != 1)
            fail_msg("variant %d is not recognised", seed);
}

enum {
    LESS_THE_MAXIMUM,
    ZERO_FOR_EMPTY_ROWS,
    GUARD_WITHOUT_MASK,
    WITH_GEMM,
    SOFTMAX_SPELLED_OUT,
    /* These need the probabilities anyway. */
    PROBABILITIES_ARE_READ,
    TWO_PRODUCTS,
    BY_PROBABILITIES,
    BY_SCORES,
    BY_SCALED_QUERIES,
    BY_CAUSAL_MASK,
    /* These are no attention. */
    MILD_FILL,
    ACROSS_QUERIES,
    ROUNDED_PROBABILITIES,
    FIXED_PROBABILITIES,
    SUM_ACROSS_QUERIES,
    SPECIAL_CASES,
};

static tn_node special_attention(spelling *w)
{
    const double hidden = -INFINITY, triangle[] = {0, hidden, hidden, 0, 0, hidden, 0, 0, 0};
    tn_node q = ask(w, noise(w, TN_SHAPE(2, 3, 4))), k = ask(w, noise(w, TN_SHAPE(2, 3, 4)));
    q = tn_multiply(q, tn_scalar(q, 0.5));
    tn_node mask = tn_constant(w->s.graph, TN_F64, TN_SHAPE(3, 3), triangle);
    if (w->variant == ZERO_FOR_EMPTY_ROWS)
        mask = tn_add(mask, tn_slice(tn_slice(mask, 0, 1, 1, 1), 1, 2, 3, -1));
    if (w->variant == GUARD_WITHOUT_MASK)
        mask = tn_fill(w->s.graph, TN_F64, TN_SHAPE(3, 3), 0);
    tn_node scores = tn_add(tn_matmul(q, tn_transpose(k, 1, 2)), mask);
    if (w->variant == WITH_GEMM)
        scores = tn_gemm(q, k, mask, 0.25, 1, TN_GEMM_TRANSPOSE_B);
    bool spells_softmax = w->variant == SOFTMAX_SPELLED_OUT || w->variant == SUM_ACROSS_QUERIES;
    bool shifts = w->variant == LESS_THE_MAXIMUM || spells_softmax;
    tn_node best = tn_reduce(shifts ? scores : mask, TN_METHOD_MAX, TN_SHAPE(-1), true);
    if (shifts)
        scores = tn_subtract(scores, tn_stop_gradient(best));
    if (w->variant == MILD_FILL)
        scores = tn_where(tn_is_finite(mask), scores, tn_scalar(scores, -5));
    int axis = w->variant == ACROSS_QUERIES || w->variant == SUM_ACROSS_QUERIES ? 1 : 2;
    tn_node p = spells_softmax ? tn_exp(scores) : tn_softmax(scores, axis);
    p = spells_softmax ? tn_divide(p, tn_reduce(p, TN_METHOD_SUM, TN_SHAPE(axis), true)) : p;
    if (w->variant == ZERO_FOR_EMPTY_ROWS || w->variant == GUARD_WITHOUT_MASK)
        p = tn_where(tn_equal(best, tn_scalar(p, hidden)), tn_scalar(p, 0), p);
    p = w->variant == ROUNDED_PROBABILITIES ? tn_cast(tn_cast(p, TN_BF16), TN_F64) : p;
    p = w->variant == FIXED_PROBABILITIES ? tn_stop_gradient(p) : p;
    if (w->variant >= BY_PROBABILITIES && w->variant <= BY_CAUSAL_MASK)
        ask(w, (tn_node[]){p, scores, q, mask}[w->variant - BY_PROBABILITIES]);
    /* The scaled queries are both looked through and kept. */
    tn_node y = w->variant == WITH_GEMM ? tn_gemm(maybe_hidden(w, p), q, k, 2, 3, 0)
                                        : tn_matmul(maybe_hidden(w, p), q);
    if (w->variant == TWO_PRODUCTS)
        return tn_add(y, tn_matmul(maybe_hidden(w, p), k));
    return w->variant == PROBABILITIES_ARE_READ ? tn_concat((tn_node[]){y, p}, 2, 2) : y;
}

static void inner_nodes_stay_right_and_lookalikes_stay_as_they_are(void **state)
{
    (void)state;
    for (int variant = 0; variant < SPECIAL_CASES; variant++)
        assert_int_equal(check_spelling(special_attention, TN_F64, variant, "attention"),
                         variant < PROBABILITIES_ARE_READ);
}

/* The variant is a row of: matrices, queries, keys, and the size of each. */
static const int64_t proportions[][4] = {{2, 4, 4, 64}, {1, 128, 4, 64}, {8, 1, 1024, 8}};

static tn_node attention_in_proportion(spelling *w)
{
    const int64_t *sizes = proportions[w->variant];
    tn_node q = ask(w, noise(w, TN_SHAPE(sizes[0], sizes[1], sizes[3])));
    tn_node k = ask(w, noise(w, TN_SHAPE(sizes[0], sizes[2], sizes[3])));
    return tn_matmul(maybe_hidden(w, tn_softmax(tn_matmul(q, tn_transpose(k, 1, 2)), 2)), k);
}

static void gates_and_pooling_keep_their_small_scores(void **state)
{
    (void)state;
    for (int variant = 0; variant < (int)COUNT_OF(proportions); variant++)
        assert_int_equal(check_spelling(attention_in_proportion, TN_F64, variant, "attention"),
                         variant == 0);
}

enum { PRIMITIVE, FROM_RANGES, FROM_CONSTANT, ADDED_LOWEST, TRAINED_FORMS };

/* Of a step that trains causal attention in which four heads share two. */
static uint64_t training_memory(tn_context *context, int form, tn_type autocast)
{
    enum { TOKENS = 512, SIZE = 8 };
    session s = session_open(context);
    tn_graph_set_autocast(s.graph, autocast);
    tn_node x = tn_input(s.graph, "x", TN_F32, TN_SHAPE(2, TOKENS, SIZE)), parts[3], y;
    x = tn_reshape(tn_linear(x, "l1", 8 * SIZE), TN_SHAPE(2, TOKENS, 8, SIZE));
    tn_split(tn_transpose(x, 1, 2), 1, (const int64_t[]){4, 2, 2}, 3, parts);
    if (form == PRIMITIVE) {
        tn_attention_options options = {.size = sizeof options, .flags = TN_ATTENTION_CAUSAL};
        y = tn_attention(parts[0], parts[1], parts[2], NULL, &options);
    } else {
        for (int i = 1; i < 3; i++) {
            tn_node once = tn_reshape(parts[i], TN_SHAPE(2, 2, 1, TOKENS, SIZE));
            parts[i] = tn_reshape(tn_broadcast(once, TN_SHAPE(2, 2, 2, TOKENS, SIZE)),
                                  tn_node_shape(parts[0]));
        }
        tn_node k = tn_divide(tn_transpose(parts[1], 2, 3), tn_sqrt(tn_scalar(x, SIZE)));
        tn_node scores = tn_matmul(parts[0], k), d = distances(scores, TN_I64);
        tn_node seen = form == FROM_CONSTANT ? constant_triangle(scores, 0, -1)
                                             : tn_less_equal(d, tn_scalar(d, 0));
        tn_node unseen = tn_cast(tn_not(seen), TN_F32);
        scores = form == ADDED_LOWEST
                     ? tn_add(scores, tn_multiply(unseen, tn_scalar(unseen, -FLT_MAX)))
                     : tn_where(seen, scores, tn_scalar(scores, -1e9));
        y = tn_matmul(tn_softmax(scores, 3), parts[2]);
    }
    tn_optimizer sgd = tn_sgd(0.1);
    tn_minimize(tn_mean(tn_square(y)), &sgd);
    session_compile(&s);
    tn_plan_info info = {.size = sizeof info};
    assert_ok(tn_plan_get_info(s.plan, &info));
    session_close(&s);
    return info.memory;
}

static void spelled_out_attention_trains_in_the_same_memory(void **state)
{
    for (int form = FROM_RANGES; form < TRAINED_FORMS; form++) {
        assert_int_equal(training_memory(*state, form, TN_F32),
                         training_memory(*state, PRIMITIVE, TN_F32));
        assert_int_equal(training_memory(*state, form, TN_BF16),
                         training_memory(*state, PRIMITIVE, TN_BF16));
    }
}

/* The primitive's simpler form may need an op that what was spelled out does not. */
static void a_device_with_few_ops_still_runs_it_alone(void **state)
{
    (void)state;
    static const char *const devices[] = {"faulty:only=matmul+softmax:hide=all",
                                          "faulty:only=matmul+softmax+map:hide=all"};
    for (size_t has_map = 0; has_map < COUNT_OF(devices); has_map++) {
        tn_context *context = open_or_skip(devices[has_map], TN_OPEN_STRICT);
        session s = session_open(context);
        tn_node x = tn_input(s.graph, "x", TN_F32, TN_SHAPE(2, 2, 2)), scores = tn_matmul(x, x);
        if (has_map)
            scores = tn_where(tn_less(x, tn_scalar(x, 2)), scores, tn_scalar(x, -FLT_MAX));
        tn_output(tn_matmul(tn_softmax(scores, 2), x), "y");
        session_compile(&s);
        set_floats(&s, "x", 0, 0, 0, 0, 1, 1, 1, 1);
        assert_ok(tn_plan_run(s.plan));
        assert_output(&s, "y", 0, 0, 0, 0, 1, 1, 1, 1);
        session_close(&s);
        tn_close(context);
    }
}

/* ---- Norms ---------------------------------------------------------------------------------- */

static tn_node random_mean(spelling *w, tn_node x, tn_shape axes)
{
    tn_node sum = tn_reduce(x, TN_METHOD_SUM, axes, true);
    int64_t count = tn_shape_elements(tn_node_shape(x)) / tn_shape_elements(tn_node_shape(sum));
    if (w->type != TN_F16 && chance(&w->d, 30))
        return scaled(w, sum, 1 / (double)count);
    return tn_reshape(tn_reduce(x, TN_METHOD_MEAN, axes, chance(&w->d, 50)), tn_node_shape(sum));
}

static tn_node random_norm(spelling *w)
{
    const tn_shape choices[] = {TN_SHAPE(2), TN_SHAPE(1, 2), TN_SHAPE(0, 2), TN_SHAPE(1)};
    tn_shape axes = PICK_FROM(&w->d, choices);
    tn_node x = ask(w, noise(w, TN_SHAPE(3, 5, 5))), c = x, again = x;
    tn_node mean = random_mean(w, x, chance(&w->d, 80) ? axes : TN_SHAPE(0));
    if (chance(&w->d, 70)) {
        mean = chance(&w->d, 80) ? mean : tn_stop_gradient(mean);
        c = tn_subtract(x, mean);
        again = chance(&w->d, 50) ? c : tn_subtract(x, mean);
    }
    tn_node square = chance(&w->d, 50) ? tn_pow(c, tn_scalar(c, 2)) : tn_multiply(c, c);
    tn_node variance = random_mean(w, maybe_hidden(w, square), axes);
    if (chance(&w->d, 15))
        ask(w, variance);
    variance = tn_add(variance, tn_scalar(c, 0.125));
    switch (roll(&w->d, 0, 3)) {
    case 0:
        return tn_divide(again, tn_sqrt(variance));
    case 1:
        return tn_multiply(tn_rsqrt(variance), again);
    case 2:
        return tn_multiply(again, tn_pow(variance, tn_scalar(c, -0.5)));
    default:
        return tn_divide(tn_multiply(ask(w, noise(w, TN_SHAPE(5))), again), tn_sqrt(variance));
    }
}

static tn_node random_norm_under_autocast(spelling *w)
{
    tn_graph_set_autocast(w->s.graph, TN_F16);
    return random_norm(w);
}

static void random_spellings_reach_norm(void **state)
{
    (void)state;
    const tn_type types[] = {TN_F64, TN_F32, TN_F16};
    for (int seed = 0; seed < RANDOM_CASES / 2; seed++)
        if (check_spelling(random_norm, types[seed % 3], seed, "norm") != 1 ||
            check_spelling(random_norm_under_autocast, types[seed % 3], seed, "norm") != 1)
            fail_msg("variant %d is not recognised", seed);
}

static tn_status count_concat(void *count, const tn_node_info *node)
{
    *(int *)count += node->kind == TN_NODE_CONCAT;
    return TN_OK;
}

static int count_concats(tn_node y)
{
    int count = 0;
    tn_output(y, "walked");
    assert_ok(tn_graph_walk(tn_node_graph(y), count_concat, &count));
    return count;
}

/* The variant's bits swap the operands; from 8 on the halves are not swapped, so it is no rotation.
 */
static tn_node spelled_rotation(spelling *w)
{
    tn_node x = ask(w, noise(w, TN_SHAPE(2, 3, 6)));
    tn_node halves[] = {maybe_hidden(w, tn_negate(tn_slice(x, 2, w->variant < 8 ? 3 : 0, 3, 1))),
                        tn_slice(x, 2, w->variant < 8 ? 0 : 3, 3, 1)};
    tn_node terms[2], factors[][2] = {{x, ask(w, noise(w, TN_SHAPE(3, 6)))},
                                      {tn_concat(halves, 2, 2), noise(w, TN_SHAPE(2, 1, 6))}};
    if (w->variant == 5)
        ask(w, factors[1][0]);
    for (int i = 0; i < 2; i++)
        terms[i] = tn_multiply(factors[i][w->variant >> i & 1], factors[i][~w->variant >> i & 1]);
    tn_node y = tn_add(terms[w->variant >> 2 & 1], terms[~w->variant >> 2 & 1]);
    assert_int_equal(count_concats(y), w->is_hidden || w->variant >= 8);
    return y;
}

static void a_rotation_loses_its_concat(void **state)
{
    (void)state;
    for (int variant = 0; variant < 9; variant++)
        check_spelling(spelled_rotation, variant % 2 ? TN_F64 : TN_F32, variant, "norm");
}

/* The gradient of a norm or of attention, to be differentiated again. */
static tn_node first_derivative(spelling *w)
{
    tn_node y = w->variant % 2 ? random_norm(w) : special_attention(w), gradient;
    tn_gradients(tn_square(tn_multiply(y, noise(w, tn_node_shape(y)))), w->asked, 1, &gradient);
    w->asked_count = 1;
    return gradient;
}

static void second_derivatives_stay_right(void **state)
{
    (void)state;
    assert_int_equal(check_spelling(first_derivative, TN_F64, 0, "attention"), 1);
    for (int seed = 1; seed < 20; seed += 2)
        assert_int_equal(check_spelling(first_derivative, TN_F64, seed, "norm"), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_spellings_reach_attention),
        cmocka_unit_test(inner_nodes_stay_right_and_lookalikes_stay_as_they_are),
        cmocka_unit_test(gates_and_pooling_keep_their_small_scores),
        cmocka_unit_test(spelled_out_attention_trains_in_the_same_memory),
        cmocka_unit_test(a_device_with_few_ops_still_runs_it_alone),
        cmocka_unit_test(random_spellings_reach_norm),
        cmocka_unit_test(a_rotation_loses_its_concat),
        cmocka_unit_test(second_derivatives_stay_right),
    };
    return cmocka_run_group_tests(tests, open_cpu, close_context);
}
