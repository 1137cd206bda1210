/* Checking an op's expressions against plugin.h: their types, their operands and shared memory. */
#include "base/error.h"
#include "ops/record.h"

#include <string.h>

typedef struct checker {
    const tn_op *op;
    const op_record *record;
    const tn_expr *expr;
    const tn_operand *owner; /* has the shape over which the expression runs */
    bool is_epilogue;
    /* For each operand, the expression that reads or writes it. */
    const tn_expr *loaded_by[TN_MAX_OPERANDS], *stored_by[TN_MAX_OPERANDS];
} checker;

static bool has_type_for(tn_code code, tn_type type)
{
    if (code >= TN_CODE_POW)
        return tn_type_is_float(type);
    if (code >= TN_CODE_SHIFT_LEFT)
        return is_index_type(type);
    if (code >= TN_CODE_AND)
        return !tn_type_is_float(type);
    return code == TN_CODE_EQUAL || type != TN_BOOL;
}

static bool arguments_fit(const tn_instruction *code, const tn_instruction *at)
{
    tn_type type = at->type, a = code[at->a].type;
    tn_type b = tn_code_arity(at->code) > 1 ? code[at->b].type : a;
    int64_t immediate = at->immediate.integer;
    switch (at->code) {
    case TN_CODE_STORE:
        return a == type;
    case TN_CODE_CAST:
        return true;
    case TN_CODE_NARROW:
        return a == type && immediate >= 0 && immediate <= TN_U64 &&
               tn_type_widen((tn_type)immediate) == type;
    case TN_CODE_WHERE:
        return a == TN_BOOL && b == type && code[at->c].type == type;
    case TN_CODE_RANDOM:
        return type == TN_I32 && a == type && b == type && code[at->c].type == type;
    case TN_CODE_LESS:
    case TN_CODE_LESS_EQUAL:
    case TN_CODE_EQUAL:
        return type == TN_BOOL && a == b && has_type_for(at->code, a);
    default:
        return a == type && b == type && has_type_for(at->code, type);
    }
}

static tn_status check_access(checker *self, const tn_instruction *at)
{
    const tn_op *op = self->op;
    bool stores = at->code == TN_CODE_STORE;
    int64_t slot = at->immediate.integer;
    REQUIRE(slot >= (stores ? self->record->outputs : self->record->inputs) &&
                slot < (stores ? op->output_count : op->input_count),
            "there is no further operand %lld", (long long)slot);
    const tn_operand *operand = stores ? op->outputs[slot] : op->inputs[slot];
    REQUIRE(tn_shape_equal(operand_shape(operand), operand_shape(self->owner)),
            "its operand is %s, not %s", tn_shape_format(operand_shape(operand)).text,
            tn_shape_format(operand_shape(self->owner)).text);
    if (at->code == TN_CODE_INDEX) {
        REQUIRE(is_index_type(at->type), "an index is i32 or i64");
        return TN_OK;
    }
    REQUIRE(operand_has_memory(operand), "its operand has no memory");
    REQUIRE(at->type == tn_type_widen(operand->type), "its type is not that of its operand");
    REQUIRE(!stores || !self->stored_by[slot], "its output is stored twice");
    (stores ? self->stored_by : self->loaded_by)[slot] = self->expr;
    return TN_OK;
}

static tn_status check_instruction(checker *self, uint32_t position)
{
    const tn_instruction *code = self->expr->code, *at = &code[position];
    REQUIRE(tn_code_name(at->code), "its code is unknown");
    REQUIRE(tn_type_name(at->type) && tn_type_widen(at->type) == at->type,
            "its type is no value type");
    REQUIRE(position == 0 || at->code == TN_CODE_STORE || at[-1].code != TN_CODE_STORE,
            "it comes after a store");
    const uint16_t arguments[] = {at->a, at->b, at->c};
    uint32_t arity = tn_code_arity(at->code);
    for (uint32_t i = 0; i < arity && i < COUNT_OF(arguments); i++)
        REQUIRE(arguments[i] < position && code[arguments[i]].code != TN_CODE_STORE,
                "an argument is no earlier value");
    REQUIRE(arity == 0 || arguments_fit(code, at), "its types do not fit %s",
            tn_code_name(at->code));
    if (at->code == TN_CODE_RESULT)
        REQUIRE(self->is_epilogue && at->type == tn_type_widen(self->owner->type),
                "only an epilogue has a result, of its output's type");
    if (at->code == TN_CODE_ROW_MEAN)
        REQUIRE(self->record->is_product && !self->is_epilogue,
                "only the prologue of a product has rows");
    if (at->code == TN_CODE_LOAD || at->code == TN_CODE_INDEX || at->code == TN_CODE_STORE)
        return check_access(self, at);
    return TN_OK;
}

static tn_status check_expr(checker *self, const tn_expr *expr, const tn_operand *owner,
                            bool is_prologue)
{
    REQUIRE(expr && TN_HAS(expr, code) && expr->code,
            "an expression is missing, or the size of its struct is not set");
    REQUIRE(expr->length >= 1 && expr->length <= TN_MAX_INSTRUCTIONS,
            "an expression has 1 to %d instructions", TN_MAX_INSTRUCTIONS);
    self->expr = expr;
    self->owner = owner;
    for (uint32_t i = 0; i < expr->length; i++)
        REQUIRE(check_instruction(self, i) == TN_OK, "instruction %u: %s", i, tn_last_error());
    const tn_instruction *last = &expr->code[expr->length - 1];
    if (is_prologue)
        REQUIRE(last->code != TN_CODE_STORE && last->type == tn_type_widen(owner->type),
                "a prologue must end with a value of its input's type");
    else
        REQUIRE(last->code == TN_CODE_STORE, "an expression stores nothing");
    return TN_OK;
}

static bool same_view(const tn_operand *a, const tn_operand *b)
{
    return a->type == b->type && a->offset == b->offset &&
           memcmp(a->strides, b->strides, a->rank * sizeof *a->strides) == 0;
}

static bool may_overwrite(const checker *self, uint32_t output, uint32_t input)
{
    if (self->stored_by[output])
        return self->stored_by[output] == self->loaded_by[input];
    return output + 1 == self->record->outputs && self->record->overwrites & BIT(input);
}

static tn_status check_outputs(const checker *self)
{
    const tn_op *op = self->op;
    for (uint32_t o = 0; o < op->output_count; o++) {
        const tn_operand *output = op->outputs[o];
        REQUIRE(o < self->record->outputs || self->stored_by[o] || self->record->is_opaque,
                "nothing stores output %u", o);
        if (!operand_has_memory(output) || !output->storage)
            continue;
        for (uint32_t i = 0; i < op->input_count; i++)
            if (operand_has_memory(op->inputs[i]) && op->inputs[i]->storage == output->storage)
                REQUIRE(may_overwrite(self, o, i) && same_view(output, op->inputs[i]),
                        "output %u shares memory with input %u, but not element by element", o, i);
    }
    return TN_OK;
}

tn_status op_validate_expressions(const tn_op *op)
{
    checker self = {.op = op, .record = op_record_of(op->kind)};
    if (self.record->has_expr)
        TN_TRY(check_expr(&self, op->expr, op->outputs[0], false));
    for (uint32_t i = 0; i < op->input_count; i++) {
        const tn_operand *input = op->inputs[i];
        REQUIRE(!input || !(input->flags & TN_OPERAND_INDEX) ||
                    (i >= self.record->inputs && !self.record->is_opaque),
                "input %u needs memory", i);
        if (input && input->expr) {
            REQUIRE(self.record->prologues >> i & 1, "input %u cannot have a prologue", i);
            TN_TRY(check_expr(&self, input->expr, input, true));
        }
    }
    self.is_epilogue = true;
    for (uint32_t i = 0; i < op->output_count; i++) {
        const tn_operand *output = op->outputs[i];
        if (output && output->expr) {
            REQUIRE(i == 0 && record_takes_epilogue(self.record),
                    "output %u cannot have an epilogue", i);
            TN_TRY(check_expr(&self, output->expr, output, false));
        }
    }
    return check_outputs(&self);
}
