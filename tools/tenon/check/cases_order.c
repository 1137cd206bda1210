/* Cases for sort and scan. */
#include "case.h"

#include <math.h>

/* Terms from a prologue do not cancel each other, and a longer sum of them may outgrow f16. */
enum { MOST_COMPUTED_TERMS = 5000 };

/* [A,N,B]: a few long lines, lines that lie end to end, or lines that interleave. */
static tn_shape draw_lines(check_case *c)
{
    int64_t form = c->plain ? 1 : roll(&c->dice, 0, 2);
    if (form == 0) {
        int64_t lines = roll(&c->dice, 1, 3);
        return TN_SHAPE(lines, draw_size(c, element_budget(c) / lines), 1);
    }
    tn_shape shape = draw_shape(c, form + 1);
    return TN_SHAPE(shape.sizes[0], shape.sizes[1], form == 2 ? shape.sizes[2] : 1);
}

static void build_sort(check_case *c)
{
    tn_shape shape = draw_lines(c);
    c->op.method = sometimes(c, 50) ? TN_METHOD_MAX : TN_METHOD_MIN;
    operand *x = add_input(c, number_type(c), shape);
    if (sometimes(c, 30))
        x->data.filling = FILL_TIES;
    if (sometimes(c, 60)) {
        int64_t length = shape.sizes[1];
        shape.sizes[1] = roll(&c->dice, 1, length > 70 && chance(&c->dice, 50) ? 70 : length);
    }
    int64_t present = sometimes(c, 30) ? roll(&c->dice, 1, 2) : 3;
    operand *y = add_optional_output(c, present & 1, c->type, shape, 1);
    add_optional_output(c, present & 2, sometimes(c, 30) ? TN_I64 : TN_I32, shape, 1);
    if (y)
        y->exact = true;
    if (!maybe_specials(c, x, SPECIAL_ANY))
        maybe_epilogue(c, y, 20);
}

static void build_scan(check_case *c)
{
    tn_type type = number_type(c);
    tn_shape shape = draw_lines(c);
    double terms = (double)shape.sizes[1];
    if (sometimes(c, 60))
        c->op.method = roll(&c->dice, TN_METHOD_PRODUCT, TN_METHOD_MAX);
    if (terms > MOST_FLOAT_FACTORS && tn_type_is_float(type) && c->op.method == TN_METHOD_PRODUCT)
        c->op.method = TN_METHOD_SUM;
    bool selects = c->op.method >= TN_METHOD_MIN;
    operand *x = add_input(c, type, shape),
            *y = add_output(c, type, shape, selects ? 1 : sqrt(terms));
    y->exact |= selects;
    if (c->op.method == TN_METHOD_PRODUCT) {
        x->data = (recipe){FILL_FACTORS, .spread = 0.5 / terms};
        y->scale = fmax(1, terms / 200);
    }
    if (maybe_specials(c, x, SPECIAL_ANY))
        return;
    if (c->op.method != TN_METHOD_PRODUCT && (selects || terms <= MOST_COMPUTED_TERMS) &&
        maybe_prologue(c, x, selects) && !selects)
        y->scale = fmax(y->scale, terms / 8);
    maybe_epilogue(c, y, 40);
}

const op_cases sort_cases = {build_sort, 36};
const op_cases scan_cases = {build_scan, 36};
