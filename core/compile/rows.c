/* A normalisation as an expression, which a product of a few rows can take as its prologue. */
#include "compile/passes.h"

static value_id apply(draft *into, tn_code code, value_id a, value_id b)
{
    return draft_add(into, (tn_instruction){.code = code, .type = TN_F32, .a = a, .b = b});
}

static value_id constant(draft *into, float number)
{
    return draft_add(
        into, (tn_instruction){.code = TN_CODE_CONSTANT, .type = TN_F32, .immediate.real = number});
}

static value_id normalize(draft *into, const tn_op *norm, value_id x)
{
    if (norm->method == TN_METHOD_STANDARD)
        x = apply(into, TN_CODE_SUBTRACT, x, apply(into, TN_CODE_ROW_MEAN, x, 0));
    value_id variance = apply(into, TN_CODE_ROW_MEAN, apply(into, TN_CODE_MULTIPLY, x, x), 0);
    value_id padded = apply(into, TN_CODE_ADD, variance, constant(into, norm->epsilon));
    value_id one = constant(into, 1), deviation = apply(into, TN_CODE_SQRT, padded, 0);
    return apply(into, TN_CODE_MULTIPLY, x, apply(into, TN_CODE_DIVIDE, one, deviation));
}

static void splice_with_loads(draft *into, const formula *source, value_id *values)
{
    value_id loaded[TN_MAX_OPERANDS];
    for (uint32_t i = 0; i < source->load_count; i++)
        loaded[i] = draft_load(into, &source->loads[i]);
    draft_splice(into, source, loaded, values);
}

static bool normalizes_only_rows(const step *which)
{
    if (step_op_kind(which) != TN_OP_NORM || which->outputs[1] || which->outputs[2])
        return false;
    const formula *y = which->outputs[0];
    return y->shape.rank > 0 && which->primitive->attributes.axes == BIT(y->shape.rank - 1) &&
           tn_type_widen(y->type) == TN_F32 && y->store_count == 1;
}

tn_status norm_as_formula(compiler *self, const step *norm, formula **result)
{
    if (!normalizes_only_rows(norm))
        return TN_UNSUPPORTED;
    const formula *x = norm->inputs[0], *y = norm->outputs[0];
    draft *into = &self->draft;
    value_id values[TN_MAX_INSTRUCTIONS];
    draft_start(into, &y->shape, y->type);
    splice_with_loads(into, x, values);
    draft_replace_result(into,
                         normalize(into, &norm->primitive->attributes, values[x->length - 1]));
    splice_with_loads(into, y, values);
    draft_store(into, y->stores, values[y->stored[0]]);
    return draft_finish(into, &self->program.pool, 0, result);
}

bool rows_coincide(const formula *body, const formula *port, const view *through)
{
    int64_t own = body->shape.rank - 1, other = port->shape.rank - 1;
    view column = {0}, wanted = {0}, moved;
    column.strides[own] = wanted.strides[other] = 1;
    coordinate_change between = {&body->shape, &port->shape, body->stores, through};
    return body->shape.sizes[own] == port->shape.sizes[other] &&
           view_rebase(&column, &between, &moved) && view_equal(&moved, &wanted);
}
