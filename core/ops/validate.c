/* Checking an op's operands and attributes against plugin.h, so that plugins can trust them. */
#include "base/error.h"
#include "ops/record.h"

#include <inttypes.h>
#include <string.h>

#define SHAPE_TEXT(operand) (tn_shape_format(operand_shape(operand)).text)

/* Whether each axis steps past everything that the axes with smaller strides reach. */
static bool never_overlaps(const tn_operand *operand)
{
    for (uint32_t axis = 0; axis < operand->rank; axis++) {
        int64_t reach = 0, stride = imaxabs(operand->strides[axis]);
        for (uint32_t other = 0; other < operand->rank; other++)
            if (other != axis && imaxabs(operand->strides[other]) <= stride)
                reach += (operand->shape[other] - 1) * imaxabs(operand->strides[other]);
        if (operand->shape[axis] > 1 && stride <= reach)
            return false;
    }
    return true;
}

static tn_status check_operand(const tn_operand *operand, bool is_output)
{
    REQUIRE(TN_HAS(operand, expr), "the size of an operand's struct is not set");
    REQUIRE(tn_type_name(operand->type), "an operand has the unknown type %d", operand->type);
    REQUIRE(operand->rank <= TN_MAX_RANK, "an operand has a rank above %d", TN_MAX_RANK);
    REQUIRE(tn_shape_elements(operand_shape(operand)) > 0, "the shape %s is empty or too large",
            SHAPE_TEXT(operand));
    const uint32_t of_inputs = TN_OPERAND_INDEX | TN_OPERAND_CONSTANT | TN_OPERAND_PACKABLE;
    REQUIRE(!(operand->flags & ~(is_output ? 0 : of_inputs)), "an operand has the flags %#x",
            operand->flags);
    if (operand->expr)
        return TN_OK;
    int64_t first, last;
    REQUIRE(operand_span(operand, &first, &last) && first > -(INT64_C(1) << 58) &&
                last < INT64_C(1) << 58,
            "the strides of an operand %s are too large", SHAPE_TEXT(operand));
    if (operand->flags & TN_OPERAND_INDEX)
        REQUIRE(is_index_type(operand->type), "an index operand must be i32 or i64");
    else
        REQUIRE(first >= 0, "an operand %s reaches before its memory", SHAPE_TEXT(operand));
    REQUIRE(!is_output || never_overlaps(operand), "an output %s overlaps itself",
            SHAPE_TEXT(operand));
    return TN_OK;
}

static tn_status check_operands(const tn_op *op, const op_record *record)
{
    REQUIRE(op->input_count >= record->inputs && op->output_count >= record->outputs,
            "it takes %d inputs and %d outputs", record->inputs, record->outputs);
    REQUIRE((uint64_t)op->input_count + op->output_count <= TN_MAX_OPERANDS,
            "it has more than %d operands", TN_MAX_OPERANDS);
    REQUIRE((op->inputs || !op->input_count) && op->outputs, "its operands are NULL");
    for (uint32_t i = 0; i < op->input_count; i++) {
        if (op->inputs[i])
            TN_TRY(check_operand(op->inputs[i], false));
        else
            REQUIRE(i < record->inputs && record_is_optional(record, i), "input %u is missing", i);
    }
    bool has_output = false;
    for (uint32_t i = 0; i < op->output_count; i++) {
        if (op->outputs[i])
            TN_TRY(check_operand(op->outputs[i], true));
        else
            REQUIRE(i < record->outputs && record_is_optional(record, record->inputs + i),
                    "output %u is missing", i);
        has_output |= op->outputs[i] != NULL;
    }
    REQUIRE(has_output, "it has no output");
    return TN_OK;
}

static const tn_operand *listed(const tn_op *op, const op_record *record, size_t position)
{
    return position < record->inputs ? op->inputs[position]
                                     : op->outputs[position - record->inputs];
}

static tn_status check_types(const tn_op *op, const op_record *record)
{
    const char *anchor = strchr(record->types, 'T');
    if (!anchor)
        return TN_OK;
    tn_type shared = listed(op, record, (size_t)(anchor - record->types))->type;
    REQUIRE(record->shared_type == FLOAT_TYPE
                ? tn_type_is_float(shared)
                : record->shared_type == ANY_TYPE || shared != TN_BOOL,
            "it is not defined for %s", tn_type_name(shared));
    for (size_t i = 0; record->types[i]; i++) {
        const tn_operand *operand = listed(op, record, i);
        char letter = record->types[i];
        if (!operand || letter == 'X' || letter == 'x')
            continue;
        bool is_wide = strchr(operand->type == shared ? "Ww" : "WwEe", letter);
        tn_type wanted = is_wide ? tn_type_widen(shared) : shared;
        REQUIRE(letter == 'I' ? is_index_type(operand->type) : operand->type == wanted,
                "operand %zu is %s, not %s", i, tn_type_name(operand->type),
                letter == 'I' ? "i32 or i64" : tn_type_name(wanted));
    }
    return TN_OK;
}

static bool follows_pattern(const tn_op *op, const op_record *record)
{
    int64_t sizes['Z' - 'A' + 1] = {0};
    const char *word = record->shapes;
    for (size_t i = 0; record->types[i]; i++) {
        const tn_operand *operand = listed(op, record, i);
        size_t rank = strcspn(word, " ");
        if (operand && *word != '-') {
            if (operand->rank != rank)
                return false;
            for (size_t axis = 0; axis < rank; axis++) {
                int64_t *size = &sizes[word[axis] - 'A'];
                if (*size && *size != operand->shape[axis])
                    return false;
                *size = operand->shape[axis];
            }
        }
        word += rank + (word[rank] == ' ');
    }
    return true;
}

static tn_status check_attributes(const tn_op *op, const op_record *record)
{
    REQUIRE(tn_precision_name(op->precision), "%d is no precision", op->precision);
    REQUIRE(!record->methods || ((uint32_t)op->method < 32 && record->methods & BIT(op->method)),
            "%d is no method of it", op->method);
    return record->check ? record->check(op) : TN_OK;
}

static tn_status refuse_shapes(const tn_op *op, const op_record *record)
{
    tn_fail(TN_BAD_ARGUMENT, "these shapes do not fit together:");
    for (size_t i = 0; record->types[i]; i++)
        tn_fail(TN_BAD_ARGUMENT, "%s%s %s", tn_last_error(), i == record->inputs ? " ->" : "",
                listed(op, record, i) ? SHAPE_TEXT(listed(op, record, i)) : "none");
    return TN_BAD_ARGUMENT;
}

static tn_status check_op(const tn_op *op, const op_record *record)
{
    TN_TRY(check_operands(op, record));
    TN_TRY(check_types(op, record));
    TN_TRY(check_attributes(op, record));
    if (!follows_pattern(op, record) || (record->fits && !record->fits(op)))
        return refuse_shapes(op, record);
    return op_validate_expressions(op);
}

tn_status op_validate(const tn_op *op)
{
    REQUIRE(op && TN_HAS(op, data_size), "the op is NULL, or the size of its struct is not set");
    const op_record *record = op_record_of(op->kind);
    REQUIRE(record, "%d is no kind of op", op->kind);
    REQUIRE(check_op(op, record) == TN_OK, "%s: %s", tn_op_name(op->kind), tn_last_error());
    return TN_OK;
}
