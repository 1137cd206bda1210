/* Comparing the probes of an exported decoder: which operands stay, and which become tables. */
#include "onnx/decoder/probe.h"

#include <math.h>

static bool is_same_until(const operand *each, int end)
{
    const onnx_tensor *first = each->seen;
    for (const onnx_tensor *other = first + 1; other < first + end; other++)
        if (!tn_shape_equal(first->shape, other->shape) ||
            memcmp(first->data, other->data, onnx_tensor_bytes(first)) != 0)
            return false;
    return true;
}

/* Whether it holds only `value`, plus the length of the past and the tokens if `adds_total`. */
static bool is_everywhere(const prober *self, const operand *each, double value, bool adds_total)
{
    for (int probe = 0; probe < PROBES; probe++) {
        const decoder_build *build = &self->builds[probe];
        double wanted = value + (adds_total ? (double)(build->past + build->width) : 0);
        for (int64_t at = tn_shape_elements(each->seen[probe].shape); at-- > 0;)
            if (element_at(&each->seen[probe], at) != wanted)
                return false;
    }
    return true;
}

/* Whether the step can have the operand as it is built for a full cache. */
static bool may_stay(const prober *self, const operand *each)
{
    const onnx_step *step = each->step;
    bool is_grouped = change_of(self->owner, step)->kind == CHANGE_GROUPED;
    if (is_grouped && each->index == GROUPED_LAST_POSITIONS)
        return is_everywhere(self, each, -1, true);
    if (is_grouped && each->index == GROUPED_TOTAL)
        return is_everywhere(self, each, 0, true);
    if (onnx_must_know(step, each->index) && !step->op->bodies[0])
        return flow_of(self->owner, step->outputs[0])->from > FLOW_DATA ||
               is_same_until(each, PROBES - 1);
    return is_same_until(each, PROBES) ||
           (tn_shape_equal(each->seen[0].shape, each->seen[1].shape) &&
            tn_shape_elements(each->seen->shape) &&
            is_everywhere(self, each, element_at(each->seen, 0), false));
}

/* The one axis on which two shapes differ, or -1. */
static int differing_axis(tn_shape a, tn_shape b)
{
    int found = -1, count = 0;
    for (int axis = 0; axis < a.rank && a.rank == b.rank; axis++)
        if (a.sizes[axis] != b.sizes[axis])
            found = axis, count++;
    return count == 1 ? found : -1;
}

static bool is_in_table(const operand *each, int axis, int probe, int64_t past)
{
    const onnx_tensor *whole = &each->seen[WHOLE], *part = &each->seen[probe];
    const int64_t inner = onnx_span(whole->shape, axis + 1, whole->shape.rank);
    const int64_t width = part->shape.sizes[axis], horizon = whole->shape.sizes[axis];
    /* Kernels for different sizes may round differently. */
    const double slack = !tn_type_is_float(whole->type)  ? 0
                         : tn_type_size(whole->type) < 4 ? 1e-2
                                                         : 1e-6;
    for (int64_t at = tn_shape_elements(part->shape); at-- > 0;) {
        int64_t row = at / inner / width * horizon + past + at / inner % width;
        double a = element_at(part, at), b = element_at(whole, row * inner + at % inner);
        if (a != b && !(fabs(a - b) <= slack * fmax(fabs(b), 1)))
            return false;
    }
    return true;
}

/* Keeps the first sequence's part of the whole, with the positions first. */
static tn_status keep_table(prober *self, const operand *each, bool is_batched)
{
    stand_in *made = stand_in_of(self, each);
    const onnx_tensor *whole = &each->seen[WHOLE];
    const int64_t outer = onnx_span(whole->shape, is_batched, made->token_axis);
    const int64_t inner = onnx_span(whole->shape, made->token_axis + 1, whole->shape.rank);
    made->table = (onnx_tensor){whole->type, .shape = TN_SHAPE(self->horizon, outer * inner)};
    const size_t bytes = onnx_tensor_bytes(&made->table),
                 run = (size_t)inner * tn_type_size(whole->type);
    char *rows = arena_alloc(&self->pool, 1, bytes);
    TRY_ALLOC(rows);
    for (int64_t at = 0; at < outer * self->horizon; at++)
        memcpy(rows + (size_t)(at % self->horizon * outer + at / self->horizon) * run,
               (char *)whole->data + (size_t)at * run, run);
    /* Every layer may compute the same one. */
    for (const operand *other = self->operands.items; other < each; other++) {
        const onnx_tensor *kept = &stand_in_of(self, other)->table;
        if (kept->data && onnx_tensor_bytes(kept) == bytes && !memcmp(kept->data, rows, bytes))
            return made->table.data = kept->data, TN_OK;
    }
    TRY_ALLOC(made->table.data = arena_copy(&self->owner->pool, rows, bytes));
    return TN_OK;
}

static bool has_row_for_each_position(const prober *self, const operand *each, int axis)
{
    const tn_shape whole = each->seen[WHOLE].shape;
    bool fits = axis >= 0 && whole.sizes[axis] == self->horizon;
    for (int probe = 0; fits && probe < PROBES; probe++)
        fits = differing_axis(whole, each->seen[probe].shape) == axis &&
               each->seen[probe].shape.sizes[axis] == self->builds[probe].width &&
               is_in_table(each, axis, probe, self->builds[probe].past);
    return fits;
}

/* Sequences differ in their positions, so an operand that they have shared needs an axis for them.
 * It can only get one from a step that broadcasts it. */
static tn_status make_table(prober *self, const operand *each)
{
    stand_in *made = stand_in_of(self, each);
    const tn_shape whole = each->seen[WHOLE].shape;
    const int64_t batch = self->builds->batch;
    made->token_axis = differing_axis(whole, each->seen->shape);
    made->rank = each->step->op->binary && batch > 1 ? each->result_rank : whole.rank;
    bool has_batch_axis = made->token_axis > 0 && made->rank == whole.rank;
    bool is_batched = has_batch_axis && whole.sizes[0] == batch;
    bool may_stretch =
        each->step->op->binary && (has_batch_axis ? whole.sizes[0] == 1 : made->rank > whole.rank);
    if ((is_batched || may_stretch || batch == 1) &&
        has_row_for_each_position(self, each, made->token_axis))
        return keep_table(self, each, is_batched);
    decoder_obstacle(self->owner, each->step, "reads what depends on the length of the past");
    return TN_OK;
}

tn_status probe_compare(prober *self)
{
    for (int probe = 1; probe < PROBES; probe++)
        TN_TRY(probe_run(self, probe));
    bool has_tables = false;
    for (operand *each = self->operands.items; each < self->operands.items + self->operands.count;
         each++) {
        if (each->is_mask || may_stay(self, each))
            continue;
        if (onnx_must_know(each->step, each->index) ||
            flow_of(self->owner, each->step->outputs[0])->from > FLOW_DATA)
            decoder_obstacle(self->owner, each->step, "depends on the length of the past");
        stand_in_of(self, each)->kind = STAND_IN_TABLE;
        has_tables = true;
    }
    if (!has_tables || self->owner->obstacle)
        return TN_OK;
    TN_TRY(probe_run(self, WHOLE));
    for (size_t i = 0; i < self->operands.count; i++)
        if (stand_in_of(self, &self->operands.items[i])->kind == STAND_IN_TABLE)
            TN_TRY(make_table(self, &self->operands.items[i]));
    return TN_OK;
}
