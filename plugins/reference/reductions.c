/* Reductions and normalisations. The op's axes split a tensor into groups, one for each element of
 * the reduced shape. */
#include "reference.h"

#include <math.h>

typedef struct group {
    const array *x;
    uint32_t axes;
    int64_t first, size;
} group;

/* The place in x of the element that comes `number`-th when only `axes` vary. */
static int64_t place_along(const array *x, uint32_t axes, int64_t number)
{
    int64_t place = 0, stride = 1;
    for (uint32_t axis = x->rank; axis-- > 0 && number > 0;) {
        if (axes >> axis & 1) {
            place += number % x->shape[axis] * stride;
            number /= x->shape[axis];
        }
        stride *= x->shape[axis];
    }
    return place;
}

static int64_t group_size(const problem *p)
{
    int64_t size = 1;
    for (uint32_t axis = 0; axis < p->in[0].rank; axis++)
        if (p->op->axes >> axis & 1)
            size *= p->in[0].shape[axis];
    return size;
}

static int64_t group_count(const problem *p)
{
    return p->in[0].count / group_size(p);
}

static group group_at(const problem *p, int64_t number)
{
    const array *x = &p->in[0];
    return (group){x, p->op->axes, place_along(x, ~p->op->axes, number), group_size(p)};
}

static int64_t member(group g, int64_t number)
{
    return g.first + place_along(g.x, g.axes, number);
}

bool is_more_extreme(value candidate, value best, tn_type type, bool largest)
{
    if (!tn_type_is_float(type))
        return largest ? candidate.integer > best.integer : candidate.integer < best.integer;
    if (isnan(best.real) || isnan(candidate.real))
        return !isnan(best.real);
    return largest ? candidate.real > best.real : candidate.real < best.real;
}

value combine(value first, value second, tn_type type, tn_method method)
{
    if (method == TN_METHOD_SUM)
        return add(first, second, type);
    if (method == TN_METHOD_PRODUCT)
        return multiply(first, second, type);
    return is_more_extreme(second, first, type, method == TN_METHOD_MAX) ? second : first;
}

static value reduce_group(group g, tn_method method)
{
    bool finds_place = method == TN_METHOD_ARGMIN || method == TN_METHOD_ARGMAX;
    value result = g.x->at[g.first], winner = {.integer = 0};
    for (int64_t i = 1; i < g.size; i++) {
        value next = g.x->at[member(g, i)];
        if (!finds_place) {
            result = combine(result, next, g.x->type, method);
        } else if (is_more_extreme(next, result, g.x->type, method == TN_METHOD_ARGMAX)) {
            result = next;
            winner.integer = i;
        }
    }
    return finds_place ? winner : result;
}

static void solve_reduce(problem *p)
{
    for (int64_t number = 0; number < p->out[0].count; number++)
        p->out[0].at[number] = reduce_group(group_at(p, number), p->op->method);
}

static void set_if_present(const array *output, int64_t place, double real)
{
    if (output->at)
        output->at[place].real = real;
}

static void solve_norm(problem *p)
{
    const value *x = p->in[0].at;
    for (int64_t number = 0; number < group_count(p); number++) {
        group g = group_at(p, number);
        double mean = 0, squares = 0;
        if (p->op->method == TN_METHOD_STANDARD)
            mean = reduce_group(g, TN_METHOD_SUM).real / (double)g.size;
        for (int64_t i = 0; i < g.size; i++) {
            double centred = x[member(g, i)].real - mean;
            squares += centred * centred;
        }
        double variance = squares / (double)g.size, deviation = sqrt(variance + p->op->epsilon);
        for (int64_t i = 0; i < g.size; i++) {
            int64_t place = member(g, i);
            set_if_present(&p->out[0], place, (x[place].real - mean) / deviation);
        }
        set_if_present(&p->out[1], number, mean);
        set_if_present(&p->out[2], number, variance);
    }
}

static void solve_norm_backprop(problem *p)
{
    const value *x = p->in[0].at, *dy = p->in[1].at;
    bool centres = p->op->method == TN_METHOD_STANDARD;
    for (int64_t number = 0; number < group_count(p); number++) {
        group g = group_at(p, number);
        double mean = centres ? p->in[2].at[number].real : 0;
        double deviation = sqrt(p->in[3].at[number].real + p->op->epsilon);
        double sum = 0, weighted_sum = 0;
        for (int64_t i = 0; i < g.size; i++) {
            int64_t place = member(g, i);
            sum += dy[place].real;
            weighted_sum += dy[place].real * (x[place].real - mean) / deviation;
        }
        for (int64_t i = 0; i < g.size; i++) {
            int64_t place = member(g, i);
            double y = (x[place].real - mean) / deviation;
            double shared = ((centres ? sum : 0) + y * weighted_sum) / (double)g.size;
            set_if_present(&p->out[0], place, (dy[place].real - shared) / deviation);
        }
        set_if_present(&p->out[1], number, sum);
        set_if_present(&p->out[2], number, weighted_sum);
    }
}

const solver reduce_solver = {solve_reduce, 1, 1, false};
const solver norm_solver = {solve_norm, 1, 3, false};
const solver norm_backprop_solver = {solve_norm_backprop, 4, 3, false};
