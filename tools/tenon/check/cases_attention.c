/* Cases for attention and its gradient. */
#include "case.h"

#include <math.h>

typedef struct attention_sizes {
    int64_t batch, heads, key_heads, queries, keys, depth, width;
} attention_sizes;

static int64_t draw_head_size(check_case *c)
{
    if (c->size == SIZE_TINY)
        return roll(&c->dice, 1, 9);
    if (c->aligned || !sometimes(c, 25))
        return PICK(&c->dice, 16, 32, 40, 64, 64, 64, 80, 96, 128, 128, 192, 256);
    return roll(&c->dice, 1, 100);
}

static attention_sizes draw_attention_sizes(check_case *c)
{
    attention_sizes n = {.batch = roll(&c->dice, 1, 2)};
    n.key_heads = roll(&c->dice, 1, 2);
    n.heads = n.key_heads * (sometimes(c, 35) ? roll(&c->dice, 2, 3) : 1);
    n.depth = draw_head_size(c);
    n.width = sometimes(c, 20) ? draw_head_size(c) : n.depth;
    int64_t tokens[2], pairs = work_budget(c) / (n.batch * n.heads * (n.depth + n.width));
    draw_sizes(c, tokens, 2, c->size == SIZE_LARGE ? pairs / 2 : 4 * pairs + 4);
    /* No operand may be much larger than other ops' are. */
    int64_t most = 2 * element_budget(c) / (n.batch * n.heads * n.depth) + 70;
    n.keys = tokens[0] < most ? tokens[0] : most;
    n.queries = tokens[1] < most ? tokens[1] : most;
    if (sometimes(c, 15))
        n.queries = 1;
    else if (chance(&c->dice, 40))
        n.queries = n.keys = draw_size(c, (int64_t)sqrt((double)(n.queries * n.keys)));
    return n;
}

static void draw_settings(check_case *c, attention_sizes n)
{
    tn_attention_settings *settings = &c->attention;
    *settings = (tn_attention_settings){sizeof *settings, .scale = 1 / sqrt((double)n.depth)};
    settings->flags |= sometimes(c, 55) ? TN_ATTENTION_CAUSAL : 0;
    settings->flags |= sometimes(c, 40) ? TN_ATTENTION_ALIGN_END : 0;
    settings->scale *= sometimes(c, 25) ? (double)PICK(&c->dice, -1, 0, 2) : 1;
    if (sometimes(c, 25))
        settings->window = chance(&c->dice, 90) ? roll(&c->dice, 1, n.keys) : INT64_MAX;
    c->op.attention = settings;
}

static void add_mask(check_case *c, attention_sizes n)
{
    tn_shape shape = TN_SHAPE(n.batch, n.heads, n.queries, n.keys);
    for (int axis = 0; axis < shape.rank; axis++)
        if (chance(&c->dice, axis == 3 ? 10 : 50))
            shape.sizes[axis] = 1;
    tn_type type = PICK(&c->dice, TN_BOOL, c->type, tn_type_widen(c->type));
    operand *mask = add_input(c, type, shape);
    mask->broadcasts = true;
    if (type != TN_BOOL && chance(&c->dice, 50))
        mask->data.specials = SPECIAL_MINUS_INFINITY;
}

/* Adds the inputs that attention shares with its gradient. */
static attention_sizes add_operands(check_case *c)
{
    float_type(c);
    choose_precision(c);
    /* The probabilities may be rounded too. */
    c->accuracy = fmax(c->accuracy, accuracy_of(c->type));
    attention_sizes n = draw_attention_sizes(c);
    draw_settings(c, n);
    add_input(c, c->type, TN_SHAPE(n.batch, n.queries, n.heads, n.depth));
    operand *k = add_input(c, c->type, TN_SHAPE(n.batch, n.keys, n.key_heads, n.depth));
    operand *v = add_input(c, c->type, TN_SHAPE(n.batch, n.keys, n.key_heads, n.width));
    if (sometimes(c, 40))
        add_mask(c, n);
    else
        skip_input(c);
    if (sometimes(c, 30)) {
        operand *length = add_input(c, chance(&c->dice, 25) ? TN_I64 : TN_I32, TN_SHAPE(n.batch));
        length->data = (recipe){FILL_LENGTHS, .limit = n.keys};
        k->data.ends_at = v->data.ends_at = length;
    } else {
        skip_input(c);
    }
    return n;
}

static void build_attention(check_case *c)
{
    attention_sizes n = add_operands(c);
    tn_shape rows = TN_SHAPE(n.batch, n.heads, n.queries);
    operand *y = add_output(c, c->type, TN_SHAPE(n.batch, n.queries, n.heads, n.width),
                            1 / sqrt((double)n.keys));
    for (int statistic = 0; statistic < 2; statistic++)
        add_optional_output(c, !sometimes(c, 40), tn_type_widen(c->type), rows, 1);
    if (sometimes(c, 25))
        c->attention.flags |= TN_ATTENTION_NAN_IF_EMPTY;
    else
        maybe_epilogue(c, y, 25);
}

/* The statistics are near those that the scores would give, and a sum is sometimes 0. */
static void build_attention_backprop(check_case *c)
{
    attention_sizes n = add_operands(c);
    tn_type wide = tn_type_widen(c->type);
    tn_shape rows = TN_SHAPE(n.batch, n.heads, n.queries);
    add_input(c, wide, rows)->data = (recipe){FILL_UNIFORM, .centre = 4, .spread = 1};
    add_input(c, wide, rows)->data = sometimes(c, 30)
                                         ? (recipe){FILL_TIES, .centre = 3}
                                         : (recipe){FILL_UNIFORM, .centre = 3, .spread = 2};
    add_input(c, c->type, TN_SHAPE(n.batch, n.queries, n.heads, n.width));
    add_input(c, wide, rows);
    const double term = 0.02; /* about the size of a probability */
    operand *dq = add_output(c, c->type, shape_of(&c->operands[0]), term * sqrt((double)n.keys));
    for (int i = 1; i < 3; i++)
        add_output(c, c->type, shape_of(&c->operands[i]), term * sqrt((double)n.queries));
    maybe_epilogue(c, dq, 25);
}

const op_cases attention_cases = {build_attention, 40};
const op_cases attention_backprop_cases = {build_attention_backprop, 32};
