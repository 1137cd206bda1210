/* Prints the op of a case in full, for the author who has to mend it. */
#include "case.h"

#include <inttypes.h>
#include <string.h>

static tn_shape_text list_format(const int64_t *numbers, uint32_t count)
{
    tn_shape list = {.rank = count};
    memcpy(list.sizes, numbers, count * sizeof *numbers);
    return tn_shape_format(list);
}

static void describe_instruction(const tn_instruction *step, FILE *file)
{
    const uint16_t arguments[] = {step->a, step->b, step->c};
    fprintf(file, "%s %s", tn_type_name(step->type), tn_code_name(step->code));
    for (uint32_t i = 0; i < COUNT_OF(arguments) && i < tn_code_arity(step->code); i++)
        fprintf(file, " v%u", arguments[i]);
    if (step->code == TN_CODE_CONSTANT && tn_type_is_float(step->type))
        fprintf(file, " %.9g", step->immediate.real);
    else if (step->code == TN_CODE_NARROW)
        fprintf(file, " to %s", tn_type_name((tn_type)step->immediate.integer));
    else if (step->code == TN_CODE_LOAD || step->code == TN_CODE_INDEX)
        fprintf(file, " input %" PRId64, step->immediate.integer);
    else if (step->code == TN_CODE_STORE)
        fprintf(file, " to output %" PRId64, step->immediate.integer);
    else if (step->code == TN_CODE_CONSTANT || step->code == TN_CODE_RANDOM)
        fprintf(file, " %" PRId64, step->immediate.integer);
}

static void describe_expression(const tn_expr *expr, FILE *file)
{
    for (uint32_t i = 0; expr && i < expr->length; i++) {
        fprintf(file, "      v%u = ", i);
        describe_instruction(&expr->code[i], file);
        fputc('\n', file);
    }
}

static void describe_operand(const operand *x, FILE *file)
{
    const tn_operand *view = &x->view;
    fprintf(file, "    %s %u: %s%s", x->is_output ? "output" : "input", x->slot,
            tn_type_name(view->type), list_format(view->shape, view->rank).text);
    if (view->expr)
        fputs(x->is_output ? ", with the epilogue" : ", from the prologue", file);
    else
        fprintf(file, ", strides %s, offset %" PRId64, list_format(view->strides, view->rank).text,
                view->offset);
    if (x->holder)
        fprintf(file, ", storage %" PRIu64 " at byte %" PRId64, view->storage, x->holder->start);
    fprintf(file, "%s%s%s%s\n", view->flags & TN_OPERAND_INDEX ? ", without memory" : "",
            view->flags & TN_OPERAND_PACKABLE   ? ", packable"
            : view->flags & TN_OPERAND_CONSTANT ? ", constant"
                                                : "",
            x->data.specials ? ", with NaN or infinity" : "",
            x->data.bad_indices ? ", with bad indices" : "");
    describe_expression(view->expr, file);
}

static void describe_attributes(const tn_op *op, FILE *file)
{
    static const char *const methods[] = {"sum",    "product", "min",         "max",      "argmin",
                                          "argmax", "mean",    "padded mean", "standard", "rms"};
    const tn_window *window = op->window;
    if (op->kind == TN_OP_REDUCE || op->method != TN_METHOD_SUM)
        fprintf(file, ", %s", methods[op->method]);
    if (op->axes)
        fprintf(file, ", axes 0x%x", op->axes);
    if (op->epsilon != 0)
        fprintf(file, ", epsilon %g", op->epsilon);
    if (op->hints & TN_HINT_VARYING_SIZES)
        fprintf(file, ", varying sizes");
    if (op->precision != TN_PRECISION_FULL)
        fprintf(file, ", precision %s", tn_precision_name(op->precision));
    if (op->attention)
        fprintf(file, ", flags %#x, scale %g, window %" PRId64, op->attention->flags,
                op->attention->scale, op->attention->window);
    if (window)
        fprintf(file, ", window %s, stride %s, dilation %s, padding %s and %s, groups %" PRId64,
                list_format(window->extent, window->rank).text,
                list_format(window->stride, window->rank).text,
                list_format(window->dilation, window->rank).text,
                list_format(window->pad_before, window->rank).text,
                list_format(window->pad_after, window->rank).text, window->groups);
}

void describe_case(const check_case *c, FILE *file)
{
    fprintf(file, "    %s", tn_op_name(c->op.kind));
    describe_attributes(&c->op, file);
    fputc('\n', file);
    describe_expression(c->op.expr, file);
    for (uint32_t i = 0; i < c->operand_count; i++)
        describe_operand(&c->operands[i], file);
}
