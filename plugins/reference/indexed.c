/* The ops that look rows up by index, and their gradients. */
#include "reference.h"

/* Where sample b's bucket starts in `buckets` ([B,I] or [I]); -1 for a bad index. */
static int64_t bucket_start(problem *p, const array *buckets, const array *index, int64_t b,
                            int64_t width)
{
    int64_t length = buckets->shape[buckets->rank - 1], chosen = index->at[b].integer;
    if (!index_is_good(p, chosen, length / width))
        return -1;
    return (buckets->rank == 2 ? b * length : 0) + chosen * width;
}

static void solve_select(problem *p)
{
    const array *x = &p->in[0], *index = &p->in[1], *y = &p->out[0];
    int64_t width = y->shape[1];
    for (int64_t b = 0; b < index->count; b++) {
        int64_t start = bucket_start(p, x, index, b, width);
        for (int64_t j = 0; start >= 0 && j < width; j++)
            y->at[b * width + j] = x->at[start + j];
    }
}

static void solve_select_backprop(problem *p)
{
    const array *index = &p->in[0], *dy = &p->in[1], *dx = &p->out[0];
    int64_t width = dy->shape[1];
    for (int64_t b = 0; b < index->count; b++) {
        int64_t start = bucket_start(p, dx, index, b, width);
        for (int64_t j = 0; start >= 0 && j < width; j++)
            dx->at[start + j] = add(dx->at[start + j], dy->at[b * width + j], dx->type);
    }
}

static value updated(const tn_op *op, value old, value update, tn_type type)
{
    if (op->kind == TN_OP_SCATTER_ADD)
        return add(old, update, type);
    return op->method == TN_METHOD_REPLACE ? update : combine(old, update, type, op->method);
}

/* Copies rows of `table` [A,N,B] to `picked` [A,K,B], or updates them from it. */
static void move_rows(problem *p, const array *table, const array *index, const array *picked)
{
    int64_t rows = table->shape[1], width = table->shape[2];
    for (int64_t a = 0; a < table->shape[0]; a++) {
        for (int64_t k = 0; k < index->count; k++) {
            if (!index_is_good(p, index->at[k].integer, rows))
                continue;
            value *row = &table->at[(a * rows + index->at[k].integer) * width];
            value *pick = &picked->at[(a * index->count + k) * width];
            for (int64_t j = 0; j < width; j++) {
                if (p->op->kind == TN_OP_GATHER)
                    pick[j] = row[j];
                else
                    row[j] = updated(p->op, row[j], pick[j], table->type);
            }
        }
    }
}

static void solve_gather(problem *p)
{
    move_rows(p, &p->in[0], &p->in[1], &p->out[0]);
}

static void solve_scatter(problem *p)
{
    move_rows(p, &p->out[0], &p->in[0], &p->in[1]);
}

/* Where row b of `index` [B,K] ends: at its first -1. */
static int64_t list_end(const array *index, int64_t b)
{
    int64_t slots = index->shape[1], end = b * slots;
    while (end < (b + 1) * slots && index->at[end].integer != -1)
        end++;
    return end;
}

static void solve_sparse_to_dense(problem *p)
{
    const array *index = &p->in[0], *y = &p->out[0];
    int64_t width = y->shape[1];
    value one = cast((value){.integer = 1}, TN_I64, y->type);
    for (int64_t b = 0; b < index->shape[0]; b++)
        for (int64_t k = b * index->shape[1], end = list_end(index, b); k < end; k++)
            if (index_is_good(p, index->at[k].integer, width))
                y->at[b * width + index->at[k].integer] = one;
}

/* Adds each listed row of `weights` [R,N] to its sample in `samples` [B,N], or the other way. */
static void add_listed_rows(problem *p, const array *weights, const array *samples)
{
    const array *index = &p->in[1], *factors = &p->in[2];
    int64_t width = weights->shape[1];
    for (int64_t b = 0; b < index->shape[0]; b++) {
        for (int64_t k = b * index->shape[1], end = list_end(index, b); k < end; k++) {
            if (!index_is_good(p, index->at[k].integer, weights->shape[0]))
                continue;
            value *row = &weights->at[index->at[k].integer * width];
            value *sample = &samples->at[b * width];
            double factor = factors->at ? factors->at[k].real : 1;
            for (int64_t j = 0; j < width; j++) {
                if (p->op->kind == TN_OP_SPARSE_AFFINE)
                    sample[j].real += factor * row[j].real;
                else
                    row[j].real += factor * sample[j].real;
            }
        }
    }
}

static void solve_sparse_affine(problem *p)
{
    add_listed_rows(p, &p->in[0], &p->out[0]);
}

static void solve_sparse_affine_backprop(problem *p)
{
    add_listed_rows(p, &p->out[0], &p->in[0]);
}

const solver select_solver = {solve_select, 2, 1, false};
const solver select_backprop_solver = {solve_select_backprop, 2, 1, true};
const solver sparse_to_dense_solver = {solve_sparse_to_dense, 1, 1, false};
const solver gather_solver = {solve_gather, 2, 1, false};
const solver scatter_add_solver = {solve_scatter, 2, 1, true};
const solver scatter_solver = {solve_scatter, 2, 1, true};
const solver sparse_affine_solver = {solve_sparse_affine, 3, 1, false};
const solver sparse_affine_backprop_solver = {solve_sparse_affine_backprop, 3, 1, false};
