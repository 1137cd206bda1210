/* Each optimiser against its published formula, written out plainly in f64. */
#include "graph/session.h"

#include <stdio.h>

enum { SIZE = 5, STEPS = 14 };

/* One element of a weight with everything that any optimiser keeps for it. */
typedef struct element {
    double weight, slow, mean, squares, moves, largest;
} element;

static double radam_direction(const tn_optimizer *o, const element *e, int t)
{
    double beta = o->smoothing, mean = e->mean / (1 - pow(o->momentum, t));
    double limit = 2 / (1 - beta) - 1, rho = limit - 2 * t * pow(beta, t) / (1 - pow(beta, t));
    if (rho <= 5)
        return mean;
    double rectifier = sqrt((rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho));
    return mean * rectifier * sqrt(1 - pow(beta, t)) / (sqrt(e->squares) + o->epsilon);
}

static double direction_of(const tn_optimizer *o, element *e, double g, int t)
{
    double beta = o->smoothing;
    e->squares =
        o->algorithm == TN_ADAGRAD ? e->squares + g * g : beta * e->squares + (1 - beta) * g * g;
    switch (o->algorithm) {
    case TN_SGD:
    case TN_SPARSE_SGD:
        e->mean = t == 1 ? g : o->momentum * e->mean + (1 - o->dampening) * g;
        return o->flags & TN_OPTIMIZER_NESTEROV ? g + o->momentum * e->mean : e->mean;
    case TN_ADAGRAD:
    case TN_RMSPROP:
        return e->mean = o->momentum * e->mean + g / (sqrt(e->squares) + o->epsilon);
    case TN_ADADELTA:
        g *= sqrt(e->moves + o->epsilon) / sqrt(e->squares + o->epsilon);
        e->moves = beta * e->moves + (1 - beta) * g * g;
        return g;
    default:
        e->mean = o->momentum * e->mean + (1 - o->momentum) * g;
        if (o->algorithm != TN_ADAM)
            return radam_direction(o, e, t);
        if (o->flags & TN_OPTIMIZER_NO_BIAS_CORRECTION)
            return e->mean / (sqrt(e->squares) + o->epsilon);
        e->largest = o->flags & TN_OPTIMIZER_AMSGRAD ? fmax(e->largest, e->squares) : e->squares;
        return e->mean / (1 - pow(o->momentum, t)) /
               (sqrt(e->largest / (1 - pow(beta, t))) + o->epsilon);
    }
}

/* Step t, counted from 1. */
static void step_by_hand(const tn_optimizer *o, element *elements, const double *gradient, int t)
{
    double norm = 0;
    for (int i = 0; i < SIZE; i++)
        norm = hypot(norm, gradient[i]);
    double clip = o->max_gradient_norm ? fmin(1, o->max_gradient_norm / (norm + 1e-6)) : 1;
    clip = o->flags & TN_OPTIMIZER_MAXIMIZE ? -clip : clip;
    for (int i = 0; i < SIZE; i++) {
        element *e = &elements[i];
        double direction = direction_of(o, e, clip * gradient[i] + o->l2 * e->weight, t);
        e->weight = e->weight * (1 - o->rate * o->weight_decay) - o->rate * direction;
        if (o->clamp_low != o->clamp_high)
            e->weight = fmin(fmax(e->weight, o->clamp_low), o->clamp_high);
        if (o->algorithm == TN_RANGER && t % o->lookahead_steps == 0)
            e->weight = e->slow += o->lookahead_share * (e->weight - e->slow);
    }
}

static size_t list_optimizers(tn_optimizer *list)
{
    size_t count = 0;
    for (tn_algorithm algorithm = TN_SGD; algorithm <= TN_RANGER; algorithm++)
        list[count++] = tn_optimizer_defaults(algorithm, algorithm == TN_ADADELTA ? 8 : 0.125);
    list[count++] = tn_momentum(0.125);
    list[count++] = tn_adamw(0.125);
    list[count] = tn_momentum(0.125);
    list[count++].flags = TN_OPTIMIZER_NESTEROV;
    list[count] = tn_optimizer_defaults(TN_RMSPROP, 0.125);
    list[count++].momentum = 0.5;
    list[count] = tn_adam(0.125);
    list[count++].flags = TN_OPTIMIZER_NO_BIAS_CORRECTION;
    list[count] = tn_optimizer_defaults(TN_RADAM, 0.125);
    list[count++].smoothing = 0.9;
    list[count] = tn_adam(0.125);
    list[count].smoothing = 0.5;
    list[count++].flags =
        TN_OPTIMIZER_AMSGRAD | TN_OPTIMIZER_VARYING_MOMENTUM | TN_OPTIMIZER_STEPS_PER_WEIGHT;
    list[count] = tn_momentum(0.125);
    list[count].dampening = list[count].l2 = 0.25;
    list[count++].flags = TN_OPTIMIZER_MAXIMIZE | TN_OPTIMIZER_VARYING_MOMENTUM;
    for (int fixed = 0; fixed < 2; fixed++) {
        tn_optimizer *all = &list[count++];
        *all = tn_adam(0.125);
        all->flags = fixed ? TN_OPTIMIZER_FIXED_SETTINGS : 0;
        all->epsilon = 0.01;
        all->l2 = 0.25;
        all->weight_decay = 0.5;
        all->clamp_low = -0.25;
        all->clamp_high = 0.75;
        all->max_gradient_norm = 1.5;
    }
    return count;
}

enum { MOST_OPTIMIZERS = 18 };

static const char *const names[MOST_OPTIMIZERS] = {"a", "b", "c", "d", "e", "f", "g", "h", "i",
                                                   "j", "k", "l", "m", "n", "o", "p", "q", "r"};

static void set_converted(session *s, const char *name, tn_type type, const double *values)
{
    double converted[SIZE];
    tn_convert(converted, type, values, TN_F64, SIZE);
    assert_ok(tn_plan_set(s->plan, name, converted, SIZE * tn_type_size(type)));
}

static void vary_momentum(session *s, tn_optimizer *o, int t)
{
    if (!(o->flags & TN_OPTIMIZER_VARYING_MOMENTUM))
        return;
    char name[16];
    float momentum = 0.5F + (float)t / 32;
    snprintf(name, sizeof name, "%s.momentum", o->name);
    assert_ok(tn_parameters_write(s->set, name, &momentum, sizeof momentum));
    o->momentum = momentum;
}

/* All optimisers run in one plan, each on a weight of its own and all from one gradient. */
static void check_formulas(tn_context *context, tn_type type, double tolerance)
{
    session s = session_open(context);
    tn_optimizer optimizers[MOST_OPTIMIZERS];
    element elements[MOST_OPTIMIZERS][SIZE];
    size_t count = list_optimizers(optimizers);
    tn_node gradient = tn_input(s.graph, "gradient", type, TN_SHAPE(SIZE));
    for (size_t o = 0; o < count; o++) {
        tn_node weight = tn_weight(s.graph, names[o], type, TN_SHAPE(SIZE), TN_UNIFORM, 0.5, 0);
        optimizers[o].name = names[o];
        tn_apply_gradients(&weight, &gradient, 1, &optimizers[o]);
        for (int i = 0; i < SIZE; i++)
            elements[o][i] = (element){.weight = 0.5, .slow = 0.5};
    }
    session_compile(&s);
    for (int t = 1; t <= STEPS; t++) {
        double values[SIZE], raw[SIZE], actual[SIZE];
        for (int i = 0; i < SIZE; i++)
            values[i] = round(64 * (sin(t * (i + 1.0)) + 0.25 * (i - 2))) / 64;
        set_converted(&s, "gradient", type, values);
        for (size_t o = 0; o < count; o++)
            vary_momentum(&s, &optimizers[o], t);
        assert_ok(tn_plan_run(s.plan));
        for (size_t o = 0; o < count; o++) {
            step_by_hand(&optimizers[o], elements[o], values, t);
            assert_ok(tn_parameters_read(s.set, names[o], raw, SIZE * tn_type_size(type)));
            tn_convert(actual, TN_F64, raw, type, SIZE);
            for (int i = 0; i < SIZE; i++)
                assert_near(actual[i], elements[o][i].weight, tolerance * (1 + fabs(actual[i])));
        }
    }
    session_close(&s);
}

static void formulas_hold_on_the_cpu(void **state)
{
    check_formulas(*state, TN_F64, 1e-7); /* settings and the clip's factor are f32 */
    check_formulas(*state, TN_F32, 2e-6);
    check_formulas(*state, TN_F16, 4e-3);
}

static void check_formulas_on(const char *device)
{
    tn_context *context = open_or_skip(device, TN_OPEN_STRICT);
    check_formulas(context, TN_F32, 2e-6);
    tn_close(context);
}

static void formulas_hold_on_vulkan(void **state)
{
    (void)state;
    check_formulas_on("vulkan");
}

static void formulas_hold_on_opencl(void **state)
{
    (void)state;
    check_formulas_on("opencl");
}

/* An argument picks the tests by a pattern. */
int main(int count, char **arguments)
{
    if (count > 1)
        cmocka_set_test_filter(arguments[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(formulas_hold_on_the_cpu),
        cmocka_unit_test(formulas_hold_on_vulkan),
        cmocka_unit_test(formulas_hold_on_opencl),
    };
    return cmocka_run_group_tests(tests, open_cpu, close_context);
}
