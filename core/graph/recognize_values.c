/* Evaluates numbers and masks that are made of constants and ranges, in time that grows with the
 * side of a matrix and not with its area.
 *
 * That works for matrices whose element (i, j) is slope * i + diagonals[j - i]. Ranges along either
 * axis are such, and so are their sums, comparisons of two that have one slope, and every function
 * of those that have none. */
#include "graph/recognize.h"

#include <math.h>
#include <string.h>

/* Whole numbers up to this are exact in f32 and i32. */
static const double exact_limit = 0x1p24;

/* Bounds the time and the memory that one mask can take. */
enum { MOST_DIAGONALS = 1 << 19 };

typedef struct evaluation {
    trail *path;
    arena pool;
    int64_t rows, columns, count; /* `count` diagonals, from the bottom left corner on */
} evaluation;

typedef struct matrix {
    double slope, *diagonals;
} matrix;

/* The position on one axis that element (i, j) comes from: start + down * i + across * j. */
typedef struct coordinate {
    int64_t start, down, across;
    bool is_any; /* every position has to give the same matrix */
} coordinate;

typedef struct place {
    coordinate axes[TN_MAX_RANK];
} place;

static bool evaluate(evaluation *e, tn_node x, place at, matrix *result);

static bool new_matrix(evaluation *e, tn_node x, matrix *result)
{
    *result = (matrix){0, ARENA_NEW(&e->pool, double, (size_t)e->count)};
    if (!result->diagonals)
        graph_keep(x->graph, out_of_memory());
    return result->diagonals;
}

static void set_linear(const evaluation *e, matrix *result, double start, double down,
                       double across)
{
    result->slope = down + across;
    for (int64_t d = 0; d < e->count; d++)
        result->diagonals[d] = start + across * (double)(d + 1 - e->rows);
}

/* ---- Sources -------------------------------------------------------------------------------- */

static bool flatten(tn_shape shape, place at, coordinate *flat)
{
    *flat = (coordinate){0};
    for (int axis = 0; axis < shape.rank; axis++) {
        coordinate own = at.axes[axis];
        int64_t size = shape.sizes[axis];
        *flat = (coordinate){flat->start * size + own.start, flat->down * size + own.down,
                             flat->across * size + own.across, flat->is_any || own.is_any};
    }
    return !flat->is_any;
}

static const char *address(tn_node constant, coordinate flat, int64_t i, int64_t j)
{
    int64_t position = flat.start + flat.down * i + flat.across * j;
    return (const char *)constant->as.data + position * (int64_t)tn_type_size(constant->type);
}

static double element(tn_node constant, coordinate flat, int64_t i, int64_t j)
{
    double value;
    tn_convert(&value, TN_F64, address(constant, flat, i, j), constant->type, 1);
    return value;
}

/* A constant that is the same in every row or in every column has to be a range. */
static bool read_vector(const evaluation *e, tn_node x, coordinate flat, matrix *result)
{
    int64_t down = flat.down != 0, across = flat.across != 0;
    int64_t length = down ? e->rows : across ? e->columns : 1;
    double start = element(x, flat, 0, 0);
    double step = length > 1 ? element(x, flat, down, across) - start : 0;
    for (int64_t n = 1; n < length; n++)
        if (element(x, flat, down * n, across * n) != start + step * (double)n)
            return false;
    set_linear(e, result, start, step * (double)down, step * (double)across);
    return true;
}

static bool read_matrix(const evaluation *e, tn_node x, coordinate flat, matrix *result)
{
    int64_t run = flat.across == 1 ? e->columns - 1 : 1;
    for (int64_t i = 1; i < e->rows; i++)
        for (int64_t j = 1; j < e->columns; j += run)
            if (memcmp(address(x, flat, i, j), address(x, flat, i - 1, j - 1),
                       (size_t)run * tn_type_size(x->type)) != 0)
                return false;
    for (int64_t d = 1 - e->rows; d < e->columns; d++)
        result->diagonals[d + e->rows - 1] = element(x, flat, d < 0 ? -d : 0, d < 0 ? 0 : d);
    return true;
}

/* `at` is a place in `shape`, which may be any reshape of the source. */
static bool evaluate_source(evaluation *e, tn_node x, tn_shape shape, place at, matrix *result)
{
    coordinate flat;
    if (!flatten(shape, at, &flat) || !new_matrix(e, x, result))
        return false;
    if (x->kind == NODE_CONSTANT)
        return (flat.down && flat.across ? read_matrix : read_vector)(e, x, flat, result);
    set_linear(e, result, (double)flat.start, (double)flat.down, (double)flat.across);
    return true;
}

/* ---- Views ---------------------------------------------------------------------------------- */

/* Follows a reshape of a source, or one that only adds and removes axes of size 1. */
static bool evaluate_reshape(evaluation *e, tn_node x, place at, matrix *result)
{
    tn_node input = x->inputs[0];
    if (input->kind == NODE_CONSTANT || input->kind == NODE_INDEX)
        return bypass(e->path, input) && evaluate_source(e, input, x->shape, at, result);
    place from = {0};
    for (int axis = 0, own = 0; axis < input->shape.rank; axis++) {
        if (input->shape.sizes[axis] == 1)
            continue;
        while (x->shape.sizes[own] == 1)
            own++;
        if (x->shape.sizes[own] != input->shape.sizes[axis])
            return false;
        from.axes[axis] = at.axes[own++];
    }
    return evaluate(e, input, from, result);
}

static place place_in_input(tn_node view, place at)
{
    place from = at;
    for (int axis = 0; axis < view->shape.rank; axis++) {
        coordinate own = at.axes[axis];
        if (view->kind == NODE_PERMUTE) {
            from.axes[view->as.order[axis]] = own;
        } else if (view->kind == NODE_SLICE) {
            int64_t start = view->as.slice->start[axis], step = view->as.slice->step[axis];
            from.axes[axis] = (coordinate){start + step * own.start, step * own.down,
                                           step * own.across, own.is_any};
        }
    }
    return from;
}

/* ---- Instructions --------------------------------------------------------------------------- */

/* NaN for an instruction that is not evaluated here. */
static double apply(tn_code code, tn_type type, double a, double b, double c)
{
    switch (code) {
    case TN_CODE_CAST:
        return a;
    case TN_CODE_WHERE:
        return a != 0 ? b : c;
    case TN_CODE_ADD:
        return a + b;
    case TN_CODE_SUBTRACT:
        return a - b;
    case TN_CODE_MULTIPLY:
        return a * b;
    case TN_CODE_DIVIDE:
        return tn_type_is_float(type) ? a / b : NAN;
    case TN_CODE_NEGATE:
        return -a;
    case TN_CODE_ABS:
        return fabs(a);
    case TN_CODE_MIN:
        return fmin(a, b);
    case TN_CODE_MAX:
        return fmax(a, b);
    case TN_CODE_LESS:
        return a < b;
    case TN_CODE_LESS_EQUAL:
        return a <= b;
    case TN_CODE_EQUAL:
        return a == b;
    case TN_CODE_AND:
        return type == TN_BOOL ? a * b : NAN;
    case TN_CODE_OR:
        return type == TN_BOOL ? a + b : NAN;
    case TN_CODE_NOT:
        return type == TN_BOOL ? 1 - a : NAN;
    case TN_CODE_SQRT:
        return sqrt(a);
    case TN_CODE_POW:
        return pow(a, b);
    default:
        return NAN;
    }
}

static bool is_uniform(const evaluation *e, matrix m)
{
    for (int64_t d = 1; d < e->count; d++)
        if (m.diagonals[d] != m.diagonals[0])
            return false;
    return m.slope == 0;
}

/* NaN where the result is no such matrix. */
static double slope_of(const evaluation *e, tn_node x, const matrix *in)
{
    tn_code code = x->as.instruction.code;
    if (in[0].slope == 0 && in[1].slope == 0 && in[2].slope == 0)
        return 0;
    if (code >= TN_CODE_LESS && code <= TN_CODE_EQUAL)
        return in[0].slope == in[1].slope ? 0 : NAN;
    if (code == TN_CODE_ADD || code == TN_CODE_SUBTRACT || code == TN_CODE_NEGATE ||
        (code == TN_CODE_CAST && x->type != TN_BOOL))
        return apply(code, x->type, in[0].slope, in[1].slope, 0);
    for (int side = 0; side < 2 && code == TN_CODE_MULTIPLY; side++)
        if (in[side].diagonals && is_uniform(e, in[side]))
            return in[side].diagonals[0] * in[1 - side].slope;
    return NAN;
}

static bool evaluate_instruction(evaluation *e, tn_node x, place at, matrix *result)
{
    matrix in[3] = {0};
    for (uint32_t i = 0; i < x->input_count; i++)
        if (!evaluate(e, x->inputs[i], at, &in[i]))
            return false;
    if (!new_matrix(e, x, result))
        return false;
    result->slope = slope_of(e, x, in);
    for (int64_t d = 0; d < e->count; d++) {
        double operands[3] = {0};
        for (uint32_t i = 0; i < x->input_count; i++)
            operands[i] = in[i].diagonals[d];
        result->diagonals[d] =
            apply(x->as.instruction.code, x->type, operands[0], operands[1], operands[2]);
    }
    return true;
}

/* Rounds the values as a device would. One with a slope cannot be rounded, so it has to be exact.
 */
static bool round_to_type(const evaluation *e, tn_type type, matrix m)
{
    double reach = fabs(m.slope) * (double)e->rows;
    if (m.slope != 0 && (tn_type_size(type) < sizeof(float) || m.slope != floor(m.slope)))
        return false;
    for (double *value = m.diagonals; value < m.diagonals + e->count; value++) {
        if (isnan(*value) || (m.slope != 0 && *value != floor(*value)) ||
            ((m.slope != 0 || type_is_in(type, INTEGERS)) && fabs(*value) + reach > exact_limit))
            return false;
        uint64_t stored;
        tn_convert(&stored, type, value, TN_F64, 1);
        tn_convert(value, TN_F64, &stored, type, 1);
    }
    return true;
}

static bool evaluate(evaluation *e, tn_node x, place at, matrix *result)
{
    if (!bypass(e->path, x))
        return false;
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (x->shape.sizes[axis] == 1)
            at.axes[axis] = (coordinate){0};
    double value;
    switch (x->kind) {
    case NODE_FILL:
        if (!is_filled(x, &value) || !new_matrix(e, x, result))
            return false;
        set_linear(e, result, value, 0, 0);
        return round_to_type(e, x->type, *result);
    case NODE_CONSTANT:
    case NODE_INDEX:
        return evaluate_source(e, x, x->shape, at, result) && round_to_type(e, x->type, *result);
    case NODE_ELEMENTWISE:
        return evaluate_instruction(e, x, at, result) && round_to_type(e, x->type, *result);
    case NODE_RESHAPE:
        return evaluate_reshape(e, x, at, result) && round_to_type(e, x->type, *result);
    case NODE_IDENTITY:
    case NODE_BROADCAST:
    case NODE_PERMUTE:
    case NODE_SLICE:
        return evaluate(e, x->inputs[0], place_in_input(x, at), result);
    default:
        return false;
    }
}

/* ---- What is asked -------------------------------------------------------------------------- */

static place anywhere(void)
{
    place at;
    for (int axis = 0; axis < TN_MAX_RANK; axis++)
        at.axes[axis] = (coordinate){.is_any = true};
    return at;
}

bool find_number(trail *path, tn_node x, double *value)
{
    if (is_filled(x, value))
        return true;
    size_t start = path->count;
    evaluation e = {path, .rows = 1, .columns = 1, .count = 1};
    matrix m;
    bool found = evaluate(&e, x, anywhere(), &m);
    if (found)
        *value = m.diagonals[0];
    else
        path->count = start;
    arena_free(&e.pool);
    return found;
}

bool is_number(trail *path, tn_node x, double wanted)
{
    double value;
    return find_number(path, x, &value) && value == wanted;
}

static bool is_band(const evaluation *e, matrix m, double inside, band *found, double *outside)
{
    int64_t first = 0, last = e->count - 1;
    while (first <= last && m.diagonals[first] != inside)
        first++;
    while (last > first && m.diagonals[last] != inside)
        last--;
    *found = (band){first + 1 - e->rows, last + 1 - e->rows};
    *outside = m.diagonals[first > 0 ? 0 : e->count - 1];
    for (int64_t d = 0; d < e->count; d++)
        if (m.diagonals[d] != (d >= first && d <= last ? inside : *outside))
            return false;
    return m.slope == 0 && first <= last;
}

bool find_band(trail *path, tn_node x, int64_t rows, int64_t columns, double inside, band *found,
               double *outside)
{
    if (rows > MOST_DIAGONALS - columns)
        return false;
    size_t start = path->count;
    evaluation e = {path, .rows = rows, .columns = columns, .count = rows + columns - 1};
    place at = anywhere();
    if (x->shape.rank > 0)
        at.axes[x->shape.rank - 1] = (coordinate){.across = 1};
    if (x->shape.rank > 1)
        at.axes[x->shape.rank - 2] = (coordinate){.down = 1};
    matrix m;
    bool is_found = evaluate(&e, x, at, &m) && is_band(&e, m, inside, found, outside);
    if (!is_found)
        path->count = start;
    arena_free(&e.pool);
    return is_found;
}
