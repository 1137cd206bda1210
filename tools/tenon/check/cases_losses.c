/* Cases for softmax and the cross-entropies. */
#include "case.h"

#include <math.h>

/* Sometimes a few rows as long as a language model's, which no GPU keeps in registers. */
static tn_shape draw_rows(check_case *c)
{
    if (c->size != SIZE_LARGE || !sometimes(c, 50))
        return draw_shape(c, 2);
    int64_t width = draw_size(c, element_budget(c) / PICK(&c->dice, 2, 4, 8));
    return TN_SHAPE(roll(&c->dice, 2, element_budget(c) / width), width);
}

/* Sometimes so far from 0 that exp overflows unless the maximum is subtracted. */
static operand *add_logits(check_case *c)
{
    tn_type type = float_type(c);
    operand *x = add_input(c, type, draw_rows(c));
    x->data.spread = 4;
    if (sometimes(c, 30))
        x->data.centre = (double)PICK(&c->dice, -110, 110);
    return x;
}

static void build_softmax(check_case *c)
{
    operand *x = add_logits(c);
    operand *y = add_output(c, c->type, shape_of(x), 1 / (double)x->view.shape[1]);
    if (!maybe_specials(c, x, SPECIAL_ANY))
        maybe_epilogue(c, y, 20);
}

static operand *add_probabilities(check_case *c, tn_shape shape, double most)
{
    operand *p = add_input(c, float_type(c), shape);
    p->data = (recipe){FILL_PROBABILITY, .spread = most};
    return p;
}

static void build_crossentropy(check_case *c)
{
    tn_shape shape = draw_shape(c, 1);
    operand *p = add_probabilities(c, shape, 1);
    add_probabilities(c, shape, 1);
    operand *y = add_output(c, c->type, shape, 0.3);
    if (sometimes(c, 40))
        return; /* zeros in p give infinity, but 0 where t is 0 too */
    p->data = (recipe){FILL_UNIFORM, .centre = 0.5, .spread = 0.49};
    maybe_epilogue(c, y, 30);
}

static void build_backprop_softmax_crossentropy(check_case *c)
{
    tn_shape shape = draw_shape(c, 1);
    add_probabilities(c, shape, 1);
    add_probabilities(c, shape, 1);
    add_input(c, c->type, shape)->broadcasts = true;
    add_output(c, c->type, shape, 1)->adds = true;
}

static tn_type loss_type(check_case *c)
{
    return may_use(c, TN_FEATURE_WIDE_LOSS) && sometimes(c, 50) ? tn_type_widen(c->type) : c->type;
}

static void build_softmax_crossentropy(check_case *c)
{
    operand *x = add_logits(c);
    tn_shape rows = TN_SHAPE(x->view.shape[0]);
    double width = (double)x->view.shape[1];
    bool dense = sometimes(c, 40);
    if (dense)
        add_probabilities(c, shape_of(x), 3 / width);
    else
        add_indices(c, FILL_INDICES, rows, x->view.shape[1]);
    if (!dense && may_use(c, TN_FEATURE_LABEL_SMOOTHING) && sometimes(c, 50))
        c->op.epsilon = (float)roll(&c->dice, 1, 9) / 10;
    int64_t present = sometimes(c, 50) ? roll(&c->dice, 1, 2) : 3;
    if (present & 2 && sometimes(c, 70))
        add_input(c, loss_type(c), rows)->broadcasts = true;
    else
        skip_input(c);
    operand *loss = add_optional_output(c, present & 1, loss_type(c), rows, 3);
    operand *dx = add_optional_output(c, present & 2, c->type, shape_of(x),
                                      2 / (dense ? width : sqrt(width)));
    if (dx && may_use(c, TN_FEATURE_ALIASING | TN_FEATURE_OVERWRITES_LOGITS) && sometimes(c, 50)) {
        dx->alias = x;
        x->alias = dx;
    }
    if (!maybe_specials(c, x, SPECIAL_MINUS_INFINITY))
        maybe_epilogue(c, loss, 15);
}

const op_cases softmax_cases = {build_softmax, 30};
const op_cases crossentropy_cases = {build_crossentropy, 12};
const op_cases backprop_softmax_crossentropy_cases = {build_backprop_softmax_crossentropy, 12};
const op_cases softmax_crossentropy_cases = {build_softmax_crossentropy, 54};
