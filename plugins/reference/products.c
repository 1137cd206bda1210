/* The batched matrix product. */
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
