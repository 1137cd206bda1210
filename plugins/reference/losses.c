/* Softmax and the cross-entropies. */
#include "reference.h"

#include <math.h>

/* ln(softmax(x)) is (x - largest) - log_sum. */
typedef struct row_scale {
    double largest, log_sum;
} row_scale;

static row_scale measure_row(const value *x, int64_t width)
{
    double largest = -INFINITY, sum = 0;
    for (int64_t j = 0; j < width; j++)
        largest = fmax(largest, x[j].real);
    for (int64_t j = 0; j < width; j++)
        sum += exp(x[j].real - largest);
    return (row_scale){largest, log(sum)};
}

static double log_probability(row_scale scale, value x)
{
    return (x.real - scale.largest) - scale.log_sum;
}

static void solve_softmax(problem *p)
{
    const array *x = &p->in[0], *y = &p->out[0];
    int64_t width = x->shape[1];
    for (int64_t start = 0; start < x->count; start += width) {
        row_scale scale = measure_row(&x->at[start], width);
        for (int64_t i = start; i < start + width; i++)
            y->at[i].real = exp(log_probability(scale, x->at[i]));
    }
}

static void solve_crossentropy(problem *p)
{
    for (int64_t i = 0; i < p->out[0].count; i++) {
        double target = p->in[1].at[i].real;
        p->out[0].at[i].real = target == 0 ? 0 : -target * log(p->in[0].at[i].real);
    }
}

static void solve_backprop_softmax_crossentropy(problem *p)
{
    for (int64_t i = 0; i < p->out[0].count; i++)
        p->out[0].at[i].real += (p->in[0].at[i].real - p->in[1].at[i].real) * p->in[2].at[i].real;
}

static double target_of(const problem *p, int64_t b, int64_t j)
{
    const array *targets = &p->in[1];
    double smoothing = p->op->epsilon;
    if (targets->rank == 1)
        return (1 - smoothing) * (targets->at[b].integer == j) +
               smoothing / (double)p->in[0].shape[1];
    return targets->at[b * targets->shape[1] + j].real;
}

static void solve_softmax_crossentropy(problem *p)
{
    const array *targets = &p->in[1], *scales = &p->in[2], *loss = &p->out[0], *dx = &p->out[1];
    int64_t width = p->in[0].shape[1];
    for (int64_t b = 0; b < targets->shape[0]; b++) {
        if (targets->rank == 1 && !index_is_good(p, targets->at[b].integer, width))
            continue;
        const value *x = &p->in[0].at[b * width];
        row_scale scale = measure_row(x, width);
        double total = 0, factor = scales->at ? scales->at[b].real : 1;
        for (int64_t j = 0; j < width; j++) {
            double target = target_of(p, b, j);
            total += target;
            if (loss->at && target != 0)
                loss->at[b].real -= target * log_probability(scale, x[j]);
        }
        for (int64_t j = 0; dx->at && j < width; j++)
            dx->at[b * width + j].real =
                factor * (exp(log_probability(scale, x[j])) * total - target_of(p, b, j));
    }
}

const solver softmax_solver = {solve_softmax, 1, 1, false};
const solver crossentropy_solver = {solve_crossentropy, 2, 1, false};
const solver backprop_softmax_crossentropy_solver = {solve_backprop_softmax_crossentropy, 3, 1,
                                                     true};
const solver softmax_crossentropy_solver = {solve_softmax_crossentropy, 3, 2, false};
