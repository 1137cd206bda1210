/* Checking an op's operands and attributes against plugin.h, so that plugins can trust them. */
#include "base/error.h"
#include "device/kinds.h"

#include <inttypes.h>
#include <string.h>

#define SHAPE_TEXT(operand) (tn_shape_format(operand_shape(operand)).text)

/* Keeps every product of a window's numbers far from overflow. */
#define LARGEST_WINDOW_VALUE INT32_MAX

static bool same_shape(const tn_operand *a, const tn_operand *b)
{
    return tn_shape_equal(operand_shape(a), operand_shape(b));
}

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
    REQUIRE(!(operand->flags & ~(is_output ? 0 : TN_OPERAND_INDEX | TN_OPERAND_CONSTANT)),
            "an operand has the flags %#x", operand->flags);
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

static tn_status check_operands(const tn_op *op, const kind_rule *rule)
{
    REQUIRE(op->input_count >= rule->inputs && op->output_count >= rule->outputs,
            "it takes %d inputs and %d outputs", rule->inputs, rule->outputs);
    REQUIRE((uint64_t)op->input_count + op->output_count <= TN_MAX_OPERANDS,
            "it has more than %d operands", TN_MAX_OPERANDS);
    REQUIRE((op->inputs || !op->input_count) && op->outputs, "its operands are NULL");
    for (uint32_t i = 0; i < op->input_count; i++) {
        if (op->inputs[i])
            TN_TRY(check_operand(op->inputs[i], false));
        else
            REQUIRE(i < rule->inputs && kind_is_optional(rule, i), "input %u is missing", i);
    }
    bool has_output = false;
    for (uint32_t i = 0; i < op->output_count; i++) {
        if (op->outputs[i])
            TN_TRY(check_operand(op->outputs[i], true));
        else
            REQUIRE(i < rule->outputs && kind_is_optional(rule, rule->inputs + i),
                    "output %u is missing", i);
        has_output |= op->outputs[i] != NULL;
    }
    REQUIRE(has_output, "it has no output");
    return TN_OK;
}

static const tn_operand *listed(const tn_op *op, const kind_rule *rule, size_t position)
{
    return position < rule->inputs ? op->inputs[position] : op->outputs[position - rule->inputs];
}

static tn_status check_types(const tn_op *op, const kind_rule *rule)
{
    const char *anchor = strchr(rule->types, 'T');
    if (!anchor)
        return TN_OK;
    tn_type shared = listed(op, rule, (size_t)(anchor - rule->types))->type;
    REQUIRE(rule->shared_type == FLOAT_TYPE ? tn_type_is_float(shared)
                                            : rule->shared_type == ANY_TYPE || shared != TN_BOOL,
            "it is not defined for %s", tn_type_name(shared));
    for (size_t i = 0; rule->types[i]; i++) {
        const tn_operand *operand = listed(op, rule, i);
        char letter = rule->types[i];
        if (!operand || letter == 'X')
            continue;
        tn_type wanted = letter == 'W' || letter == 'w' ? tn_type_widen(shared) : shared;
        REQUIRE(letter == 'I' ? is_index_type(operand->type) : operand->type == wanted,
                "operand %zu is %s, not %s", i, tn_type_name(operand->type),
                letter == 'I' ? "i32 or i64" : tn_type_name(wanted));
    }
    return TN_OK;
}

static bool follows_pattern(const tn_op *op, const kind_rule *rule)
{
    int64_t sizes['Z' - 'A' + 1] = {0};
    const char *word = rule->shapes;
    for (size_t i = 0; rule->types[i]; i++) {
        const tn_operand *operand = listed(op, rule, i);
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

static bool has_buckets(const tn_operand *all, const tn_operand *chosen)
{
    return (all->rank == 1 || (all->rank == 2 && all->shape[0] == chosen->shape[0])) &&
           all->shape[all->rank - 1] % chosen->shape[1] == 0;
}

/* Whether `small`, if present, is `full` with size 1 on `axes`. */
static bool is_reduced(const tn_operand *small, const tn_operand *full, uint32_t axes)
{
    if (!small)
        return true;
    tn_shape shape = operand_shape(full);
    for (uint32_t axis = 0; axis < full->rank; axis++)
        if (axes >> axis & 1)
            shape.sizes[axis] = 1;
    return axes >> full->rank == 0 && tn_shape_equal(shape, operand_shape(small));
}

static bool is_product(const tn_operand *a, const tn_operand *b, const tn_operand *c)
{
    if (c->rank < 2 || a->rank != c->rank || b->rank != c->rank)
        return false;
    uint32_t row = c->rank - 2, column = row + 1;
    for (uint32_t axis = 0; axis < row; axis++)
        if (a->shape[axis] != c->shape[axis] || b->shape[axis] != c->shape[axis])
            return false;
    return a->shape[row] == c->shape[row] && a->shape[column] == b->shape[row] &&
           b->shape[column] == c->shape[column];
}

static bool within(int64_t value, int64_t least)
{
    return value >= least && value <= LARGEST_WINDOW_VALUE;
}

static bool is_window(const tn_window *window)
{
    if (!window || !TN_HAS(window, groups) || window->rank < 2 || window->rank > 3)
        return false;
    for (uint32_t axis = 0; axis < window->rank; axis++)
        if (!within(window->extent[axis], 1) || !within(window->stride[axis], 1) ||
            !within(window->dilation[axis], 1) || !within(window->pad_before[axis], 0) ||
            !within(window->pad_after[axis], 0))
            return false;
    return within(window->groups, 1);
}

/* Whether y has one element for each window over x; with `overhang`, perhaps one more. */
static bool slides(const tn_window *window, const tn_operand *x, const tn_operand *y, bool overhang)
{
    if (x->rank != window->rank + 2 || y->rank != x->rank || x->shape[0] != y->shape[0])
        return false;
    for (uint32_t axis = 0; axis < window->rank; axis++) {
        int64_t stride = window->stride[axis], count = y->shape[axis + 2];
        int64_t room = x->shape[axis + 2] + window->pad_before[axis] + window->pad_after[axis] -
                       (window->extent[axis] - 1) * window->dilation[axis] - 1 + stride;
        if (count < room / stride || count > (overhang ? room + stride - 1 : room) / stride)
            return false;
    }
    return true;
}

static bool is_convolution(const tn_window *window, const tn_operand *x, const tn_operand *w,
                           const tn_operand *y)
{
    return slides(window, x, y, false) && w->rank == x->rank &&
           memcmp(w->shape + 2, window->extent, window->rank * sizeof *w->shape) == 0 &&
           w->shape[0] == y->shape[1] && y->shape[1] % window->groups == 0 &&
           x->shape[1] % window->groups == 0 && x->shape[1] / window->groups == w->shape[1];
}

static bool is_pooling(const tn_window *window, const tn_operand *x, const tn_operand *y)
{
    return slides(window, x, y, true) && x->shape[1] == y->shape[1];
}

static bool shapes_agree(const tn_op *op)
{
    const tn_operand *const *in = op->inputs, *const *out = op->outputs;
    switch (op->kind) {
    case TN_OP_SELECT:
        return has_buckets(in[0], out[0]);
    case TN_OP_SELECT_BACKPROP:
        return has_buckets(out[0], in[1]);
    case TN_OP_REDUCE:
        return is_reduced(out[0], in[0], op->axes);
    case TN_OP_MATMUL:
        return is_product(in[0], in[1], out[0]);
    case TN_OP_CONV:
        return is_convolution(op->window, in[0], in[1], out[0]);
    case TN_OP_CONV_BACKPROP_INPUT:
        return is_convolution(op->window, out[0], in[1], in[0]);
    case TN_OP_CONV_BACKPROP_WEIGHTS:
        return is_convolution(op->window, in[0], out[0], in[1]);
    case TN_OP_POOL:
        return is_pooling(op->window, in[0], out[0]);
    case TN_OP_POOL_BACKPROP:
        return is_pooling(op->window, out[0], in[1]) && is_reduced(in[0], out[0], 0);
    case TN_OP_NORM_BACKPROP:
        if (!same_shape(in[0], in[1]) || !is_reduced(in[2], in[0], op->axes) ||
            !same_shape(in[2], in[3]))
            return false;
        /* fall through */
    case TN_OP_NORM:
        return is_reduced(out[0], in[0], 0) && is_reduced(out[1], in[0], op->axes) &&
               is_reduced(out[2], in[0], op->axes);
    case TN_OP_SOFTMAX_CROSSENTROPY:
        return is_index_type(in[1]->type) ? in[1]->rank == 1 && in[1]->shape[0] == in[0]->shape[0]
                                          : same_shape(in[0], in[1]);
    default:
        return true;
    }
}

static tn_status check_reduction(const tn_op *op)
{
    tn_type result = op->outputs[0]->type;
    if (op->method == TN_METHOD_ARGMIN || op->method == TN_METHOD_ARGMAX) {
        REQUIRE(__builtin_popcount(op->axes) == 1, "argmin and argmax take one axis");
        REQUIRE(is_index_type(result), "argmin and argmax give i32 or i64");
        return TN_OK;
    }
    REQUIRE(op->method <= TN_METHOD_MAX, "%d is no method of a reduction", op->method);
    REQUIRE(result == op->inputs[0]->type, "its output must have its input's type");
    return TN_OK;
}

static tn_status check_attributes(const tn_op *op)
{
    REQUIRE(tn_precision_name(op->precision), "%d is no precision", op->precision);
    if (op->kind >= TN_OP_CONV && op->kind <= TN_OP_POOL_BACKPROP)
        REQUIRE(is_window(op->window), "its window is missing or out of range");
    switch (op->kind) {
    case TN_OP_REDUCE:
        return check_reduction(op);
    case TN_OP_POOL_BACKPROP:
        REQUIRE(op->inputs[0] || op->method != TN_METHOD_MAX, "a maximum's gradient needs x");
        /* fall through */
    case TN_OP_POOL:
        REQUIRE(op->method == TN_METHOD_MAX || op->method == TN_METHOD_MEAN ||
                    op->method == TN_METHOD_MEAN_PADDED,
                "%d is no method of a pool", op->method);
        return TN_OK;
    case TN_OP_NORM:
    case TN_OP_NORM_BACKPROP:
        REQUIRE(op->method == TN_METHOD_STANDARD || op->method == TN_METHOD_RMS,
                "%d is no method of a normalisation", op->method);
        return TN_OK;
    case TN_OP_SOFTMAX_CROSSENTROPY:
        REQUIRE(is_index_type(op->inputs[1]->type) || op->inputs[1]->type == op->inputs[0]->type,
                "it takes i32 or i64 labels, or targets of the logits' type");
        return TN_OK;
    case TN_OP_CUSTOM:
        REQUIRE(op->name && (op->data || !op->data_size), "its name or data is NULL");
        return TN_OK;
    default:
        return TN_OK;
    }
}

static tn_status refuse_shapes(const tn_op *op, const kind_rule *rule)
{
    tn_fail(TN_BAD_ARGUMENT, "these shapes do not fit together:");
    for (size_t i = 0; rule->types[i]; i++)
        tn_fail(TN_BAD_ARGUMENT, "%s%s %s", tn_last_error(), i == rule->inputs ? " ->" : "",
                listed(op, rule, i) ? SHAPE_TEXT(listed(op, rule, i)) : "none");
    return TN_BAD_ARGUMENT;
}

static tn_status check_op(const tn_op *op, const kind_rule *rule)
{
    TN_TRY(check_operands(op, rule));
    TN_TRY(check_types(op, rule));
    TN_TRY(check_attributes(op));
    if (!follows_pattern(op, rule) || !shapes_agree(op))
        return refuse_shapes(op, rule);
    return op_validate_expressions(op);
}

tn_status op_validate(const tn_op *op)
{
    REQUIRE(op && TN_HAS(op, data_size), "the op is NULL, or the size of its struct is not set");
    const kind_rule *rule = kind_rule_of(op->kind);
    REQUIRE(rule, "%d is no kind of op", op->kind);
    REQUIRE(check_op(op, rule) == TN_OK, "%s: %s", tn_op_name(op->kind), tn_last_error());
    return TN_OK;
}
