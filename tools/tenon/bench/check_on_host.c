/* Checks in f64 on the host, for workloads too large to run on another device. */
#include "checks.h"

#include <math.h>
#include <string.h>
#include <tenon/train.h>

enum { SAMPLED_ROWS = 8, SAMPLED_WEIGHTS = 4096 };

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

/* The sampled rows are spread from the first row to the last. */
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
            add_difference(&sums, actual[i], expected[i]);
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
        add_difference(&sums, rows[i], expected[i]);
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
            /* The label's term is compared apart, as its size would hide the others' errors. */
            double p = exp((double)logits[first + j]) / total,
                   actual = gradient[first + j] * (double)rows;
            if (j != (size_t)labels[row])
                add_difference(&sums, actual, p);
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
    add_difference(&sums, loss, total_loss / (double)rows);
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
    size_t stride = weights.count / SAMPLED_WEIGHTS | 1;
    for (size_t left = weights.count; status == TN_OK && left > 0;) {
        size_t i = left - 1;
        double gradients[2] = {0, ((const float *)second.data)[i]};
        fill_random(gradients, TN_F64, 1, 0, i, input->low, input->high);
        add_difference(&sums, ((const float *)weights.data)[i], after_adam(gradients, 2));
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
