/* Sorts and scans. Each works on the lines along the middle axis of [A,N,B]. */
#include "reference.h"

#include <math.h>
#include <stdlib.h>

static int64_t line_count(const array *x)
{
    return x->shape[0] * x->shape[2];
}

static value *element(const array *x, int64_t line, int64_t position)
{
    int64_t inner = x->shape[2];
    return &x->at[(line / inner * x->shape[1] + position) * inner + line % inner];
}

static bool is_less(value a, value b, tn_type type)
{
    if (!tn_type_is_float(type))
        return a.integer < b.integer;
    return isnan(b.real) ? !isnan(a.real) : a.real < b.real;
}

typedef struct sorted_line {
    const array *x;
    int64_t line;
    bool descends;
} sorted_line;

static int compare_positions(const void *left, const void *right, void *context)
{
    const sorted_line *of = context;
    int64_t i = *(const int64_t *)left, j = *(const int64_t *)right;
    value a = *element(of->x, of->line, i), b = *element(of->x, of->line, j);
    int order = is_less(b, a, of->x->type) - is_less(a, b, of->x->type);
    if (order == 0)
        return (i > j) - (i < j);
    return of->descends ? -order : order;
}

static void sort(problem *p)
{
    const array *x = &p->in[0], *y = &p->out[0], *index = &p->out[1];
    int64_t length = x->shape[1], kept = (y->at ? y : index)->shape[1];
    int64_t *positions = malloc(length * sizeof *positions);
    p->out_of_memory = !positions;
    for (int64_t line = 0; positions && line < line_count(x); line++) {
        for (int64_t i = 0; i < length; i++)
            positions[i] = i;
        sorted_line of = {x, line, p->op->method == TN_METHOD_MAX};
        qsort_r(positions, length, sizeof *positions, compare_positions, &of);
        for (int64_t i = 0; i < kept; i++) {
            if (y->at)
                *element(y, line, i) = *element(x, line, positions[i]);
            if (index->at)
                element(index, line, i)->integer = positions[i];
        }
    }
    free(positions);
}

static void scan(problem *p)
{
    const array *x = &p->in[0];
    for (int64_t line = 0; line < line_count(x); line++) {
        value running = {0};
        for (int64_t i = 0; i < x->shape[1]; i++) {
            value next = *element(x, line, i);
            running = i == 0 ? next : combine(running, next, x->type, p->op->method);
            *element(&p->out[0], line, i) = running;
        }
    }
}

const solver sort_solver = {sort, 1, 2, false};
const solver scan_solver = {scan, 1, 1, false};
