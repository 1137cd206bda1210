/* Cases for reductions and normalisations. */
#include "case.h"

#include <math.h>

/* Settles the axes, and returns the shape with size 1 on them. */
static tn_shape draw_axes(check_case *c, tn_shape shape, bool only_one)
{
    uint32_t all = (1U << shape.rank) - 1;
    if (c->plain || chance(&c->dice, 30))
        c->op.axes = 1U << (shape.rank - 1);
    else if (only_one)
        c->op.axes = 1U << roll(&c->dice, 0, shape.rank - 1);
    else if (shape.rank > 2 && chance(&c->dice, 35))
        c->op.axes = all & ~2U; /* all but the channels */
    else
        c->op.axes = roll(&c->dice, 1, all);
    for (int64_t axis = 0; axis < shape.rank; axis++)
        if (c->op.axes >> axis & 1)
            shape.sizes[axis] = 1;
    return shape;
}

static tn_shape draw_reduced_shape(check_case *c)
{
    return draw_shape(c, c->plain ? 2 : PICK(&c->dice, 1, 2, 2, 2, 3, 3, 4, 4, 4, 5, 8));
}

static double group_size(tn_shape shape, tn_shape reduced)
{
    return (double)tn_shape_elements(shape) / (double)tn_shape_elements(reduced);
}

/* Terms from a prologue do not cancel each other as those round 0 do. */
static double sum_scale(double terms, bool from_prologue)
{
    return from_prologue ? fmax(sqrt(terms), terms / 8) : sqrt(terms);
}

static void build_reduce(check_case *c)
{
    tn_type type = number_type(c);
    if (sometimes(c, 55))
        c->op.method = roll(&c->dice, TN_METHOD_PRODUCT, TN_METHOD_ARGMAX);
    bool finds_place = c->op.method >= TN_METHOD_ARGMIN;
    tn_shape shape = draw_reduced_shape(c);
    tn_shape reduced = draw_axes(c, shape, finds_place);
    double terms = group_size(shape, reduced);
    if (c->op.method == TN_METHOD_PRODUCT && tn_type_is_float(type) && terms > MOST_FLOAT_FACTORS)
        c->op.method = TN_METHOD_SUM;
    bool selects = c->op.method >= TN_METHOD_MIN;

    operand *x = add_input(c, type, shape);
    tn_type place_type = sometimes(c, 30) ? TN_I64 : TN_I32;
    operand *y = add_output(c, finds_place ? place_type : type, reduced, 1);
    y->exact |= selects;
    if (c->op.method == TN_METHOD_PRODUCT)
        x->data = (recipe){FILL_FACTORS, .spread = 0.5 / terms};
    else if (selects && chance(&c->dice, 40))
        x->data.filling = FILL_TIES;
    if (maybe_specials(c, x, SPECIAL_ANY))
        return;
    bool has_prologue = c->op.method != TN_METHOD_PRODUCT && maybe_prologue(c, x, selects);
    if (c->op.method == TN_METHOD_SUM)
        y->scale = sum_scale(terms, has_prologue);
    if (c->op.method == TN_METHOD_PRODUCT)
        y->scale = fmax(1, terms / 200); /* each factor rounds, and near 1 they round alike */
    if (c->op.method != TN_METHOD_SUM || has_prologue || !maybe_overflowing(c, x, y))
        maybe_epilogue(c, y, 50);
}

/* Which of three optional outputs are there, as bits. */
static int64_t draw_norm_form(check_case *c)
{
    c->op.method = sometimes(c, 35) ? TN_METHOD_RMS : TN_METHOD_STANDARD;
    c->op.epsilon = 1e-5F;
    return sometimes(c, 60) ? PICK(&c->dice, 1, 1, 6, 6, 2, 3, 4, 5) : 7;
}

static void build_norm(check_case *c)
{
    tn_type type = float_type(c), wide = tn_type_widen(type);
    int64_t present = draw_norm_form(c);
    tn_shape shape = draw_reduced_shape(c);
    tn_shape reduced = draw_axes(c, shape, false);
    operand *x = add_input(c, type, shape);
    double scale = 1;
    if (type == TN_F32 && c->op.method == TN_METHOD_STANDARD && sometimes(c, 25)) {
        x->data.centre = 300; /* the mean of the squares less the square of the mean fails here */
        scale = 30;
    }
    operand *y = add_optional_output(c, present & 1, type, shape, scale);
    operand *mean = add_optional_output(c, present & 2, wide, reduced, scale);
    add_optional_output(c, present & 4, wide, reduced, scale);
    bool has_specials = maybe_specials(c, x, SPECIAL_NAN);
    bool has_prologue = !has_specials && maybe_prologue(c, x, false);
    /* A variance that may be near 0 would magnify the rounding of the mean. */
    if (has_prologue || group_size(shape, reduced) < 16 || c->layout == LAYOUT_ANY)
        c->op.epsilon = 0.25F;
    else if (mean)
        mean->scale *= maybe_huge(c, x);
    else
        maybe_huge(c, x);
    if (!has_specials)
        maybe_epilogue(c, y, 60);
}

static void build_norm_backprop(check_case *c)
{
    tn_type type = float_type(c), wide = tn_type_widen(type);
    int64_t present = draw_norm_form(c);
    if (sometimes(c, 50))
        c->op.epsilon = 0.25F;
    tn_shape shape = draw_reduced_shape(c);
    tn_shape reduced = draw_axes(c, shape, false);
    operand *x = add_input(c, type, shape), *dy = add_input(c, type, shape);
    add_input(c, wide, reduced)->data.spread = c->op.method == TN_METHOD_RMS ? 0 : 0.3;
    add_input(c, wide, reduced)->data = (recipe){FILL_UNIFORM, .centre = 1.2, .spread = 0.5};
    operand *dx = add_optional_output(c, present & 1, type, shape, 1);
    operand *sums[2];
    for (int i = 0; i < 2; i++)
        sums[i] = add_optional_output(c, present & 2 << i, wide, reduced, 1);
    bool has_prologue = maybe_prologue(c, dy, false);
    if (chance(&c->dice, 50))
        has_prologue |= maybe_prologue(c, x, false);
    for (int i = 0; i < 2; i++)
        if (sums[i])
            sums[i]->scale = sum_scale(group_size(shape, reduced), has_prologue);
    maybe_epilogue(c, dx, 60);
}

const op_cases reduce_cases = {build_reduce, 90};
const op_cases norm_cases = {build_norm, 42};
const op_cases norm_backprop_cases = {build_norm_backprop, 42};
