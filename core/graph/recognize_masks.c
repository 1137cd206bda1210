/* Turns the masks of spelled-out attention into the flags and the one mask of the primitive.
 *
 * A hard mask hides a score with -infinity. A soft one uses a very low number, and differs in a row
 * that it hides throughout: that row attends to its hidden keys, even to later ones. So a soft
 * causal mask becomes the flag only where no such row can exist. */
#include "graph/recognize.h"

#include <math.h>

/* Which of the masks that are bands become flags. */
typedef enum absorbed { ABSORB_ALL, ABSORB_HARD, ABSORB_NONE } absorbed;

typedef struct mask_builder {
    trail *path;
    absorbed absorbs;
    int64_t rows, columns;
    tn_shape shape, own_shape; /* of the scores: as wanted, and where the present mask is applied */
    tn_type type;              /* of the bias */
    band visible;
    tn_node seen, bias; /* the rest of the hard masks, and all else; NULL while there is none */
    tn_node up_to;      /* a mask_up_to that is absorbed, or NULL */
    bool absorbed_soft;
    bool is_overwritten; /* a soft mask will overwrite the present one, so that is not hard */
} mask_builder;

bool hides_score(double value, tn_type type)
{
    /* The usual -1e9 may have been rounded to bf16, or scaled with the scores. */
    return value <= (type == TN_F16 ? -65504 : -1e7);
}

/* It only marks the node, as a bool has no gradient. */
static void up_to_gradient(tn_node node, const tn_node *dy, const bool *wanted, tn_node *gradients)
{
    (void)node, (void)dy, (void)wanted;
    gradients[0] = NULL;
}

tn_node mask_up_to(tn_node length, int64_t rows, int64_t columns, int64_t window)
{
    BEGIN_OP("mask", length);
    tn_node own = tn_add(
        tn_reshape(length, TN_SHAPE(-1, 1, 1, 1)),
        tn_reshape(tn_range(scope.graph, length->type, rows, -(double)rows, 1), TN_SHAPE(-1, 1)));
    tn_node behind = tn_subtract(own, tn_range(scope.graph, length->type, columns, 0, 1));
    tn_node seen = tn_greater_equal(behind, tn_scalar(behind, 0));
    window = window < columns ? window : 0;
    if (window)
        seen = tn_and(seen, tn_less(behind, tn_scalar(behind, (double)window)));
    tn_node marked = with_gradient(up_to_gradient, NODES(seen, length));
    if (!graph_failed(scope.graph))
        marked->as.constants[0] = (double)window;
    return marked;
}

static band overlap(band a, band b)
{
    return (band){a.first > b.first ? a.first : b.first, a.last < b.last ? a.last : b.last};
}

static bool is_everything(const mask_builder *b, band keys)
{
    return keys.first == 1 - b->rows && keys.last == b->columns - 1;
}

static bool is_hard(const mask_builder *b, double hidden)
{
    return hidden == -INFINITY && !b->is_overwritten;
}

static bool overwrites_softly(const score_mask *masks, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (masks[i].overwrites && masks[i].value != -INFINITY)
            return true;
    return false;
}

/* Whether a mask that lets these keys through is dealt with, with no tensor. */
static bool absorb(mask_builder *b, band keys, double hidden)
{
    bool is_soft = !is_hard(b, hidden);
    if (is_everything(b, keys))
        return true;
    if (b->absorbs == ABSORB_NONE || (is_soft && b->absorbs == ABSORB_HARD))
        return false;
    b->absorbed_soft |= is_soft;
    b->visible = overlap(b->visible, keys);
    return true;
}

/* Exporters often stretch a mask before they compute with it. This computes first. */
static tn_node compact(trail *path, tn_node x)
{
    x = look_through(path, x);
    size_t start = path->count;
    if (x->kind != NODE_ELEMENTWISE || !bypass(path, x))
        return x;
    tn_node inputs[3];
    tn_shape shape = TN_SCALAR;
    for (uint32_t i = 0; i < x->input_count; i++) {
        tn_node input = x->inputs[i];
        inputs[i] = input->kind == NODE_FILL ? refill(input, input->type, TN_SCALAR)
                                             : tn_cast(compact(path, input), input->type);
        broadcast_shapes(&shape, inputs[i]->shape);
    }
    if (tn_shape_elements(shape) < tn_shape_elements(x->shape))
        return node_add_elementwise(*x, inputs, x->input_count);
    path->count = start;
    return x;
}

/* The part of the present mask that has to stay a tensor. */
static tn_node as_operand(mask_builder *b, tn_node x)
{
    x = compact(b->path, x);
    if (tn_shape_equal(b->own_shape, b->shape) || x->shape.rank <= 2)
        return x;
    return tn_reshape(tn_broadcast(x, b->own_shape), b->shape);
}

static tn_node both(tn_node a, tn_node b)
{
    return a && b ? tn_and(a, b) : a ? a : b;
}

/* Where `condition` is `wanted`, less the bands among its terms that are absorbed; or NULL. */
static tn_node visible_where(mask_builder *b, tn_node condition, bool wanted, double hidden)
{
    tn_node x = look_through(b->path, condition);
    if (is_instruction(x, TN_CODE_NOT) && bypass(b->path, x))
        return visible_where(b, x->inputs[0], !wanted, hidden);
    if (is_instruction(x, wanted ? TN_CODE_AND : TN_CODE_OR) && bypass(b->path, x)) {
        tn_node first = visible_where(b, x->inputs[0], wanted, hidden);
        return both(first, visible_where(b, x->inputs[1], wanted, hidden));
    }
    if (x->gradient == up_to_gradient && wanted && !b->up_to && b->absorbs != ABSORB_NONE &&
        is_hard(b, hidden) && b->shape.rank == 4 && tn_shape_equal(b->own_shape, b->shape) &&
        x->shape.sizes[2] == b->rows && last_size(x) == b->columns) {
        b->up_to = x;
        return NULL;
    }
    band keys;
    double outside;
    if (find_band(b->path, x, b->rows, b->columns, wanted, &keys, &outside) &&
        absorb(b, keys, hidden))
        return NULL;
    x = as_operand(b, x);
    return wanted ? x : tn_not(x);
}

static tn_node bias_value(const mask_builder *b, tn_node like, double value)
{
    return tn_fill(like->graph, b->type, TN_SCALAR, value);
}

static void add_bias_term(mask_builder *b, tn_node term)
{
    b->bias = b->bias ? tn_add(tn_cast(b->bias, b->type), tn_cast(term, b->type)) : term;
}

static void hide_unless(mask_builder *b, tn_node condition, bool wanted, double hidden,
                        bool overwrites)
{
    tn_node seen = visible_where(b, condition, wanted, hidden);
    if (!seen)
        return;
    if (is_hard(b, hidden))
        b->seen = both(b->seen, seen);
    else if (overwrites && b->bias)
        b->bias = tn_where(seen, tn_cast(b->bias, b->type), bias_value(b, seen, hidden));
    else
        add_bias_term(b, tn_where(seen, bias_value(b, seen, 0), bias_value(b, seen, hidden)));
}

/* Takes where(condition, 0, hidden) or its mirror image. */
static bool add_choice(mask_builder *b, tn_node x, double factor)
{
    double values[2];
    size_t start = b->path->count;
    if (is_instruction(x, TN_CODE_WHERE) && find_number(b->path, x->inputs[1], &values[0]) &&
        find_number(b->path, x->inputs[2], &values[1])) {
        bool keeps_if = values[0] == 0;
        double hidden = factor * values[keeps_if];
        if (values[!keeps_if] == 0 && hides_score(hidden, x->type) && bypass(b->path, x)) {
            hide_unless(b, x->inputs[0], keeps_if, hidden, false);
            return true;
        }
    }
    b->path->count = start;
    return false;
}

static void add_mask(mask_builder *b, tn_node term, double factor)
{
    tn_node x = look_through(b->path, term);
    if (add_choice(b, x, factor))
        return;
    band keys;
    double outside;
    if (find_band(b->path, x, b->rows, b->columns, 0, &keys, &outside) &&
        (outside == 0 || hides_score(factor * outside, x->type)) &&
        absorb(b, keys, factor * outside))
        return;
    if (is_instruction(x, TN_CODE_ADD) && bypass(b->path, x)) {
        add_mask(b, x->inputs[0], factor);
        add_mask(b, x->inputs[1], factor);
        return;
    }
    x = as_operand(b, x);
    add_bias_term(b, factor == 1 ? x : times(tn_cast(x, b->type), factor));
}

static void apply_masks(mask_builder *b, const score_mask *masks, size_t count)
{
    for (size_t i = count; i-- > 0;) {
        b->own_shape = masks[i].shape;
        b->is_overwritten = overwrites_softly(masks, i);
        if (masks[i].overwrites)
            hide_unless(b, masks[i].node, masks[i].keeps_if, masks[i].value, true);
        else
            add_mask(b, masks[i].node, masks[i].value);
    }
}

/* Finds flags and a window that let exactly the visible band through. */
static bool express_band(const mask_builder *b, tn_attention_options *options)
{
    band keys = b->visible, all = {1 - b->rows, b->columns - 1};
    options->flags = 0;
    options->window = 0;
    options->length = NULL;
    if (b->up_to) {
        options->flags = TN_ATTENTION_CAUSAL | TN_ATTENTION_ALIGN_END;
        options->window = (int64_t)b->up_to->as.constants[0];
        options->length = b->up_to->inputs[1];
    }
    if (b->up_to || is_everything(b, keys))
        return is_everything(b, keys);
    for (; options->flags <= (TN_ATTENTION_CAUSAL | TN_ATTENTION_ALIGN_END); options->flags++) {
        int64_t own = options->flags & TN_ATTENTION_ALIGN_END ? b->columns - b->rows : 0;
        bool is_causal = options->flags & TN_ATTENTION_CAUSAL;
        int64_t window = keys.first > all.first ? own - keys.first + 1
                         : is_causal            ? 0
                                                : keys.last - own + 1;
        band made = window ? (band){own - window + 1, own + window - 1} : all;
        made.last = is_causal ? own : made.last;
        made = overlap(made, all);
        options->window = window;
        if (window >= 0 && made.first == keys.first && made.last == keys.last)
            return true;
    }
    return false;
}

static bool every_row_sees_a_key(const mask_builder *b)
{
    band keys = b->visible;
    return !b->seen && !b->bias && !b->up_to && keys.first <= keys.last && keys.last >= 0 &&
           keys.first <= b->columns - b->rows;
}

/* The primitive adds its mask, so a row in which a soft mask overwrites every score has to get
 * scores of 0. This finds the other rows. */
static tn_node rows_with_scores(mask_builder b, const score_mask *masks, size_t count)
{
    apply_masks(&b, masks, count);
    for (size_t i = 0; i < count; i++) {
        b.own_shape = masks[i].shape;
        if (masks[i].overwrites)
            b.seen = both(b.seen, visible_where(&b, masks[i].node, masks[i].keeps_if, 0));
    }
    if (!b.seen || b.seen->shape.rank == 0)
        return b.seen;
    return reduce_axes(b.seen, TN_METHOD_MAX, 1U << (b.seen->shape.rank - 1));
}

joined_masks join_masks(trail *path, const score_mask *masks, size_t count, tn_shape shape)
{
    joined_masks joined = {.options.size = sizeof joined.options};
    mask_builder empty = {
        path,  ABSORB_ALL,    shape.sizes[shape.rank - 2], shape.sizes[shape.rank - 1],
        shape, .type = TN_F32};
    empty.visible = (band){1 - empty.rows, empty.columns - 1};
    for (size_t i = 0; i < count; i++)
        empty.type = masks[i].type == TN_F64 ? TN_F64 : empty.type;
    size_t start = path->count, steps = path->steps;
    mask_builder b;
    do {
        path->count = start;
        path->steps = steps;
        b = empty;
        apply_masks(&b, masks, count);
        empty.absorbs++;
    } while ((b.absorbed_soft && !every_row_sees_a_key(&b)) || !express_band(&b, &joined.options));

    joined.mask = b.bias ? b.bias : b.seen;
    if (b.bias && b.seen)
        joined.mask = tn_where(b.seen, b.bias, tn_scalar(b.bias, -INFINITY));
    empty.absorbs = ABSORB_NONE;
    if (b.bias && overwrites_softly(masks, count))
        joined.has_scores = rows_with_scores(empty, masks, count);
    return joined;
}
