/* Checks causal attention and its gradient in f64 on the host, on a few rows of a few heads.
 *
 * A key's gradient sums over all later queries, which would take time in the square of the length.
 * So in the checked step the output's gradient is zero outside the sampled rows. */
#include "checks.h"

#include <math.h>
#include <string.h>

enum { SAMPLED_HEADS = 4, SAMPLED_ROWS = 8 };
enum { Q, K, V, DY, TENSORS }; /* the inputs */
enum { Y, DQ, DK, DV };        /* the outputs */

/* One head's [tokens, width] of each tensor. */
typedef struct head {
    size_t tokens, width;
    double *in[TENSORS], *out[TENSORS];
} head;

static size_t head_elements(const trial *run)
{
    return (size_t)(run->shape.tokens * run->shape.width);
}

/* Both are spread up to the last. */
static size_t sampled_head(const trial *run, size_t sample)
{
    return sample * (run->shape.batch * run->shape.heads - 1) / (SAMPLED_HEADS - 1);
}

static bool is_sampled_row(size_t tokens, size_t row)
{
    return (tokens - 1 - row) % (tokens / SAMPLED_ROWS | 1) == 0;
}

static double dot(const double *a, const double *b, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

static void add_scaled(double *sums, double factor, const double *terms, size_t count)
{
    for (size_t i = 0; i < count; i++)
        sums[i] += factor * terms[i];
}

/* Adds what one query gives to each output. The inputs' ranges keep the exponentials finite. */
static void attend(const head *h, size_t row)
{
    size_t width = h->width, at = row * width;
    double scale = 1 / sqrt((double)width), total = 0, *weights = new_vector(row + 1);
    for (size_t key = 0; key <= row; key++)
        total += weights[key] = exp(scale * dot(h->in[Q] + at, h->in[K] + key * width, width));
    for (size_t key = 0; key <= row; key++)
        add_scaled(h->out[Y] + at, weights[key] / total, h->in[V] + key * width, width);
    double mean = dot(h->in[DY] + at, h->out[Y] + at, width);
    for (size_t key = 0; key <= row; key++) {
        double p = weights[key] / total;
        double dscore = scale * p * (dot(h->in[DY] + at, h->in[V] + key * width, width) - mean);
        add_scaled(h->out[DQ] + at, dscore, h->in[K] + key * width, width);
        add_scaled(h->out[DK] + key * width, dscore, h->in[Q] + at, width);
        add_scaled(h->out[DV] + key * width, p, h->in[DY] + at, width);
    }
    free(weights);
}

static void compare_head(trial *run, const array *outputs, size_t count, size_t index)
{
    size_t elements = head_elements(run);
    head h = {.tokens = run->shape.tokens, .width = run->shape.width};
    for (size_t i = 0; i < TENSORS; i++) {
        h.in[i] = new_vector(elements);
        h.out[i] = new_vector(elements);
        if (i < run->input_count)
            widen(h.in[i], input_array(run, i), index * elements, elements);
    }
    for (size_t row = 0; row < h.tokens; row++)
        if (is_sampled_row(h.tokens, row))
            attend(&h, row);
    double *actual = new_vector(elements);
    for (size_t i = 0; i < count; i++) {
        distance sums = {0};
        widen(actual, outputs[i], index * elements, elements);
        for (size_t j = 0; j < elements; j++)
            if (i != Y || is_sampled_row(h.tokens, j / h.width))
                add_difference(&sums, actual[j], h.out[i][j]);
        /* With one token, the gradients by it are 0 but for rounding. */
        sums.expected += h.tokens == 1;
        keep_worst(&run->error, sums);
    }
    free(actual);
    for (size_t i = 0; i < TENSORS; i++) {
        free(h.in[i]);
        free(h.out[i]);
    }
}

static tn_status keep_sampled_gradients(trial *run)
{
    const trial_input *dy = &run->inputs[DY];
    size_t tokens = run->shape.tokens, row_bytes = run->shape.width * tn_type_size(dy->port.type);
    for (size_t row = 0; row < dy->port.bytes / row_bytes; row++)
        if (!is_sampled_row(tokens, row % tokens))
            memset((char *)dy->data + row * row_bytes, 0, row_bytes);
    return tn_plan_set(run->plan, dy->name, dy->data, dy->port.bytes);
}

tn_status check_attention(trial *run)
{
    run->checked_against = "f64";
    TN_TRY(trial_load(run, NULL));
    if (run->shape.gradient)
        TN_TRY(keep_sampled_gradients(run));
    tn_status status = trial_start(run);
    array outputs[TENSORS] = {0};
    size_t count = run->shape.gradient ? TENSORS : 1;
    for (size_t i = 0; i < count && status == TN_OK; i++)
        status = read_output(run, i, &outputs[i]);
    for (size_t i = 0; i < SAMPLED_HEADS && status == TN_OK; i++)
        compare_head(run, outputs, count, sampled_head(run, i));
    for (size_t i = 0; i < count; i++)
        free(outputs[i].data);
    return status == TN_OK && run->shape.gradient ? trial_load(run, NULL) : status;
}
