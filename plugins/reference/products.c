/* The batched matrix product, and the one with quantised weights. */
#include "reference.h"

static void add_scaled_row(value *sums, value factor, const value *row, int64_t width, tn_type type)
{
    if (tn_type_is_float(type)) {
        for (int64_t j = 0; j < width; j++)
            sums[j].real += factor.real * row[j].real;
        return;
    }
    for (int64_t j = 0; j < width; j++)
        sums[j] = add(sums[j], multiply(factor, row[j], type), type);
}

static void solve_matmul(problem *p)
{
    const array *a = &p->in[0], *b = &p->in[1], *c = &p->out[0];
    int64_t height = a->shape[a->rank - 2], depth = a->shape[a->rank - 1];
    int64_t width = b->shape[b->rank - 1];
    for (int64_t row = 0; row < c->count / width; row++) {
        const value *matrix = &b->at[row / height * depth * width];
        for (int64_t k = 0; k < depth; k++)
            add_scaled_row(&c->at[row * width], a->at[row * depth + k], &matrix[k * width], width,
                           c->type);
    }
}

const solver matmul_solver = {solve_matmul, 2, 1, false};

static double as_real(const array *from, int64_t index)
{
    return tn_type_is_float(from->type) ? from->at[index].real : (double)from->at[index].integer;
}

static value quantized_weight(const problem *p, int64_t column, int64_t k)
{
    const array *w = &p->in[1], *scale = &p->in[2], *zero = &p->in[3];
    int64_t depth = p->in[0].shape[1], in_byte = depth / w->shape[1], levels = 1 << 8 / in_byte;
    value weight = w->at[(column * depth + k) / in_byte];
    if (!scale->at)
        return weight;
    for (int64_t skipped = 0; skipped < k % in_byte; skipped++)
        weight.integer /= levels;
    int64_t block = column * scale->shape[1] + k / (depth / scale->shape[1]);
    double offset = zero->at ? as_real(zero, block) : w->type == TN_I8 ? 0 : (double)levels / 2;
    return (value){.real = scale->at[block].real * ((double)(weight.integer % levels) - offset)};
}

static void solve_quantized(problem *p)
{
    const array *a = &p->in[0], *c = &p->out[0];
    int64_t depth = a->shape[1], width = c->shape[1];
    for (int64_t column = 0; column < width; column++) {
        for (int64_t k = 0; k < depth; k++) {
            value weight = quantized_weight(p, column, k);
            for (int64_t row = 0; row < c->shape[0]; row++)
                add_scaled_row(&c->at[row * width + column], weight, &a->at[row * depth + k], 1,
                               c->type);
        }
    }
}

const solver matmul_quantized_solver = {solve_quantized, 4, 1, false};
