/* Quantised weights against plain loops. */
#include "graph/probes.h"

/* Bytes all over their range. */
static tn_node levels(probe *p, tn_type type, tn_shape shape, int count)
{
    double *values = zeros(p, shape);
    for (int64_t i = 0; i < tn_shape_elements(shape); i++)
        values[i] = (double)((i * i * 37 + i * 101 + 7) % count - (type == TN_I8 ? count / 2 : 0));
    return given_values(p, type, shape, values, (size_t)tn_shape_elements(shape));
}

static void check_blocks(probe *p, tn_type type, int bits, bool has_zeros)
{
    enum { ROWS = 3, DEPTH = 16, BLOCKS = 2, WIDTH = 5 };
    int in_byte = 8 / bits;
    tn_shape blocks = TN_SHAPE(WIDTH, BLOCKS), matrix = TN_SHAPE(WIDTH, DEPTH);
    tn_node x = drawn(p, TN_SHAPE(ROWS, DEPTH), -1, 1), scales = drawn(p, blocks, 0.01, 0.02);
    tn_node bytes = levels(p, type, TN_SHAPE(WIDTH, DEPTH / in_byte), 256);
    tn_node zero = has_zeros ? levels(p, type, blocks, 1 << bits) : NULL;
    double *weights = zeros(p, matrix), *products = zeros(p, TN_SHAPE(ROWS, WIDTH));
    for (int i = 0; i < WIDTH * DEPTH; i++) {
        int level = (int)values_of(p, bytes)[i / in_byte], block = i / (DEPTH / BLOCKS);
        level = bits < 8 ? (level >> i % in_byte * bits) % (1 << bits) : level;
        double middle = type == TN_I8 ? 0 : 1 << (bits - 1);
        weights[i] =
            values_of(p, scales)[block] * (level - (zero ? values_of(p, zero)[block] : middle));
        for (int row = 0; row < ROWS; row++)
            products[row * WIDTH + i / DEPTH] +=
                weights[i] * values_of(p, x)[row * DEPTH + i % DEPTH];
    }
    tn_node y = tn_matmul_quantized(x, bytes, scales, zero);
    expect_array(p, tn_dequantize(bytes, scales, zero, bits), matrix, weights);
    expect_array(p, y, TN_SHAPE(ROWS, WIDTH), products);
    if (has_zeros)
        check_gradient(p, y, x, scales);
    else
        check_gradient(p, y, x);
}

void quantized_products(probe *p)
{
    check_blocks(p, TN_U8, 2, true);
    check_blocks(p, TN_U8, 4, false);
    check_blocks(p, TN_U8, 8, false);
    check_blocks(p, TN_I8, 8, true);
}

void integer_products(probe *p)
{
    tn_node bytes = vector(p, TN_U8, 0x1b, 0xf0);
    expect_vector(p, tn_unpack(bytes, 4, TN_U8), 11, 1, 0, 15);
    expect_vector(p, tn_unpack(bytes, 2, TN_I8), 1, 0, -1, -2, -2, -2, 1, 1);

    tn_node x = given(p, TN_U8, TN_SHAPE(2, 2), 255, 255, 1, 2);
    tn_node w = given(p, TN_I8, TN_SHAPE(2, 2), -128, -128, 127, 3);
    expect(p, tn_matmul_quantized(x, w, NULL, NULL), TN_SHAPE(2, 2), -65280, 33150, -384, 133);

    tn_window_options window = {sizeof window, .stride = {2}, .pad_before = {1}, .groups = 2};
    tn_node image = given(p, TN_I32, TN_SHAPE(1, 2, 3), 1, 2, 3, 40000, 5, 6);
    tn_node filters = given(p, TN_I32, TN_SHAPE(2, 1, 2), 10, 1, -1, 1001);
    expect(p, tn_conv(image, filters, vector(p, TN_I32, 0, 1), &window), TN_SHAPE(1, 2, 2), 1, 23,
           40040001, 6002);
}
