/* Cases for matrix products. */
#include "case.h"

#include <math.h>

enum { LONGEST_PRODUCT = 1 << 17 };

/* Batch, M, N and K. */
static void draw_product_sizes(check_case *c, bool batched, int64_t *sizes)
{
    int64_t budget = work_budget(c), most = element_budget(c);
    int64_t form = c->size == SIZE_LARGE && !batched ? roll(&c->dice, 0, 2) : -1;
    sizes[0] = 1;
    if (form == 0) { /* a long sum with few results, which is split among threads */
        sizes[1] = draw_size(c, PICK(&c->dice, 1, 10, 40, 130));
        sizes[2] = draw_size(c, PICK(&c->dice, 1, 10, 40, 130));
        int64_t depth = 2 * most / (sizes[1] + sizes[2]);
        sizes[3] = draw_size(c, depth < LONGEST_PRODUCT ? depth : LONGEST_PRODUCT);
        return;
    }
    if (form == 1) { /* enough results to be given the largest tiles */
        sizes[1] = draw_size(c, (int64_t)sqrt(2 * (double)most) * PICK(&c->dice, 1, 1, 2));
        sizes[2] = draw_size(c, 2 * most / sizes[1]);
        sizes[3] = draw_size(c, 2 * budget / (sizes[1] * sizes[2]));
        return;
    }
    for (;; budget -= budget / 4) {
        draw_sizes(c, batched ? sizes : sizes + 1, batched ? 4 : 3, budget);
        int64_t batch = sizes[0], m = sizes[1], n = sizes[2], k = sizes[3];
        if (batch * m * n <= most && batch * m * k <= most && batch * n * k <= most &&
            k <= LONGEST_PRODUCT)
            return;
    }
}

/* A few rows, as in generating text, or many. */
static void draw_layer_sizes(check_case *c, int64_t *sizes)
{
    draw_product_sizes(c, false, sizes);
    if (!sometimes(c, 45))
        return;
    sizes[1] = PICK(&c->dice, 1, 1, 1, 2, 3, 4, 7);
    draw_sizes(c, sizes + 2, 2, 4 * element_budget(c));
    sizes[3] = sizes[3] < LONGEST_PRODUCT ? sizes[3] : LONGEST_PRODUCT;
}

static tn_shape matrices(tn_shape batch, int64_t rows, int64_t columns)
{
    batch.sizes[batch.rank++] = rows;
    batch.sizes[batch.rank++] = columns;
    return batch;
}

static void build_matmul(check_case *c)
{
    tn_type type = number_type(c);
    choose_precision(c);
    tn_shape batch = {.rank = sometimes(c, 35) ? PICK(&c->dice, 1, 1, 1, 2, 2, 4) : 0};
    int64_t sizes[4];
    if (batch.rank > 0)
        draw_product_sizes(c, true, sizes);
    else
        draw_layer_sizes(c, sizes);
    draw_sizes(c, batch.sizes, batch.rank, sizes[0]);
    int64_t m = sizes[1], n = sizes[2], k = sizes[3];

    operand *a = add_input(c, type, matrices(batch, m, k));
    operand *b = add_input(c, type, matrices(batch, k, n));
    operand *product = add_output(c, type, matrices(batch, m, n), 1);
    b->data.spread /= sqrt((double)k);
    b->broadcasts = batch.rank > 0;
    maybe_constant(c, chance(&c->dice, 80) ? b : a);
    bool is_scaled = type == TN_F32 && c->op.precision != TN_PRECISION_HALF && sometimes(c, 30);
    if (is_scaled) {
        /* Far outside the range of f16, which a split product has to scale for. */
        double factor = chance(&c->dice, 50) ? 1e7 : 1e-7;
        a->data.spread *= factor;
        b->data.spread /= factor;
    }
    if (maybe_specials(c, a, SPECIAL_NAN) || maybe_overflowing(c, a, product))
        return;
    if (!is_scaled)
        maybe_row_prologue(c, a);
    maybe_epilogue(c, product, 65);
}

static void build_integer_product(check_case *c, int64_t m, int64_t n, int64_t k)
{
    c->type = TN_I32;
    any_type(c);
    add_input(c, PICK(&c->dice, TN_U8, TN_I8), TN_SHAPE(m, k));
    maybe_constant(c, add_input(c, PICK(&c->dice, TN_U8, TN_I8), TN_SHAPE(n, k)));
    skip_input(c);
    skip_input(c);
    maybe_epilogue(c, add_output(c, TN_I32, TN_SHAPE(m, n), 1), 50);
}

static operand *add_weight(check_case *c, tn_type type, tn_shape shape, uint32_t flags)
{
    operand *weight = add_input(c, type, shape);
    weight->view.flags = flags;
    return weight;
}

static void build_matmul_quantized(check_case *c)
{
    int64_t sizes[4];
    draw_layer_sizes(c, sizes);
    int64_t m = sizes[1], n = sizes[2];
    if (c->type == TN_U8 || c->type == TN_I8 || sometimes(c, 10)) {
        build_integer_product(c, m, n, sizes[3]);
        return;
    }
    c->type = c->type == TN_F64 ? TN_F32 : c->type;
    tn_type type = float_type(c),
            scale_type = sometimes(c, 40) ? PICK(&c->dice, TN_F16, TN_BF16, TN_F32) : type;
    choose_precision(c);
    c->accuracy = fmax(c->accuracy, accuracy_of(type)); /* the weights may be rounded to it */
    if (sometimes(c, 40) && may_use(c, TN_FEATURE_INT8_PRECISION)) {
        c->op.precision = TN_PRECISION_INT8;
        c->accuracy = accuracy_of(TN_BF16);
    }
    int64_t bits = c->plain ? 4 : PICK(&c->dice, 2, 4, 4, 4, 8, 8);
    int64_t block =
        c->plain ? 32 : PICK(&c->dice, 4, 12, 16, 32, 32, 32, 128, (sizes[3] + 3) / 4 * 4);
    int64_t blocks = (sizes[3] + block - 1) / block, k = blocks * block;
    tn_type stored = bits == 8 && sometimes(c, 40) ? TN_I8 : TN_U8;

    uint32_t flags = sometimes(c, 60) ? TN_OPERAND_CONSTANT : 0;
    operand *a = add_input(c, type, TN_SHAPE(m, k));
    add_weight(c, stored, TN_SHAPE(n, k * bits / 8), flags);
    operand *scale = add_weight(c, scale_type, TN_SHAPE(n, blocks), flags);
    scale->broadcasts = true;
    scale->data.spread = 4 / (sqrt((double)k) * (double)(1 << bits));
    if (sometimes(c, 50)) {
        operand *zero =
            add_weight(c, chance(&c->dice, 70) ? stored : scale_type, TN_SHAPE(n, blocks), flags);
        zero->broadcasts = true;
        zero->data =
            zero->view.type == TN_U8 ? (recipe){FILL_INDICES, .limit = 1 << bits} : zero->data;
    } else {
        skip_input(c);
    }
    operand *product = add_output(c, type, TN_SHAPE(m, n), 1);
    if (maybe_specials(c, a, SPECIAL_NAN))
        return;
    maybe_row_prologue(c, a);
    maybe_epilogue(c, product, 65);
}

const op_cases matmul_cases = {build_matmul, 90};
const op_cases matmul_quantized_cases = {build_matmul_quantized, 90};
