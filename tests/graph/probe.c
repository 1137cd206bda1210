/* Checks many results of one graph in one plan: see probe.h. */
#include "graph/probe.h"

#include <stdio.h>

enum { MOST = 1024, DIRECTIONS = 2 };

/* An input or an output of the plan. */
typedef struct port {
    char name[16];
    tn_node node;
    size_t count;
    double *values;    /* of an input, or expected of an output; NULL for no expectation */
    double *direction; /* in which finite differences move an input */
    place where;
    bool exact;
    /* A loss's gradients are the next `gradient_count` outputs, each by its `input`. */
    size_t gradient_count;
    const struct port *input;
} port;

struct probe_state {
    tn_type rounding; /* the inputs are exact in this type */
    uint64_t random;
    port inputs[MOST], outputs[MOST];
    size_t input_count, output_count;
    void *blocks[16 * MOST];
    size_t block_count;
    tn_parameters *set;
    tn_plan *plan;
};

static double uniform(probe *p, double low, double high)
{
    p->state->random = p->state->random * 6364136223846793005U + 1442695040888963407U;
    return low + (high - low) * (double)(p->state->random >> 11) * 0x1p-53;
}

double *zeros(probe *p, tn_shape shape)
{
    assert_true(p->state->block_count < COUNT_OF(p->state->blocks));
    double *block = calloc((size_t)tn_shape_elements(shape) + 1, sizeof *block);
    p->state->blocks[p->state->block_count++] = block;
    return block;
}

static port *add_port(port *ports, size_t *count, const char *prefix)
{
    assert_true(*count < MOST);
    snprintf(ports[*count].name, sizeof ports->name, "%s%zu", prefix, *count);
    return &ports[(*count)++];
}

tn_node given_values(probe *p, tn_type type, tn_shape shape, const double *values, size_t count)
{
    assert_int_equal(count, tn_shape_elements(shape));
    port *input = add_port(p->state->inputs, &p->state->input_count, "");
    input->node = tn_input(p->graph, input->name, type, shape);
    input->count = count;
    input->values = zeros(p, shape);
    input->direction = zeros(p, shape);
    tn_type rounding = type == p->type ? p->state->rounding : type;
    double *rounded = zeros(p, shape);
    tn_convert(rounded, rounding, values, TN_F64, count);
    tn_convert(input->values, TN_F64, rounded, rounding, count);
    return input->node;
}

tn_node drawn(probe *p, tn_shape shape, double low, double high)
{
    size_t count = (size_t)tn_shape_elements(shape);
    double *values = zeros(p, shape);
    for (size_t i = 0; i < count; i++)
        values[i] = uniform(p, low, high);
    return given_values(p, p->type, shape, values, count);
}

static const port *input_of(const probe *p, tn_node node)
{
    assert_ok(tn_graph_status(p->graph));
    return &p->state->inputs[strtoul(tn_node_label(node), NULL, 10)];
}

tn_node input_at(const probe *p, size_t index)
{
    return index < p->state->input_count ? p->state->inputs[index].node : NULL;
}

const double *values_of(const probe *p, tn_node input)
{
    return input_of(p, input)->values;
}

static port *add_output(place where, probe *p, tn_node node)
{
    check_status(tn_graph_status(p->graph), TN_OK, NULL, where.file, where.line);
    port *output = add_port(p->state->outputs, &p->state->output_count, "y");
    output->node = node;
    output->count = (size_t)tn_shape_elements(tn_node_shape(node));
    output->where = where;
    tn_output(node, output->name);
    return output;
}

void expect_at(place where, probe *p, tn_node node, tn_shape shape, bool exact,
               const double *values, size_t count)
{
    port *output = add_output(where, p, node);
    if (!tn_shape_equal(tn_node_shape(node), shape) || count != output->count) {
        print_error("%s is %s, not %s with %zu values\n", where.what,
                    tn_shape_format(tn_node_shape(node)).text, tn_shape_format(shape).text, count);
        fail_at(where.file, where.line);
    }
    output->exact = exact || !tn_type_is_float(tn_node_type(node));
    output->values = zeros(p, shape);
    for (size_t i = 0; i < count; i++)
        output->values[i] = values[i];
}

void check_gradient_at(place where, probe *p, tn_node y, const tn_node *inputs, size_t count)
{
    tn_node weights = drawn(p, tn_node_shape(y), 0.5, 1.5), gradients[8];
    tn_node loss = tn_sum(tn_multiply(y, tn_cast(weights, tn_node_type(y))));
    assert_true(count <= COUNT_OF(gradients));
    tn_gradients(loss, inputs, count, gradients);
    /* Only finite differences read the loss, and elsewhere it would be a kernel to compile. */
    if (p->state->rounding == TN_F64)
        add_output(where, p, loss)->gradient_count = count;
    for (size_t i = 0; i < count; i++)
        add_output(where, p, gradients[i])->input = input_of(p, inputs[i]);
}

/* Runs the plan with each input moved by `distance` along its direction. */
static void run_moved(probe *p, double distance)
{
    for (size_t i = 0; i < p->state->input_count; i++) {
        const port *input = &p->state->inputs[i];
        tn_type type = tn_node_type(input->node);
        size_t size = tn_type_size(type);
        char *bytes = (char *)zeros(p, tn_node_shape(input->node));
        for (size_t k = 0; k < input->count; k++) {
            double value = input->values[k], move = distance * input->direction[k];
            value = move != 0 ? value + move : value;
            tn_convert(bytes + k * size, type, &value, TN_F64, 1);
        }
        assert_ok(tn_plan_set(p->state->plan, input->name, bytes, input->count * size));
    }
    assert_ok(tn_plan_run(p->state->plan));
}

static double *read_output(probe *p, const port *output)
{
    tn_type type = tn_node_type(output->node);
    double *raw = zeros(p, tn_node_shape(output->node));
    double *values = zeros(p, tn_node_shape(output->node));
    assert_ok(tn_plan_get(p->state->plan, output->name, raw, output->count * tn_type_size(type)));
    tn_convert(values, TN_F64, raw, type, output->count);
    return values;
}

double accuracy_of(tn_type type)
{
    return type == TN_F64 ? 1e-10 : type == TN_F32 ? 1e-5 : type == TN_F16 ? 2e-3 : 1.6e-2;
}

/* Counts a failure if a special value differs, or the others do by too much of their norm. */
static int compare(const probe *p, const port *output, const double *actual, const double *expected)
{
    double error = 0, norm = 0;
    bool wrong = false;
    for (size_t i = 0; i < output->count; i++) {
        double a = actual[i], e = expected[i];
        if (isnan(e)) {
            wrong |= !isnan(a);
        } else if (output->exact || isinf(e)) {
            wrong |= a != e || !signbit(a) != !signbit(e);
        } else {
            error += (a - e) * (a - e);
            norm += e * e;
        }
    }
    if (!wrong && sqrt(error) <= accuracy_of(p->type) * sqrt(norm))
        return 0;
    print_error("%s:%d: %s%s in %s, error %g\n", output->where.file, output->where.line,
                output->input ? "a gradient of " : "", output->where.what, tn_type_name(p->type),
                sqrt(error / norm));
    for (size_t i = 0; i < output->count && i < 12; i++)
        print_error("    %.10g, expected %.10g\n", actual[i], expected[i]);
    return 1;
}

/* Chooses a direction for every input that a gradient is by. */
static void choose_directions(probe *p)
{
    for (size_t i = 0; i < p->state->output_count; i++) {
        const port *input = p->state->outputs[i].input;
        for (size_t k = 0; input && k < input->count; k++)
            input->direction[k] = uniform(p, -1, 1);
    }
}

/* Along a random direction, a loss must change as its gradients say. */
static int compare_differences(probe *p)
{
    const double distance = 1e-6;
    const port *outputs = p->state->outputs;
    size_t count = p->state->output_count;
    double *differences = zeros(p, TN_SHAPE((int64_t)count));
    choose_directions(p);
    for (int side = -1; side <= 1; side += 2) {
        run_moved(p, side * distance);
        for (size_t i = 0; i < count; i++)
            if (outputs[i].gradient_count)
                differences[i] += side * *read_output(p, &outputs[i]) / (2 * distance);
    }
    run_moved(p, 0);
    int failures = 0;
    for (size_t i = 0; i < count; i++) {
        double predicted = 0, size = 0;
        for (size_t g = i + 1; g <= i + outputs[i].gradient_count; g++) {
            const double *gradient = read_output(p, &outputs[g]);
            for (size_t k = 0; k < outputs[g].count; k++) {
                predicted += gradient[k] * outputs[g].input->direction[k];
                size += fabs(gradient[k]);
            }
        }
        if (fabs(predicted - differences[i]) <= 1e-7 * (size + 1))
            continue;
        print_error("%s:%d: %s changes by %.10g, and by its gradients %.10g\n",
                    outputs[i].where.file, outputs[i].where.line, outputs[i].where.what,
                    differences[i], predicted);
        failures++;
    }
    return failures;
}

static probe start(probe_fn *build, tn_context *context, tn_type type, tn_type rounding)
{
    probe p = {.type = type, .state = calloc(1, sizeof *p.state)};
    if (!p.state)
        fail_at(__FILE__, __LINE__);
    p.state->rounding = rounding;
    p.state->set = tn_parameters_new(context);
    p.graph = tn_graph_new(p.state->set);
    build(&p);
    assert_ok(tn_compile(p.graph, NULL, &p.state->plan));
    run_moved(&p, 0);
    return p;
}

static void finish(probe *p)
{
    tn_plan_free(p->state->plan);
    tn_graph_free(p->graph);
    tn_parameters_free(p->state->set);
    for (size_t i = 0; i < p->state->block_count; i++)
        free(p->state->blocks[i]);
    free(p->state);
}

static int compare_with_reference(probe *p, probe_fn *build, tn_context *reference)
{
    probe twin = start(build, reference, TN_F64, p->type);
    int failures = 0;
    assert_int_equal(twin.state->output_count, p->state->output_count);
    for (size_t i = 0; i < p->state->output_count; i++) {
        const port *output = &p->state->outputs[i];
        if (output->input)
            failures += compare(p, output, read_output(p, output),
                                read_output(&twin, &twin.state->outputs[i]));
    }
    finish(&twin);
    return failures;
}

void probe_use(probe_fn *build, tn_context *context, tn_type type, probe_fn *use)
{
    probe p = start(build, context, type, type);
    use(&p);
    finish(&p);
}

void probe_run(probe_fn *build, tn_context *context, tn_context *reference, tn_type type)
{
    probe p = start(build, context, type, type);
    int failures = 0;
    bool has_gradients = false;
    for (size_t i = 0; i < p.state->output_count; i++) {
        const port *output = &p.state->outputs[i];
        if (output->values)
            failures += compare(&p, output, read_output(&p, output), output->values);
        has_gradients |= output->input != NULL;
    }
    for (int i = 0; has_gradients && type == TN_F64 && i < DIRECTIONS; i++)
        failures += compare_differences(&p);
    if (has_gradients && type != TN_F64)
        failures += compare_with_reference(&p, build, reference);
    finish(&p);
    assert_int_equal(failures, 0);
}

tn_shape coordinates_of(tn_shape shape, int64_t position)
{
    tn_shape coordinates = shape;
    for (int64_t axis = shape.rank; axis-- > 0; position /= shape.sizes[axis])
        coordinates.sizes[axis] = position % shape.sizes[axis];
    return coordinates;
}

int64_t position_of(tn_shape shape, tn_shape coordinates)
{
    int64_t position = 0;
    for (int axis = 0; axis < shape.rank; axis++)
        position = position * shape.sizes[axis] + coordinates.sizes[axis];
    return position;
}
