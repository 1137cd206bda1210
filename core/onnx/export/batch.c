/* Leaving the batch size open. A graph has fixed shapes, so it is translated for several batch
 * sizes. The results must differ only in their constants, and each of those that does is fitted by
 * a formula, which the model then computes from the shape of an input. */
#include "onnx/export/export.h"

#include <math.h>
#include <string.h>

enum { TERMS = 3 }; /* of a polynomial, which leaves one batch size to check it by */

typedef struct opening {
    sheet *sheets;
    const int64_t *sizes;
    value batch; /* i64, of rank 0 */
} opening;

static tn_status refuse(const sheet_node *node, const char *reason)
{
    return FAIL(TN_UNSUPPORTED, "the batch size cannot stay open: %s, at %s%s%.200s", reason,
                node->op, node->label ? " of " : "", node->label ? node->label : "");
}

/* Finds the port's sizes that vary. Gives an axis that is the batch size, or -1. */
static int64_t open_port(const opening *self, const value *ports)
{
    int64_t found = -1;
    for (int64_t axis = ports[0]->shape.rank; axis-- > 0;) {
        bool is_fixed = true, is_batch = true;
        for (int i = 0; i < SAMPLED_BATCHES; i++) {
            is_fixed &= ports[i]->shape.sizes[axis] == ports[0]->shape.sizes[axis];
            is_batch &= ports[i]->shape.sizes[axis] == self->sizes[i];
        }
        ports[0]->batch_axes |= (uint32_t)is_batch << axis;
        ports[0]->shape.sizes[axis] = is_fixed ? ports[0]->shape.sizes[axis] : -1;
        found = is_batch ? axis : found;
    }
    return found;
}

static tn_status open_ports(opening *self)
{
    sheet *first = self->sheets;
    for (size_t at = 0; at < first->inputs.count + first->outputs.count; at++) {
        value ports[SAMPLED_BATCHES];
        const bool is_input = at < first->inputs.count;
        for (int i = 0; i < SAMPLED_BATCHES; i++) {
            const sheet *each = &self->sheets[i];
            FAIL_UNLESS(each->inputs.count == first->inputs.count &&
                            each->outputs.count == first->outputs.count,
                        TN_UNSUPPORTED,
                        "the batch size cannot stay open: it changes the inputs or outputs");
            ports[i] =
                is_input ? each->inputs.items[at] : each->outputs.items[at - first->inputs.count];
        }
        const int64_t axis = open_port(self, ports);
        if (!is_input || axis < 0 || self->batch)
            continue;
        value shape = emit_node(first, "Shape", TN_I64, ports, 1);
        self->batch = EMIT("Gather", shape, constant(first, TN_I64, TN_SCALAR, &axis));
    }
    REQUIRE(self->batch, "the batch size cannot stay open: no input has an axis of that size");
    return TN_OK;
}

static int64_t element_at(value x, size_t index)
{
    int64_t element;
    tn_convert(&element, TN_I64, (const char *)x->data + index * tn_type_size(x->type), x->type, 1);
    return element;
}

/* Newton's divided differences, which are whole for whole coefficients. Points are taken relative
 * to the first, and must be near enough that nothing overflows with the sampled sizes. */
static bool fit_polynomial(const int64_t *sizes, const int64_t *points, int64_t *coefficients)
{
    const int64_t farthest = INT64_C(1) << 48;
    int64_t rises[SAMPLED_BATCHES];
    for (int i = 0; i < SAMPLED_BATCHES; i++)
        if (__builtin_sub_overflow(points[i], points[0], &rises[i]) || rises[i] > farthest ||
            rises[i] < -farthest)
            return false;
    const int64_t slope = rises[1] / (sizes[1] - sizes[0]);
    const int64_t next_slope = (rises[2] - rises[1]) / (sizes[2] - sizes[1]);
    const int64_t square = (next_slope - slope) / (sizes[2] - sizes[0]);
    const int64_t linear = slope - square * (sizes[0] + sizes[1]);
    const int64_t first = (linear + square * sizes[0]) * sizes[0];
    coefficients[1] = linear;
    coefficients[2] = square;
    bool fits = !__builtin_sub_overflow(points[0], first, &coefficients[0]);
    for (int i = 0; i < SAMPLED_BATCHES; i++)
        fits &= (linear + square * sizes[i]) * sizes[i] - first == rises[i];
    return fits;
}

/* For a list of sizes or a whole number. NULL if no polynomial fits. */
static value as_polynomial(const opening *self, const value *samples)
{
    const size_t count = (size_t)tn_shape_elements(samples[0]->shape);
    int64_t terms[TERMS][TN_MAX_RANK];
    bool is_used[TERMS] = {false, true, false};
    for (size_t at = 0; at < count; at++) {
        int64_t points[SAMPLED_BATCHES];
        int64_t coefficients[TERMS];
        for (int i = 0; i < SAMPLED_BATCHES; i++)
            points[i] = element_at(samples[i], at);
        if (!fit_polynomial(self->sizes, points, coefficients))
            return NULL;
        for (int power = 0; power < TERMS; power++)
            is_used[power] |= (terms[power][at] = coefficients[power]) != 0;
    }
    value y = NULL;
    for (int power = is_used[2] ? 2 : 1; power >= 0; power--) {
        value term = constant(self->sheets, TN_I64, samples[0]->shape, terms[power]);
        y = !y ? term : is_used[power] ? EMIT("Add", y, term) : y;
        y = power ? EMIT("Mul", y, self->batch) : y;
    }
    return cast(y, samples[0]->type);
}

/* For one float, such as the 1 / B of a mean's gradient. NULL unless it is a multiple of a power.
 */
static value as_power(const opening *self, const value *samples, const double *points)
{
    const double sizes[] = {(double)self->sizes[0], (double)self->sizes[1]};
    const double power = round(2 * log(points[1] / points[0]) / log(sizes[1] / sizes[0])) / 2;
    const double factor = points[0] / pow(sizes[0], power),
                 rounding = samples[0]->type == TN_F16 ? 0x1p-9 : 0x1p-22;
    for (int i = 0; i < SAMPLED_BATCHES; i++)
        if (!(fabs(factor * pow((double)self->sizes[i], power) / points[i] - 1) <= rounding))
            return NULL;
    value batch = cast(self->batch, TN_F64);
    value y = EMIT("Mul", EMIT("Pow", batch, scalar(batch, power)), scalar(batch, factor));
    return cast(y, samples[0]->type);
}

static value as_formula(const opening *self, const value *samples)
{
    const int64_t count = tn_shape_elements(samples[0]->shape);
    if (!tn_type_is_float(samples[0]->type))
        return count <= TN_MAX_RANK ? as_polynomial(self, samples) : NULL;
    double points[SAMPLED_BATCHES];
    bool is_whole = true;
    for (int i = 0; count == 1 && i < SAMPLED_BATCHES; i++) {
        tn_convert(&points[i], TN_F64, samples[i]->data, samples[i]->type, 1);
        is_whole &= points[i] == (double)element_at(samples[i], 0);
    }
    value y = count == 1 && is_whole ? as_polynomial(self, samples) : NULL;
    return y || count != 1 || samples[0]->shape.rank ? y : as_power(self, samples, points);
}

/* A new shape in which only one size varies needs no formula. NULL if several do. */
static value with_rest_of_elements(const opening *self, const value *shapes)
{
    tn_shape sizes = {.rank = shapes[0]->shape.sizes[0]};
    int varying = 0;
    for (int64_t axis = 0; axis < sizes.rank; axis++) {
        sizes.sizes[axis] = element_at(shapes[0], axis);
        for (int i = 1; i < SAMPLED_BATCHES; i++)
            sizes.sizes[axis] =
                element_at(shapes[i], axis) == sizes.sizes[axis] ? sizes.sizes[axis] : -1;
        varying += sizes.sizes[axis] < 0;
    }
    return varying == 1 ? integer_list(self->sheets, sizes) : NULL;
}

static bool same_text(const char *a, const char *b)
{
    return a && b ? !strcmp(a, b) : a == b;
}

static bool are_alike(const sheet_node *a, const sheet_node *b)
{
    bool alike = same_text(a->op, b->op) && a->input_count == b->input_count &&
                 a->attributes.count == b->attributes.count;
    for (size_t i = 0; alike && i < a->attributes.count; i++) {
        const sheet_attribute *ours = &a->attributes.items[i], *theirs = &b->attributes.items[i];
        alike = same_text(ours->text, theirs->text) && !islessgreater(ours->real, theirs->real) &&
                tn_shape_equal(ours->integers, theirs->integers);
    }
    for (size_t i = 0; alike && i < a->input_count; i++) {
        const value ours = a->inputs[i], theirs = b->inputs[i];
        alike = ours->type == theirs->type && same_text(ours->parameter, theirs->parameter) &&
                !ours->data == !theirs->data &&
                (!ours->data || tn_shape_equal(ours->shape, theirs->shape));
    }
    return alike;
}

static tn_status open_input(const opening *self, size_t at, size_t input)
{
    sheet_node *node = self->sheets->nodes.items[at];
    value samples[SAMPLED_BATCHES], first = node->inputs[input];
    const size_t bytes = (size_t)tn_shape_elements(first->shape) * tn_type_size(first->type);
    bool varies = false;
    for (int i = 0; first->data && i < SAMPLED_BATCHES; i++) {
        samples[i] = self->sheets[i].nodes.items[at]->inputs[input];
        varies |= memcmp(samples[i]->data, first->data, bytes) != 0;
    }
    if (!varies)
        return TN_OK;
    if (input == 1 && !strcmp(node->op, "Reshape"))
        first->replacement = with_rest_of_elements(self, samples);
    if (!first->replacement)
        first->replacement = as_formula(self, samples);
    if (!first->replacement)
        return refuse(node, "a constant depends on it by no simple formula");
    node->inputs[input] = first->replacement;
    return TN_OK;
}

static void reverse(sheet_node **nodes, size_t count)
{
    for (size_t low = 0, high = count; low + 1 < high; low++, high--) {
        sheet_node *kept = nodes[low];
        nodes[low] = nodes[high - 1];
        nodes[high - 1] = kept;
    }
}

tn_status open_batch_size(sheet *sheets, const int64_t *batch_sizes)
{
    opening self = {sheets, batch_sizes, NULL};
    const size_t count = sheets->nodes.count;
    for (int i = 1; i < SAMPLED_BATCHES; i++)
        for (size_t at = 0; at < count; at++)
            if (at >= sheets[i].nodes.count ||
                !are_alike(sheets->nodes.items[at], sheets[i].nodes.items[at]) ||
                (at + 1 == count && sheets[i].nodes.count > count))
                return refuse(sheets->nodes.items[at], "it changes the ops, or a constant's shape");
    sheets->label = "batch";
    TN_TRY(open_ports(&self));
    for (size_t at = 0; at < count; at++)
        for (size_t input = 0; input < sheets->nodes.items[at]->input_count; input++)
            TN_TRY(open_input(&self, at, input));
    TRY_ALLOC(!sheets->is_out_of_memory);
    /* The formulas read only an input, and move to the front. */
    reverse(sheets->nodes.items, count);
    reverse(sheets->nodes.items + count, sheets->nodes.count - count);
    reverse(sheets->nodes.items, sheets->nodes.count);
    sheet_prune(sheets);
    return TN_OK;
}
