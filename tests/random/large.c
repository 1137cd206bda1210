/* The first op of a large graph, its opening. Each is just large enough for the kernels that
 * backends keep for large work, on a GPU with one compute unit. The reference is slow, so they are
 * no larger. */
#include "maker.h"

/* Mostly a multiple of 16, which the fastest paths need. */
static int64_t draw_size(maker *m, int64_t least, int64_t most)
{
    int64_t size = roll(&m->dice, least, most);
    return chance(&m->dice, 60) ? (size + 15) / 16 * 16 : size;
}

/* Sometimes computed, so that the large op may get a prologue. */
static tn_node draw_source(maker *m, tn_type type, tn_shape shape)
{
    tn_node x = draw_leaf(m, type, shape, 25);
    return elements_of(x) < 50000 && chance(&m->dice, 25) ? with_noise(m, function_step(m, x)) : x;
}

static tn_node product_of(maker *m, tn_type type, int64_t rows, int64_t columns, int64_t depth)
{
    int64_t flags = roll(&m->dice, 0, TN_GEMM_TRANSPOSE_A | TN_GEMM_TRANSPOSE_B);
    tn_node x = draw_source(
        m, type, flags & TN_GEMM_TRANSPOSE_A ? TN_SHAPE(depth, rows) : TN_SHAPE(rows, depth));
    tn_node weights = draw_weights(
        m, type, flags & TN_GEMM_TRANSPOSE_B ? TN_SHAPE(columns, depth) : TN_SHAPE(depth, columns),
        depth);
    return tn_gemm(x, weights, maybe_operand(m, x, TN_SHAPE(columns)), 1, 1, (uint32_t)flags);
}

static tn_node large_product(maker *m, tn_type type)
{
    static const struct {
        int percent[2];       /* on the host, and on a GPU */
        int64_t ranges[3][2]; /* of the rows, the columns and the depth */
    } forms[] = {
        {{35, 10}, {{64, 100}, {64, 100}, {64, 100}}},    /* tiles; cooperative in 16 bits */
        {{25, 20}, {{150, 200}, {150, 200}, {190, 220}}}, /* cooperative in split precision */
        {{30, 30}, {{8, 70}, {8, 70}, {600, 2500}}},      /* slices and splits */
        {{7, 10}, {{512, 540}, {33, 70}, {250, 270}}},    /* a factor is copied first */
        {{3, 30}, {{512, 530}, {512, 530}, {64, 80}}},    /* cooperative packed */
    };
    size_t chosen = 0;
    for (int64_t rest = roll(&m->dice, 0, 99); rest >= forms[chosen].percent[m->recipe.for_gpu];)
        rest -= forms[chosen++].percent[m->recipe.for_gpu];
    int64_t sizes[3];
    for (int i = 0; i < 3; i++)
        sizes[i] = draw_size(m, forms[chosen].ranges[i][0], forms[chosen].ranges[i][1]);
    return product_of(m, type, sizes[0], sizes[1], sizes[2]);
}

/* A few rows, summed in several blocks into a result that may take the residual's memory. */
static tn_node residual_block(maker *m, tn_type type)
{
    int64_t rows = PICK(&m->dice, 1, 1, 2, 7), width = draw_size(m, 17, 64);
    int64_t depth = draw_size(m, 400, 1200);
    tn_node x = product_of(m, type, rows, width, 8);
    tn_node y = tn_matmul(x, draw_weights(m, type, TN_SHAPE(width, depth), width));
    y = tn_matmul(tn_tanh(y), draw_weights(m, type, TN_SHAPE(depth, width), depth));
    return PICK(&m->dice, 0, 1) ? tn_add(y, x) : tn_multiply(y, x);
}

/* The sizes reach two kernels. Winograd's needs 32 channels and 32 blocks of 4x4 results, or on a
 * GPU 64 and 128. That for split precision needs 64 channels. */
static tn_node large_convolution(maker *m, tn_type type)
{
    tn_window_options window = tn_square_window(3, 1, 1);
    int64_t form = m->recipe.for_gpu && chance(&m->dice, 25) ? 0 : roll(&m->dice, 0, 4);
    int64_t channels = form == 0 ? 64 : PICK(&m->dice, 32, 32, 48);
    int64_t filters = form == 0 ? 64 : 32, side = form == 0 ? 8 : roll(&m->dice, 13, 16);
    if (form == 0 && m->recipe.for_gpu && chance(&m->dice, 80))
        side = roll(&m->dice, 29, 32);
    if (form == 1) {
        window = tn_square_window(3, roll(&m->dice, 1, 2), 1);
        window.groups = filters = channels = draw_size(m, 8, 80);
    } else if (form == 2) {
        int64_t extent = PICK(&m->dice, 1, 3, 5);
        window = tn_square_window(extent, 2, extent / 2);
        channels = PICK(&m->dice, 1, 3, 20);
    }
    bool channels_last = chance(&m->dice, 75);
    tn_node x = channels_last ? tn_permute(draw_source(m, type, TN_SHAPE(2, side, side, channels)),
                                           TN_SHAPE(0, 3, 1, 2))
                              : draw_source(m, type, TN_SHAPE(2, channels, side, side));
    tn_shape shape =
        TN_SHAPE(filters, window.groups ? 1 : channels, window.extent[0], window.extent[1]);
    tn_node weights = draw_weights(m, type, shape, tn_shape_elements(shape) / filters);
    x = tn_conv(x, weights, maybe_operand(m, x, TN_SHAPE(filters)), &window);
    /* This gives the result's gradient its channels last too. */
    if (channels_last && chance(&m->dice, side > 16 ? 100 : 30))
        return tn_permute(x, TN_SHAPE(0, 2, 3, 1));
    if (chance(&m->dice, 40))
        x = norm_step(m, with_noise(m, x));
    return chance(&m->dice, 40) ? pool_step(m, with_noise(m, x)) : x;
}

/* Reduces or normalises rows of three lengths: those that a group of threads shares, those too
 * long for its registers, and those whose sums are made in parts. */
static tn_node long_lines(maker *m, tn_type type)
{
    int64_t form = roll(&m->dice, 0, m->recipe.for_gpu ? 2 : 7), axis = form != 1;
    tn_shape shape = TN_SHAPE(1, 32);
    if (form == 0)
        shape.sizes[1] = draw_size(m, 99000, 100000);
    else if (form == 1)
        shape.sizes[0] = draw_size(m, 3100, 3200);
    else
        shape = TN_SHAPE(form + 3, draw_size(m, 200, 3000));
    tn_node x = draw_source(m, type, shape);
    switch (roll(&m->dice, 0, 6)) {
    case 0:
        return softmax_step(m, x);
    case 1:
        return reduction_step(m, x);
    case 2:
        return tn_reduce(x, TN_METHOD_SUM, TN_SHAPE(axis), false);
    case 3:
    case 4: /* in f32, and scaled, since the probabilities are too small to show an error */
        x = tn_softmax(tn_cast(x, TN_F32), (int)axis);
        return tn_cast(tn_multiply(x, tn_scalar(x, (double)shape.sizes[axis])), type);
    default:
        return tn_normalize(x, NULL, NULL, PICK(&m->dice, TN_METHOD_STANDARD, TN_METHOD_RMS),
                            TN_SHAPE(axis), 0.1, NULL);
    }
}

/* A table whose rows are each read many times, or seldom. */
static tn_node large_table(maker *m, tn_type type)
{
    int64_t rows = PICK(&m->dice, 24, 96, 768, 1500), width = draw_size(m, 8, 48);
    int64_t batch = roll(&m->dice, 20, 600), slots = PICK(&m->dice, 4, 13, 32);
    tn_node table = draw_weights(m, type, TN_SHAPE(rows, width), slots);
    if (chance(&m->dice, 20))
        return tn_gather(table, draw_indices(m, TN_SHAPE(batch), 0, rows - 1), 0);
    tn_node index = draw_indices(m, TN_SHAPE(batch, slots), -1, rows - 1);
    tn_node values = maybe_operand(m, table, TN_SHAPE(batch, slots));
    return tn_sparse_affine(table, index, values, maybe_operand(m, table, TN_SHAPE(width)));
}

/* Queries, keys and values side by side, as one product makes them, over several tiles. */
static tn_node large_attention(maker *m, tn_type type)
{
    int64_t tokens = draw_size(m, 70, 200), size = PICK(&m->dice, 16, 40, 64, 80);
    tn_node parts[3];
    tn_split(draw_source(m, type, TN_SHAPE(1, tokens, 6, size)), 2, NULL, 3, parts);
    for (int i = 0; i < 3; i++)
        parts[i] = tn_transpose(parts[i], 1, 2);
    tn_attention_options options = {sizeof options,
                                    .flags = chance(&m->dice, 60) ? TN_ATTENTION_CAUSAL : 0};
    return tn_attention(parts[0], parts[1], parts[2], NULL, &options);
}

tn_node draw_large_opening(maker *m, tn_type type)
{
    static tn_node (*const openings[])(maker *, tn_type) = {
        large_product,     large_product,     large_product,     large_product,
        large_convolution, large_convolution, large_convolution, long_lines,
        long_lines,        large_table,       residual_block,    large_attention};
    return PICK_FROM(&m->dice, openings)(m, type);
}
