/* Checks the first step of the very plan that is then timed, against an independent computation. */
#include "bench.h"

#include <math.h>
#include <string.h>
#include <tenon/train.h>

enum { SAMPLED_ROWS = 8, CHUNK = 4096 };

/* The sums behind norm(actual - expected) / norm(expected). */
typedef struct distance {
    double difference, expected;
} distance;

static void measure(distance *sums, double actual, double expected)
{
    sums->difference += (actual - expected) * (actual - expected);
    sums->expected += expected * expected;
}

/* Keeps the larger error. NaN counts as the largest. */
static void keep_worst(double *error, distance sums)
{
    double relative = sums.difference == 0 ? 0 : sqrt(sums.difference / sums.expected);
    if (isnan(relative) || relative > *error)
        *error = relative;
}

tn_status judge_errors(const trial *run, tn_precision precision)
{
    bool half = precision == TN_PRECISION_HALF || run->workload->traits & WORKLOAD_F16;
    double bound = half ? 2e-3 : 1e-5;
    /* Rounding flips a share of the ReLUs and max-pools that is about as large as the error of the
     * values, and a gradient then differs by the square root of that share. */
    double update_bound = half ? 0.15 : 0.02;
    if (!(run->error <= bound))
        return tn_fail(TN_LAUNCH_FAILED, "wrong result: off by %.2g from %s, and the bound is %g",
                       run->error, run->checked_against, bound);
    if (!(run->update_error <= update_bound))
        return tn_fail(TN_LAUNCH_FAILED, "wrong update: off by %.2g from %s, and the bound is %g",
                       run->update_error, run->checked_against, update_bound);
    return TN_OK;
}

/* ---- Tensors on the host -------------------------------------------------------------------- */

typedef struct array {
    tn_type type;
    size_t count;
    void *data;
} array;

static array new_array(tn_type type, tn_shape shape)
{
    size_t count = tn_shape_elements(shape);
    return (array){type, count, allocated(calloc(count + 1, tn_type_size(type)))};
}

static array input_array(const trial *run, size_t index)
{
    const trial_input *input = &run->inputs[index];
    return (array){input->port.type, tn_shape_elements(input->port.shape), input->data};
}

/* The caller frees the data that these two read, also after a failure. */
static tn_status read_output(const trial *run, size_t index, array *values)
{
    tn_port_info port = {.size = sizeof port};
    TN_TRY(tn_plan_output(run->plan, index, &port));
    *values = new_array(port.type, port.shape);
    return tn_plan_get(run->plan, port.name, values->data, port.bytes);
}

static tn_status read_parameter(const trial *run, const char *name, array *values)
{
    tn_parameter_info info = {.size = sizeof info};
    TN_TRY(tn_parameters_find(run->set, name, &info));
    *values = new_array(info.type, info.shape);
    return tn_parameters_read(run->set, name, values->data, info.bytes);
}

static void widen(double *target, array source, size_t first, size_t count)
{
    const char *start = (const char *)source.data + first * tn_type_size(source.type);
    if (source.type != TN_F32) {
        tn_convert(target, TN_F64, start, source.type, count);
        return;
    }
    for (size_t i = 0; i < count; i++)
        target[i] = ((const float *)start)[i];
}

static double *new_vector(size_t count)
{
    return allocated(calloc(count, sizeof(double)));
}

/* Multiplies `count` vectors, laid end to end, by a matrix with rows of `columns` values or by its
 * transpose. The caller frees the products. */
static double *multiply(array matrix, size_t columns, bool transposed, const double *vectors,
                        size_t count)
{
    size_t rows = matrix.count / columns;
    double *row = new_vector(columns),
           *products = new_vector(count * (transposed ? columns : rows));
    for (size_t i = 0; i < rows; i++) {
        widen(row, matrix, i * columns, columns);
        for (size_t v = 0; v < count; v++) {
            double sum = 0;
            for (size_t j = 0; transposed && j < columns; j++)
                products[v * columns + j] += row[j] * vectors[v * rows + i];
            for (size_t j = 0; !transposed && j < columns; j++)
                sum += row[j] * vectors[v * columns + j];
            if (!transposed)
                products[v * rows + i] = sum;
        }
    }
    free(row);
    return products;
}

/* Spread from the first row to the last. */
static size_t sampled_row(const trial *run, size_t sample)
{
    return sample * (run->shape.batch - 1) / (SAMPLED_ROWS - 1);
}

static tn_status start_for_host_check(trial *run)
{
    run->checked_against = "f64";
    TN_TRY(trial_load(run, NULL));
    return trial_start(run);
}

/* ---- In f64 on the host --------------------------------------------------------------------- */

/* Freivalds's check: C r against A (B r) for a random r, which every element of C enters. */
tn_status check_gemm(trial *run)
{
    TN_TRY(start_for_host_check(run));
    array c = {0};
    tn_status status = read_output(run, 0, &c);
    if (status == TN_OK) {
        size_t rows = run->shape.batch, side = run->shape.width;
        bool turn_a = run->shape.transpose & TRANSPOSE_A;
        double *r = new_vector(side);
        fill_random(r, TN_F64, side, MAX_TRIAL_INPUTS, 0, -1, 1);
        double *br = multiply(input_array(run, 1), side, run->shape.transpose & TRANSPOSE_B, r, 1);
        double *expected = multiply(input_array(run, 0), turn_a ? rows : side, turn_a, br, 1);
        double *actual = multiply(c, side, false, r, 1);
        distance sums = {0};
        for (size_t i = 0; i < rows; i++)
            measure(&sums, actual[i], expected[i]);
        keep_worst(&run->error, sums);
        free(actual);
        free(expected);
        free(br);
        free(r);
    }
    free(c.data);
    return status;
}

static void compare_swiglu_rows(trial *run, array y, array gate, array up, array down)
{
    size_t hidden = run->shape.width, features = gate.count / hidden;
    double *rows = new_vector(SAMPLED_ROWS * features);
    for (size_t i = 0; i < SAMPLED_ROWS; i++)
        widen(rows + i * features, input_array(run, 0), sampled_row(run, i) * features, features);
    double *gated = multiply(gate, features, false, rows, SAMPLED_ROWS);
    double *raised = multiply(up, features, false, rows, SAMPLED_ROWS);
    for (size_t i = 0; i < SAMPLED_ROWS * hidden; i++)
        raised[i] *= gated[i] / (1 + exp(-gated[i]));
    double *expected = multiply(down, hidden, false, raised, SAMPLED_ROWS);

    distance sums = {0};
    for (size_t i = 0; i < SAMPLED_ROWS; i++)
        widen(rows + i * features, y, sampled_row(run, i) * features, features);
    for (size_t i = 0; i < SAMPLED_ROWS * features; i++)
        measure(&sums, rows[i], expected[i]);
    keep_worst(&run->error, sums);
    free(expected);
    free(raised);
    free(gated);
    free(rows);
}

tn_status check_swiglu(trial *run)
{
    static const char *const names[] = {"block.gate.weight", "block.up.weight",
                                        "block.down.weight"};
    TN_TRY(start_for_host_check(run));
    array y = {0}, weights[COUNT_OF(names)] = {0};
    tn_status status = read_output(run, 0, &y);
    for (size_t i = 0; i < COUNT_OF(names) && status == TN_OK; i++)
        status = read_parameter(run, names[i], &weights[i]);
    if (status == TN_OK)
        compare_swiglu_rows(run, y, weights[0], weights[1], weights[2]);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        free(weights[i].data);
    free(y.data);
    return status;
}

/* The gradient is checked on sampled rows. Every row's gradient also tells the sum of its
 * exponentials, and so its loss; the mean of those must be the loss. */
static void compare_xent(trial *run, float loss, const float *gradient)
{
    size_t rows = run->shape.batch, classes = run->shape.width;
    const float *logits = run->inputs[0].data;
    const int32_t *labels = run->inputs[1].data;
    distance sums = {0};
    for (size_t i = 0; i < SAMPLED_ROWS; i++) {
        size_t row = sampled_row(run, i), first = row * classes;
        double total = 0;
        for (size_t j = 0; j < classes; j++)
            total += exp((double)logits[first + j]);
        for (size_t j = 0; j < classes; j++) {
            /* Without the label's 1, which would hide the errors of all the small terms. */
            double p = exp((double)logits[first + j]) / total,
                   actual = gradient[first + j] * (double)rows;
            if (j != (size_t)labels[row])
                measure(&sums, actual, p);
            else
                keep_worst(&run->error, (distance){pow(actual - (p - 1), 2), 1});
        }
    }
    keep_worst(&run->error, sums);

    double total_loss = 0;
    for (size_t row = 0; row < rows && classes > 1; row++) {
        size_t label = row * classes + labels[row];
        size_t other = row * classes + (labels[row] + 1) % classes;
        total_loss += (double)logits[other] - log(gradient[other] * (double)rows) - logits[label];
    }
    sums = (distance){0};
    measure(&sums, loss, total_loss / (double)rows);
    keep_worst(&run->error, sums);
}

tn_status check_xent(trial *run)
{
    TN_TRY(start_for_host_check(run));
    float loss;
    TN_TRY(tn_plan_get(run->plan, "loss", &loss, sizeof loss));
    array gradient = {0};
    tn_status status = read_output(run, 1, &gradient);
    if (status == TN_OK)
        compare_xent(run, loss, gradient.data);
    free(gradient.data);
    return status;
}

/* A weight that started at 0, after a step with each of these gradients. */
static double after_adam(const double *gradients, int steps)
{
    tn_optimizer adam = tn_adam(1e-3);
    double weight = 0, mean = 0, square = 0;
    for (int step = 1; step <= steps; step++) {
        double gradient = gradients[step - 1];
        mean += (1 - adam.momentum) * (gradient - mean);
        square += (1 - adam.smoothing) * (gradient * gradient - square);
        double scale = sqrt(square / (1 - pow(adam.smoothing, step))) + adam.epsilon;
        weight -= adam.rate * mean / (1 - pow(adam.momentum, step)) / scale;
    }
    return weight;
}

/* Two steps with different gradients, as the first depends on nothing but a gradient's sign. */
tn_status check_adam(trial *run)
{
    TN_TRY(start_for_host_check(run));
    array second = input_array(run, 0), weights = {0};
    const trial_input *input = &run->inputs[0];
    fill_random(second.data, TN_F32, second.count, 1, 0, input->low, input->high);
    TN_TRY(tn_plan_set(run->plan, input->name, second.data, input->port.bytes));
    TN_TRY(tn_plan_run(run->plan));

    tn_status status = read_parameter(run, "weight", &weights);
    distance sums = {0};
    size_t stride = weights.count / CHUNK | 1;
    for (size_t left = weights.count; status == TN_OK && left > 0;) {
        size_t i = left - 1;
        double gradients[2] = {0, ((const float *)second.data)[i]};
        fill_random(gradients, TN_F64, 1, 0, i, input->low, input->high);
        measure(&sums, ((const float *)weights.data)[i], after_adam(gradients, 2));
        left -= left < stride ? left : stride;
    }
    keep_worst(&run->error, sums);
    free(weights.data);
    return status;
}

tn_status check_transfer(trial *run)
{
    size_t count = run->shape.width, bytes = count * sizeof(float);
    run->checked_against = "what was sent";
    float *sent = allocated(malloc(bytes));
    fill_random(sent, TN_F32, count, 0, 0, -1, 1);
    tn_status status = tn_tensor_write(run->tensor, 0, sent, bytes);
    if (status == TN_OK)
        status = tn_tensor_read(run->tensor, 0, run->host_memory, bytes);
    run->error = memcmp(sent, run->host_memory, bytes) != 0;
    free(sent);
    return status == TN_OK ? trial_start(run) : status;
}

/* ---- On another device ---------------------------------------------------------------------- */

/* Compares the changes from `before`, weighted by `importance`. Both may be without data. */
static distance compare_arrays(array actual, array expected, array before, array importance)
{
    distance sums = {0};
    double values[CHUNK], wanted[CHUNK], origins[CHUNK], weights[CHUNK];
    for (size_t first = 0; first < actual.count; first += CHUNK) {
        size_t count = actual.count - first < CHUNK ? actual.count - first : CHUNK;
        widen(values, actual, first, count);
        widen(wanted, expected, first, count);
        if (before.data)
            widen(origins, before, first, count);
        if (importance.data)
            widen(weights, importance, first, count);
        for (size_t i = 0; i < count; i++) {
            double origin = before.data ? origins[i] : 0, weight = importance.data ? weights[i] : 1;
            measure(&sums, weight * (values[i] - origin), weight * (wanted[i] - origin));
        }
    }
    return sums;
}

static tn_status compare_output(trial *run, const trial *twin, size_t index)
{
    array actual = {0}, expected = {0};
    tn_status status = read_output(run, index, &actual);
    if (status == TN_OK)
        status = read_output(twin, index, &expected);
    if (status == TN_OK)
        keep_worst(&run->error, compare_arrays(actual, expected, (array){0}, (array){0}));
    free(expected.data);
    free(actual.data);
    return status;
}

/* Adam's first step is the rate times the gradient's sign, which rounding decides where the
 * gradient is tiny. So each weight counts by its first moment, if it has one. */
static tn_status compare_change(trial *run, const trial *twin, const char *name, array before)
{
    array actual = {0}, expected = {0}, moment = {0};
    char *moment_name = format_text("optimizer.%s.exp_avg", name);
    tn_status status = read_parameter(twin, moment_name, &moment);
    if (status == TN_OK || status == TN_NOT_FOUND)
        status = read_parameter(run, name, &actual);
    if (status == TN_OK)
        status = read_parameter(twin, name, &expected);
    if (status == TN_OK)
        keep_worst(run->workload->traits & WORKLOAD_TRAINS ? &run->update_error : &run->error,
                   compare_arrays(actual, expected, before, moment));
    free(expected.data);
    free(actual.data);
    free(moment.data);
    free(moment_name);
    return status;
}

static const char *parameter_name(const trial *run, size_t index)
{
    tn_parameter_info info = {.size = sizeof info};
    return tn_parameters_at(run->set, index, &info) == TN_OK ? info.name : "";
}

/* Both sets start alike, as a weight depends only on the seed and its name. */
static tn_status step_both(trial *run, trial *twin, array *before, size_t count)
{
    for (size_t i = 0; i < count; i++)
        TN_TRY(read_parameter(twin, parameter_name(twin, i), &before[i]));
    TN_TRY(trial_start(run));
    TN_TRY(trial_start(twin));
    tn_port_info port = {.size = sizeof port};
    for (size_t i = 0; tn_plan_output(run->plan, i, &port) == TN_OK; i++)
        TN_TRY(compare_output(run, twin, i));
    for (size_t i = 0; i < count; i++)
        TN_TRY(compare_change(run, twin, parameter_name(twin, i), before[i]));
    return TN_OK;
}

/* Fills the batch with `distinct` samples, each equally often and in a random order. A mean loss,
 * its gradient and batch statistics are then those of the distinct samples alone. */
static tn_status load_repeated(trial *run, int64_t distinct)
{
    int64_t *samples = allocated(calloc(run->shape.batch, sizeof *samples));
    unsigned short state[3] = {1, 2, 3};
    for (int64_t i = 0; i < run->shape.batch; i++) {
        int64_t other = nrand48(state) % (i + 1);
        samples[i] = samples[other];
        samples[other] = i % distinct;
    }
    tn_status status = trial_load(run, samples);
    free(samples);
    return status;
}

static tn_status compare_with_twin(trial *run, trial *twin)
{
    bool repeats = twin->shape.batch != run->shape.batch;
    TN_TRY(repeats ? load_repeated(run, twin->shape.batch) : trial_load(run, NULL));
    TN_TRY(trial_prepare(twin));
    TN_TRY(trial_load(twin, NULL));
    size_t count = tn_parameters_count(twin->set);
    array *before = allocated(calloc(count + 1, sizeof *before));
    tn_status status = step_both(run, twin, before, count);
    for (size_t i = 0; i < count; i++)
        free(before[i].data);
    free(before);
    return status == TN_OK && repeats ? trial_load(run, NULL) : status;
}

tn_status check_on_other_device(trial *run)
{
    trial twin = {run->call, run->workload, run->name, run->shape, .precision = TN_PRECISION_FULL};
    bool on_cpu = strncmp(tn_device_id(tn_context_device(run->context, 0)), "cpu:", 4) == 0;
    run->checked_against = on_cpu ? "reference" : "cpu";
    if (on_cpu && run->workload->reference_samples) {
        twin.shape.batch = run->workload->reference_samples;
        while (run->shape.batch % twin.shape.batch != 0)
            twin.shape.batch--;
    }
    tn_open_options options = {.size = sizeof options, .flags = TN_OPEN_STRICT};
    TN_TRY(tn_open_with(run->checked_against, &options, &twin.context));
    tn_status status = compare_with_twin(run, &twin);
    char *reason = format_text("%s", tn_last_error());
    trial_free(&twin);
    tn_close(twin.context);
    if (status != TN_OK)
        tn_fail(status, "%s", reason);
    free(reason);
    return status;
}
