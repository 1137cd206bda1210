/* Fills the image of a case. Whatever must not be read is poison, which is NaN in every float
 * type. Round the outputs lie bytes that change when something is added to them. */
#include "case.h"

#include <math.h>
#include <string.h>

/* The state of filling one operand in one round. */
typedef struct filler {
    dice dice;
    const recipe *data;
    tn_type type;
    int round;
    uint32_t slot;
    int64_t special_period; /* about one element in so many is special, or a bad index */
    int64_t row;            /* elements on the last axis */
    bool small, crowded;    /* integers are small; indices mostly name the same few rows */
} filler;

/* Beside the obvious ones: ties and overflow in f16 and bf16, an f16 subnormal, the neighbours of
 * a half and of 2^23 for rounding, and the end of i32. */
static const double special_reals[] = {
    0,           -0.0,       1,       -1,         0.5,    -0.5,          1.5,       2.5,
    -2.5,        2,          -2,      3,          -4,     100,           -100,      1000,
    1e-30,       1e30,       -1e30,   65520,      0x1p31, INFINITY,      -INFINITY, NAN,
    1 + 0x1p-11, 1 + 0x3p-8, 0x3p-25, 0x1p23 + 1, -13.24, 0.5 - 0x1p-25,
};

static const int64_t special_integers[] = {
    0,         1,         -1,        2,         -2,        7,
    -7,        31,        32,        33,        63,        64,
    127,       128,       255,       256,       -128,      -129,
    32767,     32768,     65536,     46341,     16777217,  INT32_MAX,
    INT32_MIN, INT64_MAX, INT64_MIN, 1LL << 32, -16777219, (1LL << 53) + 1,
};

/* The first two inputs together go through every pair. */
static size_t sweep_place(const filler *f, int64_t number, size_t count)
{
    size_t place = (size_t)number;
    return (f->slot == 0 ? place : f->slot == 1 ? place / count : place / count + place) % count;
}

static double signed_unit(filler *f)
{
    return 2 * roll_real(&f->dice) - 1;
}

static double sweep_real(filler *f, int64_t number)
{
    static const double magnitudes[SWEEP_ROUNDS] = {0, 1e-4, 0.05, 1, 8, 80, 0.01};
    double limit = f->data->spread;
    if (f->round == 0) {
        double special = special_reals[sweep_place(f, number, COUNT_OF(special_reals))];
        bool is_extreme = isnormal(special) && (fabs(special) > 1e4 || fabs(special) < 1e-4);
        return limit != 0 && is_extreme ? 7 : special;
    }
    double magnitude = limit != 0 ? fmin(limit, magnitudes[f->round]) : magnitudes[f->round];
    return (f->round == SWEEP_ROUNDS - 1) + magnitude * signed_unit(f);
}

static int64_t sweep_integer(filler *f, int64_t number)
{
    static const int bits[SWEEP_ROUNDS] = {0, 3, 8, 17, 32, 40, 64};
    if (f->round == 0)
        return special_integers[sweep_place(f, number, COUNT_OF(special_integers))];
    return (int64_t)roll_bits(&f->dice) >> (64 - bits[f->round]);
}

static double draw_real(filler *f, int64_t number)
{
    const recipe *data = f->data;
    if (data->specials && roll(&f->dice, 1, f->special_period) == 1) {
        unsigned special = data->specials & 1U << roll(&f->dice, 0, 2);
        if (special)
            return special == SPECIAL_NAN        ? NAN
                   : special == SPECIAL_INFINITY ? INFINITY
                                                 : -INFINITY;
    }
    switch (data->filling) {
    case FILL_TIES:
        return (double)roll(&f->dice, -3, 0) + data->centre;
    case FILL_FACTORS: {
        double factor = 1 + data->spread * signed_unit(f);
        return chance(&f->dice, 50) ? factor : -factor;
    }
    case FILL_PROBABILITY:
        return chance(&f->dice, 30) ? 0 : data->spread * roll_real(&f->dice);
    case FILL_SWEEP:
        return sweep_real(f, number);
    default:
        return data->centre + data->spread * signed_unit(f);
    }
}

static int64_t draw_index(filler *f)
{
    int64_t limit = f->data->limit;
    if (f->data->bad_indices && roll(&f->dice, 1, f->special_period) == 1) {
        /* The last is good in its low 32 bits. */
        const int64_t bad[] = {limit, -1, -2, INT32_MAX, INT32_MIN, INT64_C(1) << 32};
        return PICK_FROM(&f->dice, bad);
    }
    if (f->data->filling == FILL_LISTS && !f->small && roll(&f->dice, 0, f->row) == 0)
        return -1;
    bool crowds = f->crowded && limit > 2 && chance(&f->dice, 70);
    return roll(&f->dice, crowds ? limit - 2 : 0, limit - 1);
}

static int64_t draw_integer(filler *f, int64_t number)
{
    switch (f->data->filling) {
    case FILL_INDICES:
    case FILL_LISTS:
        return draw_index(f);
    case FILL_LENGTHS:
        return roll(&f->dice, -1, f->data->limit * 9 / 8 + 1);
    case FILL_TIES:
        return roll(&f->dice, -2, 1);
    case FILL_FACTORS:
        return 2 * roll(&f->dice, -4, 4) + 1;
    case FILL_SWEEP:
        return sweep_integer(f, number);
    default:
        if (f->type == TN_BOOL)
            return roll(&f->dice, 0, 1);
        return f->small ? roll(&f->dice, -9, 9) : (int64_t)roll_bits(&f->dice);
    }
}

static void fill_operand(const operand *x, dice seed, int round, uint8_t *image)
{
    filler f = {seed, &x->data, x->view.type, round, x->slot, .row = 1};
    if (x->view.rank)
        f.row = x->view.shape[x->view.rank - 1];
    f.special_period = PICK(&f.dice, 2, 10, f.row, tn_operand_elements(&x->view) / 8 + 1);
    f.small = chance(&f.dice, 50);
    f.crowded = chance(&f.dice, 25);
    /* A sweep gives a bool every kind of true. */
    tn_type type = f.type == TN_BOOL && x->data.filling == FILL_SWEEP ? TN_U8 : f.type;
    for (walk w = {.operand = x}; walk_on(&w);) {
        if (tn_type_is_float(type)) {
            double real = draw_real(&f, w.count - 1);
            tn_convert(image + w.byte, type, &real, TN_F64, 1);
        } else {
            int64_t integer = draw_integer(&f, w.count - 1);
            tn_convert(image + w.byte, type, &integer, TN_I64, 1);
        }
    }
}

static void poison_past_lengths(const operand *x, uint8_t *image)
{
    walk lengths = {.operand = x->data.ends_at};
    int64_t length = 0;
    for (walk w = {.operand = x}; walk_on(&w);) {
        if (lengths.count == w.coordinates[0] && walk_on(&lengths))
            tn_convert(&length, TN_I64, image + lengths.byte, lengths.operand->view.type, 1);
        if (w.coordinates[1] >= length)
            memset(image + w.byte, POISON, tn_type_size(x->view.type));
    }
}

int constants_generation(const check_case *c, int round)
{
    return round == c->rounds - 1;
}

void fill_image(const check_case *c, int round, uint8_t *image)
{
    enum { NEAR = 256 };
    memset(image, POISON, c->bytes);
    for (const operand *x = c->operands; x < c->operands + c->operand_count; x++)
        if (x->holder == x && (x->is_output || x->alias))
            memset(image + x->start - NEAR, OUTPUT_GUARD,
                   x->extent * tn_type_size(x->view.type) + (size_t)2 * NEAR);

    for (uint32_t i = 0; i < c->operand_count; i++) {
        const operand *x = &c->operands[i];
        if (!x->holder || (x->is_output && x->alias))
            continue;
        int turn = x->view.flags & TN_OPERAND_CONSTANT ? constants_generation(c, round) : round;
        if (!x->is_output || x->adds)
            fill_operand(x, dice_branch(dice_branch(c->dice, i), turn), round, image);
        else
            for (walk w = {.operand = x}; walk_on(&w);)
                memset(image + w.byte, POISON, tn_type_size(x->view.type));
    }
    /* Broadcast elements would be poisoned within the length too. */
    for (const operand *x = c->operands; x < c->operands + c->operand_count; x++)
        if (x->data.ends_at && x->view.strides[0] && x->view.strides[1])
            poison_past_lengths(x, image);
}
