/* The paths that only large shapes reach: each agrees with the reference on every instruction set,
 * and gives the same bits on any number of threads. */
#include "samples.h"

static const tn_window uneven = {sizeof uneven, 2, {3, 3}, {1, 1}, {1, 1}, {1, 0}, {2, 1}, 1};
static const tn_window strided = {sizeof strided, 2, {3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}, 1};
static const tn_window depthwise = {sizeof depthwise, 2,      {3, 3}, {1, 1},
                                    {1, 1},           {1, 1}, {1, 1}, 72};

static const tn_window dilated = {sizeof dilated, 2, {3, 3}, {1, 2}, {7, 20}, {7, 20}, {6, 20}, 2};

#define LINE(taps, stride, dilation, before, after)                                                \
    (&(const tn_window){                                                                           \
        sizeof(tn_window), 2, {1, taps}, {1, stride}, {1, dilation}, {0, before}, {0, after}, 1})

/* Shapes for Winograd's transforms, with partial blocks and a partial group of filters. */
#define X SIZES(3, 32, 10, 16)
#define W SIZES(80, 32, 3, 3)
#define Y SIZES(3, 80, 11, 15)

static const sample samples[] = {
    {"deep product",
     {OP(MATMUL, 2, 1)},
     {SIZES(2, 20, 9000), SIZES(2, 9000, 70)},
     .result = SIZES(2, 20, 70)},
    {"tall tiles",
     {OP(MATMUL, 2, 1)},
     {SIZES(201, 1100), SIZES(1100, 250)},
     .result = SIZES(201, 250)},
    {"runs of three", {OP(MATMUL, 2, 1)}, {SIZES(19, 27), SIZES(27, 3)}, .result = SIZES(19, 3)},
    {"runs of four and five",
     {OP(MATMUL, 2, 1)},
     {SIZES(19, 1053), SIZES(1053, 3)},
     .result = SIZES(19, 3)},
    {"Winograd", {OP(CONV, 2, 1), .window = &uneven}, {X, W}, .result = Y},
    {"Winograd with a NaN", {OP(CONV, 2, 1), .window = &uneven}, {X, W}, Y, .planted = NAN},
    {"Winograd dx", {OP(CONV_BACKPROP_INPUT, 2, 1), .window = &uneven}, {Y, W}, .result = X},
    {"Winograd dx with an infinity",
     {OP(CONV_BACKPROP_INPUT, 2, 1), .window = &uneven},
     {Y, W},
     X,
     .planted = INFINITY},
    {"Winograd dw",
     {OP(CONV_BACKPROP_WEIGHTS, 2, 1), .window = &uneven},
     {SIZES(11, 32, 10, 16), SIZES(11, 32, 11, 15)},
     .result = SIZES(32, 32, 3, 3)},
    {"Winograd dx with its own filters",
     {OP(CONV_BACKPROP_INPUT, 2, 1), .window = &uneven},
     {SIZES(13, 48, 7, 7), SIZES(48, 80, 3, 3)},
     .result = SIZES(13, 80, 6, 8)},
    {"single taps",
     {OP(CONV, 2, 1), .window = &dilated},
     {SIZES(2, 128, 13, 21), SIZES(42, 64, 3, 3)},
     .result = SIZES(2, 42, 12, 11)},
    {"line of three taps",
     {OP(CONV, 2, 1), .window = LINE(3, 1, 1, 2, 0)},
     {SIZES(3, 32, 1, 101), SIZES(22, 32, 1, 3)},
     .result = SIZES(3, 22, 1, 101)},
    {"line of five taps",
     {OP(CONV, 2, 1), .window = LINE(5, 1, 6, 12, 12)},
     {SIZES(1, 80, 1, 230), SIZES(72, 80, 1, 5)},
     .result = SIZES(1, 72, 1, 230)},
    {"line in pieces",
     {OP(CONV, 2, 1), .window = LINE(11, 1, 3, 0, 7)},
     {SIZES(2, 32, 1, 233), SIZES(16, 32, 1, 11)},
     .result = SIZES(2, 16, 1, 210)},
    {"line with an infinity",
     {OP(CONV, 2, 1), .window = LINE(7, 1, 1, 3, 3)},
     {SIZES(1, 32, 1, 400), SIZES(16, 32, 1, 7)},
     SIZES(1, 16, 1, 400),
     .planted = INFINITY},
    {"dx in bands of a line",
     {OP(CONV_BACKPROP_INPUT, 2, 1), .window = LINE(8, 4, 1, 2, 2)},
     {SIZES(1, 20, 1, 300), SIZES(20, 5, 1, 8)},
     .result = SIZES(1, 5, 1, 1201)},
    {"dx in bands of an image",
     {OP(CONV_BACKPROP_INPUT, 2, 1), .window = &strided},
     {SIZES(2, 8, 25, 9), SIZES(8, 16, 3, 3)},
     .result = SIZES(2, 16, 50, 17)},
    {"strided dx",
     {OP(CONV_BACKPROP_INPUT, 2, 1), .window = &strided},
     {SIZES(2, 20, 15, 15), SIZES(20, 128, 3, 3)},
     .result = SIZES(2, 128, 30, 30)},
    {"dx of one image",
     {OP(CONV_BACKPROP_INPUT, 2, 1), .window = &strided},
     {SIZES(1, 200, 12, 12), SIZES(200, 10, 3, 3)},
     .result = SIZES(1, 10, 24, 24)},
    {"sliced dw",
     {OP(CONV_BACKPROP_WEIGHTS, 2, 1), .window = &strided},
     {SIZES(20, 3, 40, 40), SIZES(20, 7, 20, 20)},
     .result = SIZES(7, 3, 3, 3)},
    {"depthwise",
     {OP(CONV, 2, 1), .window = &depthwise},
     {SIZES(2, 72, 30, 30), SIZES(72, 1, 3, 3)},
     .result = SIZES(2, 72, 30, 30)},
    {"depthwise dx",
     {OP(CONV_BACKPROP_INPUT, 2, 1), .window = &depthwise},
     {SIZES(2, 72, 30, 30), SIZES(72, 1, 3, 3)},
     .result = SIZES(2, 72, 30, 30)},
    {"pool bands",
     {OP(POOL_BACKPROP, 2, 1), .window = &strided, .method = TN_METHOD_MAX},
     {SIZES(1, 260, 41, 41), SIZES(1, 260, 21, 21)},
     .result = SIZES(1, 260, 41, 41)},
    {"long rows", {OP(REDUCE, 1, 1), .axes = 2}, {SIZES(2, 600001)}, .result = SIZES(2, 1)},
    {"long columns",
     {OP(REDUCE, 1, 1), .axes = 2},
     {SIZES(2, 2001, 270)},
     .result = SIZES(2, 1, 270)},
    {"norm of rows",
     {OP(NORM, 1, 3), .axes = 5, .method = TN_METHOD_STANDARD},
     {SIZES(90, 3, 999)},
     .result = SIZES(90, 3, 999)},
    {"norm of columns",
     {OP(NORM_BACKPROP, 4, 3), .axes = 1, .method = TN_METHOD_STANDARD},
     {SIZES(7001, 35), SIZES(7001, 35), SIZES(1, 35), SIZES(1, 35)},
     .result = SIZES(7001, 35)},
    {"sparse strips",
     {OP(SPARSE_AFFINE, 3, 1)},
     {SIZES(INDEX_LIMIT, 530), SIZES(500, 20)},
     SIZES(500, 530),
     .index_input = 1},
    {"sparse slices",
     {OP(SPARSE_AFFINE_BACKPROP, 3, 1)},
     {SIZES(1400, 300), SIZES(1400, 20)},
     SIZES(INDEX_LIMIT, 300),
     .index_input = 1},
    {"sparse strips that follow the threads",
     {OP(SPARSE_AFFINE_BACKPROP, 3, 1)},
     {SIZES(600, 250), SIZES(600, 20), SIZES(600, 20)},
     SIZES(INDEX_LIMIT, 250),
     .index_input = 1},
};

static void check_on(const char *isa, const sample *test, const float *expected)
{
    float *first = NULL;
    for (int threads = 1; threads <= 3; threads += 2) {
        tn_context *context = open_instruction_set(isa, threads);
        if (!context)
            break;
        float *actual = run_sample(context, test);
        tn_close(context);
        assert_right(test, actual, expected);
        if (first && memcmp((char *)first, (char *)actual, result_bytes(test)) != 0)
            fail_msg("%s changes with the threads on %s", test->name, isa);
        free(first);
        first = actual;
    }
    free(first);
}

static void check_sample(void **state)
{
    static const char *const instruction_sets[] = {INSTRUCTION_SETS};
    tn_context *reference = open_or_skip("reference", TN_OPEN_STRICT);
    float *expected = run_sample(reference, *state);
    tn_close(reference);
    for (size_t i = 0; i < COUNT_OF(instruction_sets); i++)
        check_on(instruction_sets[i], *state, expected);
    free(expected);
}

int main(void)
{
    struct CMUnitTest tests[COUNT_OF(samples) + 1];
    for (size_t i = 0; i < COUNT_OF(tests); i++) {
        const sample *test = i < COUNT_OF(samples) ? &samples[i] : &wide_product;
        tests[i] = (struct CMUnitTest){test->name, check_sample, .initial_state = (void *)test};
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
