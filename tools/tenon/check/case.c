/* The choices that every case makes: its character, types, sizes and operands. */
#include "case.h"

#include <math.h>

static void start_empty_case(check_case *c, tn_op_kind kind)
{
    *c = (check_case){.op = {.size = sizeof c->op, .kind = kind}, .plain = true};
    c->op.inputs = c->inputs;
    c->op.outputs = c->outputs;
}

void start_plain_case(check_case *c, tn_op_kind kind, tn_type type)
{
    start_empty_case(c, kind);
    c->type = type;
}

void start_case(check_case *c, tn_op_kind kind, const profile *device, dice seed, int64_t number)
{
    start_empty_case(c, kind);
    c->dice = seed;
    c->device = *device;
    c->number = number;
    dice *d = &c->dice;

    /* Fixed by the number, so that even a few cases hold each size and a plain f32 one. Every
     * fifth uses no feature, as the core falls back on such forms. */
    c->size = number % 4 == 3 ? SIZE_LARGE : number % 4 == 2 ? SIZE_TINY : SIZE_MEDIUM;
    if (number % 5 == 0)
        c->device.features = 0;
    if (number % 10 == 0)
        return;
    c->plain = false;
    if (number % 3 == 1 && may_use(c, TN_FEATURE_VARYING_SIZES))
        c->op.hints = TN_HINT_VARYING_SIZES;
    c->aligned = chance(d, c->size == SIZE_LARGE ? 50 : 25);
    c->layout = PICK(d, LAYOUT_ROW_MAJOR, LAYOUT_USUAL, LAYOUT_USUAL, LAYOUT_ANY, LAYOUT_ANY);
    c->rare_types = chance(d, 15);
    if (c->rare_types)
        c->type = PICK(d, TN_F64, TN_F64, TN_I64, TN_I16, TN_I8, TN_F32);
    else if (chance(d, 55))
        c->type = PICK(d, TN_F16, TN_F16, TN_F16, TN_BF16, TN_BF16, TN_I32, TN_U8, TN_BOOL);
}

void finish_case(check_case *c)
{
    bool has_constants = false;
    for (uint32_t i = 0; i < c->operand_count; i++)
        has_constants |= (c->operands[i].view.flags & TN_OPERAND_CONSTANT) != 0;
    if (!c->rounds)
        c->rounds = (c->size == SIZE_LARGE ? 1 : 2) + has_constants;
    lay_out(c);
}

bool may_use(const check_case *c, uint64_t feature)
{
    return !c->plain && (c->device.features & feature) == feature;
}

bool sometimes(check_case *c, int percent)
{
    return !c->plain && chance(&c->dice, percent);
}

double accuracy_of(tn_type type)
{
    if (type == TN_F16 || type == TN_BF16)
        return type == TN_F16 ? 2e-3 : 1.6e-2;
    return type == TN_F32 ? 1e-5 : type == TN_F64 ? 1e-12 : 0;
}

tn_type any_type(check_case *c)
{
    c->accuracy = accuracy_of(tn_type_widen(c->type));
    return c->type;
}

tn_type number_type(check_case *c)
{
    if (c->type == TN_BOOL)
        c->type = TN_F32;
    return any_type(c);
}

tn_type float_type(check_case *c)
{
    if (!tn_type_is_float(c->type))
        c->type = TN_F32;
    return any_type(c);
}

void choose_precision(check_case *c)
{
    if (c->type == TN_F16 || c->type == TN_BF16)
        c->accuracy = 2e-4; /* tensor cores truncate their f32 sums */
    if (c->type != TN_F32)
        return;
    tn_precision wish = roll(&c->dice, TN_PRECISION_FULL, TN_PRECISION_HALF);
    if (wish == TN_PRECISION_SPLIT && may_use(c, TN_FEATURE_SPLIT_PRECISION))
        c->op.precision = wish;
    if (wish == TN_PRECISION_HALF && may_use(c, TN_FEATURE_HALF_PRECISION)) {
        c->op.precision = wish;
        c->accuracy = accuracy_of(TN_F16);
    }
}

int64_t element_budget(const check_case *c)
{
    if (c->size == SIZE_LARGE)
        return c->device.large ? 1 << 21 : 1 << 18;
    return c->size == SIZE_TINY ? 100 : c->device.large ? 1 << 16 : 1 << 14;
}

int64_t work_budget(const check_case *c)
{
    return element_budget(c) * (c->size == SIZE_TINY ? 8 : c->size == SIZE_MEDIUM ? 32 : 96);
}

int64_t draw_size(check_case *c, int64_t most)
{
    int64_t tile = 1;
    while (tile < 256 && tile * 2 <= most)
        tile *= 2;
    tile >>= roll(&c->dice, 0, tile > 32 ? 2 : 0);
    int64_t edge = most / tile * tile;
    if (c->aligned)
        return edge;
    if (chance(&c->dice, 40))
        return roll(&c->dice, most / 2 + 1, most);
    int64_t size = edge + roll(&c->dice, -1, 1);
    return size < 1 || size > most ? most : size;
}

void draw_sizes(check_case *c, int64_t *sizes, int64_t count, int64_t budget)
{
    /* Each size takes a share of the budget's logarithm: alike, or very unlike, as when a long
     * sum has few results. */
    double shares[TN_MAX_RANK], remaining = 0;
    bool lopsided = sometimes(c, 45);
    for (int64_t i = 0; i < count; i++) {
        double share = roll_real(&c->dice);
        shares[i] = lopsided ? 1e-3 + share * share : 1.5 + share;
        remaining += shares[i];
    }
    if (c->size != SIZE_LARGE && !c->plain)
        budget = (budget >> roll(&c->dice, 0, 4)) + 1;
    for (int64_t i = 0; i < count; i++) {
        double most = pow((double)budget, shares[i] / remaining);
        sizes[i] = draw_size(c, most < 1 ? 1 : (int64_t)most);
        budget /= sizes[i];
        remaining -= shares[i];
    }
}

tn_shape draw_shape(check_case *c, int64_t rank)
{
    tn_shape shape = {.rank = rank};
    draw_sizes(c, shape.sizes, rank, element_budget(c));
    return shape;
}

tn_shape shape_of(const operand *x)
{
    tn_shape shape = {.rank = x->view.rank};
    for (uint32_t axis = 0; axis < x->view.rank; axis++)
        shape.sizes[axis] = x->view.shape[axis];
    return shape;
}

static operand *add_operand(check_case *c, tn_type type, tn_shape shape)
{
    operand *x = &c->operands[c->operand_count++];
    x->view = (tn_operand){.size = sizeof x->view, .type = type, .rank = shape.rank};
    for (int64_t axis = 0; axis < shape.rank; axis++)
        x->view.shape[axis] = shape.sizes[axis];
    x->data = (recipe){.filling = FILL_UNIFORM, .spread = sqrt(3)}; /* a mean square of 1 */
    return x;
}

operand *add_input(check_case *c, tn_type type, tn_shape shape)
{
    operand *input = add_operand(c, type, shape);
    input->slot = c->op.input_count++;
    c->inputs[input->slot] = &input->view;
    return input;
}

operand *add_indices(check_case *c, filling how, tn_shape shape, int64_t limit)
{
    operand *indices = add_input(c, sometimes(c, 25) ? TN_I64 : TN_I32, shape);
    indices->data = (recipe){.filling = how, .limit = limit};
    indices->data.bad_indices = may_use(c, TN_FEATURE_CHECKS_INDICES) && chance(&c->dice, 20);
    return indices;
}

operand *add_output(check_case *c, tn_type type, tn_shape shape, double scale)
{
    operand *output = add_operand(c, type, shape);
    output->is_output = true;
    output->exact = !tn_type_is_float(type);
    output->scale = scale;
    output->slot = c->op.output_count++;
    c->outputs[output->slot] = &output->view;
    return output;
}

operand *add_optional_output(check_case *c, bool present, tn_type type, tn_shape shape,
                             double scale)
{
    if (present)
        return add_output(c, type, shape, scale);
    c->op.output_count++;
    return NULL;
}

void skip_input(check_case *c)
{
    c->op.input_count++;
}

void maybe_constant(check_case *c, operand *input)
{
    if (!sometimes(c, 30))
        return;
    input->view.flags |= TN_OPERAND_CONSTANT;
    if (may_use(c, TN_FEATURE_LAYOUTS) && chance(&c->dice, 80))
        input->view.flags |= TN_OPERAND_PACKABLE;
}

double maybe_huge(check_case *c, operand *input)
{
    const double factor = 32768; /* so that the usual spread stays finite */
    if (input->view.type != TN_F16 || !sometimes(c, 50))
        return 1;
    input->data.spread *= factor;
    return factor;
}

bool maybe_overflowing(check_case *c, operand *terms, operand *sums)
{
    double factor = may_use(c, TN_FEATURE_EPILOGUES) ? maybe_huge(c, terms) : 1;
    if (factor == 1)
        return false;
    sums->scale *= factor;
    maybe_epilogue(c, sums, 100);
    return true;
}

bool maybe_specials(check_case *c, operand *input, unsigned specials)
{
    if (tn_type_is_float(input->view.type) && sometimes(c, 20))
        input->data.specials = specials & (unsigned)roll(&c->dice, 1, SPECIAL_ANY);
    return input->data.specials != 0;
}
